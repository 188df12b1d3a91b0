"""What reactors wrote, across all objects, from the journal and the audit.

The journal files an attempt under its object and again under each target, so a write can be there twice. A
destructive write is taken from the audit, which lasts longer, and the journal only says how it ended.
"""

import asyncio
import collections
import contextlib
import datetime
import enum
import itertools
import math
import time
from collections.abc import Collection, Iterator
from typing import NamedTuple

import msgspec

from bus.admin.lookup import OnProgress, declarations, trace_url, unobserved
from bus.model import keys
from bus.model.errors import UserError
from bus.model.outcomes import SUCCESSES
from bus.model.settings import parse_duration
from bus.model.stored import JournalEntry, Write
from bus.model.text import timestamp
from bus.store.journal import Filed, Journal, Subject
from bus.store.streams import Store

MOST = 2000
"""Writes on one page."""
_FIRST_STEP, _STEP_WHEN_FULL, _LONGEST_STEP = 500, 4000, 50_000
_MOST_READ_APART = 16
_DISORDER = 5.0
"""Entries are stored in the order of their times, give or take this many seconds."""
_WRITES_PER_ENTRY = 20
_INTENT_SERVES_FOR = 2 * 3600.0
"""The retries of a refused write use its entry in the audit for an hour, and the last can be slow."""


class LogFilter(msgspec.Struct, frozen=True, kw_only=True):
    since: float = 0
    reactor: str | None = None
    namespace: str | None = None
    """That of the target. For a request, call or emitted event, that of the handled object."""
    destructive: bool = False
    dry_runs: bool = False
    """Also what dry runs would have written."""

    def takes_reactor(self, name: str, dry_run: bool) -> bool:
        return self.reactor in (None, name) and (self.dry_runs or not dry_run)

    def takes(self, write: Write, handled_namespace: str | None) -> bool:
        namespace = write.namespace_for(handled_namespace)
        return self.namespace in (None, namespace) and (not self.destructive or write.reason is not None)


class WriteResult(enum.StrEnum):
    MADE = "made"
    PLANNED = "planned"
    """By a dry run."""
    FAILED = "failed"
    """Its attempt failed before the write was confirmed."""
    SENT = "sent"
    """Only the audit has it: it is under way, or the journal no longer says how it ended."""


class LoggedWrite(msgspec.Struct, kw_only=True):
    at: str
    reactor: str
    dry_run: bool
    handler: str
    object: str
    """The one that was being handled."""
    verb: str
    kind: str
    namespace: str | None
    name: str
    destructive: bool
    reason: str | None
    diff: str
    result: WriteResult
    explanation: str
    approved_by: str
    trace_id: str
    trace_url: str | None


class LogPage(msgspec.Struct):
    writes: list[LoggedWrite]
    next: str | None
    """The cursor of the page of older writes."""


class _Position(NamedTuple):
    at: float
    id: str


class _Found(NamedTuple):
    table: Journal
    sequence: int
    entry: JournalEntry
    """With only this write."""


def moment(text: str, what: str) -> float:
    """For `LogFilter.since`. `what` names the option or field in an error."""
    with contextlib.suppress(ValueError):
        return time.time() - parse_duration(text)
    try:
        found = datetime.datetime.fromisoformat(text)
    except ValueError as error:
        expected = "a duration such as 2h, or a time such as 2026-01-31T09:00:00Z"
        raise UserError(f"{what} {text}: expected {expected}") from error
    return found.replace(tzinfo=found.tzinfo or datetime.UTC).timestamp()


def writes_in(entry: JournalEntry) -> Iterator[tuple[str, Write]]:
    """Each with an id that is the same wherever the attempt is filed. A wake is no write."""
    repeats = collections.Counter[Write]()
    for write in entry.writes:
        if write.verb != "wake":
            repeats[write := msgspec.structs.replace(write, body=None)] += 1
            parts = (entry.reactor, entry.dry_run, entry.handler, entry.object, write, repeats[write])
            yield keys.digest(msgspec.json.encode(parts)), write


def handled_subjects(entry: JournalEntry) -> list[Subject]:
    """What the entry's own object can be filed under. The id of an event may hold a slash."""
    kind, _, path = entry.object.partition(" ")
    namespace, slash, name = path.partition("/")
    return [(kind, namespace, name), (kind, None, path)] if slash else [(kind, None, path)]


async def check_reactor(store: Store, wanted: LogFilter) -> None:
    """A reactor that was forgotten still has its entries."""
    if wanted.reactor is not None:
        for table in (store.journal, store.audit):
            if await table.has_reactor(wanted.reactor):
                return
        await declarations(store, wanted.reactor)


async def page(
    store: Store,
    wanted: LogFilter,
    *,
    cursor: str | None = None,
    limit: int = 50,
    on_progress: OnProgress = unobserved,
    writers: Collection[str] = (),
) -> LogPage:
    """Newest first. It reads backwards until the page is full, and keeps only the page.

    `writers` only makes it faster. If given, it is what `LogWriters.instances` gave.
    """
    if not 0 < limit <= MOST:
        raise UserError(f"a page has 1 to {MOST} writes, not {limit}")
    await check_reactor(store, wanted)
    search = _Search(store, wanted, limit, cursor)
    if wanted.dry_runs or not wanted.destructive:
        await search.read(store.journal, on_progress, writers)
    await search.read(store.audit, on_progress)
    found, following = search.finish()
    return LogPage(list(await asyncio.gather(*(_logged(store, each) for each in found))), following)


def _instances_to_read(wanted: LogFilter, writers: Collection[str]) -> list[str]:
    if wanted.reactor:
        modes = (False, True) if wanted.dry_runs else (False,)
        return [keys.instance_name(keys.token(wanted.reactor), dry_run) for dry_run in modes]
    armed = sorted(each for each in writers if not each.endswith(keys.instance_name("", dry_run=True)))
    skips_some = not wanted.dry_runs and len(armed) < len(writers)
    return armed if skips_some and len(armed) <= _MOST_READ_APART else ["*"]


class _Search:
    def __init__(self, store: Store, wanted: LogFilter, limit: int, cursor: str | None) -> None:
        self._store, self._wanted, self._limit = store, wanted, limit
        self._found: dict[_Position, _Found] = {}
        self._before, self._floor = _Position(math.inf, ""), _Position(-math.inf, "")
        """The page lies between these. The floor rises once more than a page has been found."""
        self._tops: dict[Journal, float] = {store.journal: math.inf, store.audit: math.inf}
        self._rest = dict.fromkeys(self._tops, 0)
        """The highest sequence that a later page can need."""
        if cursor:
            try:
                at, write_id, *tops = cursor.split("_")
                self._before = _Position(float(at), write_id)
                self._tops = dict(zip(self._tops, map(int, tops), strict=True))
            except ValueError as error:
                raise UserError(f"{cursor!r} is not a cursor of the log") from error

    async def read(self, table: Journal, on_progress: OnProgress, writers: Collection[str] = ()) -> None:
        wanted, extent, step = self._wanted, await table.extent(), _FIRST_STEP
        namespaces = [keys.token(wanted.namespace)] if wanted.namespace else ["*"]
        if wanted.namespace and table is self._store.audit:
            namespaces.append(keys.NO_VALUE)  # where calls are filed
        instances = _instances_to_read(wanted, writers)
        # A step over skipped entries costs little, and a long one could land among thousands that are wanted.
        longest = _STEP_WHEN_FULL if writers and instances != ["*"] else _LONGEST_STEP
        top, bottom = int(min(self._tops[table], extent.last)), max(extent.first, 1)
        while top >= bottom:
            first, times = max(top - step + 1, bottom), []
            for namespace, instance in itertools.product(namespaces, instances):
                async for filed in table.between(first, top, namespace_token=namespace, instance=instance):
                    times.append(filed.entry.at)
                    self._take(table, filed)
            self._trim()
            top = first - 1
            on_progress(extent.last - top, extent.last - bottom + 1)
            if times and max(times) + _DISORDER < wanted.since:
                return
            if times and max(times) + _DISORDER < self._floor.at:
                self._rest[table] = max(self._rest[table], top)
                return
            # Once the page is full, little more is needed.
            step = min(2 * step, longest if not times or self._floor.at < 0 else _STEP_WHEN_FULL)

    def _take(self, table: Journal, filed: Filed) -> None:
        entry, wanted = filed.entry, self._wanted
        if not wanted.since <= entry.at <= self._before.at or not wanted.takes_reactor(
            entry.reactor, entry.dry_run
        ):
            return
        if entry.at < self._floor.at and filed.sequence <= self._rest[table]:
            return
        is_intent = table is self._store.audit
        handled_namespace = handled_subjects(entry)[0][1] if is_intent else filed.namespace
        for write_id, write in writes_in(entry):
            is_audited = not is_intent and write.reason is not None and not entry.dry_run
            position = _Position(entry.at, write_id)
            if not is_audited and position < self._before and wanted.takes(write, handled_namespace):
                known = self._found.get(position)
                sequence = max(filed.sequence, known.sequence if known else 0)
                self._found[position] = _Found(
                    table, sequence, msgspec.structs.replace(entry, writes=[write])
                )
        if len(self._found) > 2 * self._limit:
            self._trim()

    def _trim(self) -> None:
        positions = sorted(self._found, reverse=True)
        for position in positions[self._limit :]:
            table, sequence, _ = self._found.pop(position)
            self._rest[table] = max(self._rest[table], sequence)
            self._floor = positions[self._limit - 1]

    def finish(self) -> tuple[list[_Found], str | None]:
        self._trim()
        found = [self._found[position] for position in sorted(self._found, reverse=True)]
        if not any(self._rest.values()):
            return found, None
        return found, "_".join(map(str, (*min(self._found), *self._rest.values())))


async def _logged(store: Store, found: _Found) -> LoggedWrite:
    entry, result = found.entry, WriteResult.PLANNED if found.entry.dry_run else WriteResult.MADE
    if found.table is store.audit:
        entry, result = await ending_of(store, entry)
    [write] = entry.writes
    return LoggedWrite(
        at=timestamp(found.entry.at),
        reactor=entry.reactor,
        dry_run=entry.dry_run,
        handler=entry.handler,
        object=entry.object,
        verb=write.verb,
        kind=write.kind,
        namespace=write.namespace,
        name=write.name,
        destructive=write.reason is not None,
        reason=write.reason,
        diff=write.diff,
        result=result,
        explanation=entry.explanation,
        approved_by=found.entry.approved_by or entry.approved_by,
        trace_id=entry.trace_id,
        trace_url=trace_url(store.settings, entry.trace_id),
    )


async def ending_of(store: Store, intent: JournalEntry) -> tuple[JournalEntry, WriteResult]:
    [meant], ending = intent.writes, (intent, WriteResult.SENT)
    for subject in dict.fromkeys([(meant.kind, meant.namespace, meant.name), *handled_subjects(intent)]):
        async for entry in store.journal.of_reactor(subject, keys.token(intent.reactor)):
            is_same_work = (entry.handler, entry.object) == (intent.handler, intent.object)
            if not is_same_work or not 0 <= entry.at - intent.at <= _INTENT_SERVES_FOR:
                continue
            if made := [write for write in entry.writes if _target(write) == _target(meant)]:
                return msgspec.structs.replace(entry, writes=made[:1]), WriteResult.MADE
            lists_all_writes = len(entry.writes) < _WRITES_PER_ENTRY
            if entry.trace_id == intent.trace_id and entry.outcome not in SUCCESSES and lists_all_writes:
                ending = msgspec.structs.replace(intent, explanation=entry.explanation), WriteResult.FAILED
    return ending


def _target(write: Write) -> tuple[str | None, ...]:
    return write.verb, write.kind, write.namespace, write.name, write.reason
