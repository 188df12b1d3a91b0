"""Finding, grouping and removing dead letters. No query holds more than a few whole letters."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Collection, Sequence
from typing import Any

import msgspec

from bus.admin.lookup import OnProgress, declarations, routes_by_key, split_path, unobserved
from bus.model import purging
from bus.model.declarations import Route
from bus.model.errors import Conflict, UserError
from bus.model.masking import MASK, Scrubber
from bus.model.stored import DeadLetter
from bus.model.text import counted
from bus.store.dead_letters import StoredLetter, letter_id
from bus.store.letter_summaries import Summary, shortened, summary_of
from bus.store.streams import Store
from bus.store.tail import Tail

_CLEARED_ASKED_FOR = 500
_PURGED_AT_ONCE = 8


class Letter(msgspec.Struct, gc=False):
    id: str
    key: str
    sequence: int
    summary: Summary
    cause_id: str = ""
    """That of its group."""


class CauseGroup(msgspec.Struct, kw_only=True):
    """The letters of one reactor whose causes differ only in names, numbers, ids and times."""

    id: str
    reactor: str
    dry_run: bool
    count: int
    cause: str
    """That of the latest letter, clipped."""
    place: str
    last_failure: str
    latest_letter: str


class LetterReader:
    """Keeps a summary of each letter. Each query reads only what is new, unless others removed letters."""

    def __init__(self, store: Store) -> None:
        self._store, self._reading = store, asyncio.Lock()
        self._letters: dict[str, Letter] = {}
        """By key."""
        self._others: dict[str, int] = {}
        """The sequences of cleared letters and of garbage."""
        self._tail = Tail(store.dead, self._forget_all)

    async def find(
        self,
        ids: Collection[str] = (),
        reactor: str | None = None,
        path: str | None = None,
        cause: str | None = None,
        on_progress: OnProgress = unobserved,
    ) -> list[Letter]:
        """Oldest first. An id, reactor or cause that is unknown is a UserError, so a typo cannot pass."""
        namespace, name = split_path(path) if path is not None else (None, None)
        name, wanted = name and shortened(name), set(ids)
        async with self._reading:
            await self._catch_up(on_progress)
            every = sorted(self._letters.values(), key=lambda each: each.sequence)
        _require_all(wanted, {each.id for each in every})
        _assign_groups(every)
        if cause is not None and not any(each.cause_id == cause for each in every):
            raise UserError(f"no dead letter has the cause {cause}; `kubereactor dead list` shows the causes")
        if reactor is not None and not any(each.summary.reactor == reactor for each in every):
            await declarations(self._store, reactor)
        return [
            each
            for each in every
            if (not wanted or each.id in wanted)
            and cause in (None, each.cause_id)
            and reactor in (None, each.summary.reactor)
            and name in (None, each.summary.name)
            and namespace in (None, each.summary.namespace)
        ]

    async def purge(self, chosen: Sequence[Letter], on_progress: OnProgress = unobserved) -> int:
        """Ends their replays and retries too. Returns how many were being handled at that very moment.

        A letter that has been replaced since it was chosen stays.
        """
        dead, routes, running = self._store.dead, await routes_by_key(self._store), 0
        for start in range(0, len(chosen), _PURGED_AT_ONCE):
            part = chosen[start : start + _PURGED_AT_ONCE]
            sequences = {each.sequence for each in part}
            found = [
                each async for each in dead.whole([each.key for each in part]) if each.sequence in sequences
            ]
            # The letters go first: a replica that notes a replay after we read its record finds none.
            for done, each in enumerate(part, start + 1):
                await dead.delete(each.sequence)
                if self._letters.get(each.key) is each:
                    del self._letters[each.key]
                on_progress(done, len(chosen))
            ending = (
                _end_work(self._store, each, routes[each.key[:2]][1])
                for each in found
                if each.key[:2] in routes
            )
            running += (await asyncio.gather(*ending)).count(False)
        return running

    async def _catch_up(self, on_progress: OnProgress) -> None:
        async def read_news(start: int, last: int) -> AsyncIterator[int]:
            await self._read(start, (await self._store.dead.extent()).messages, on_progress)
            yield last

        await self._tail.catch_up(read_news)
        extent = await self._store.dead.extent()
        # A removal leaves no message, and shows only in the count.
        if self._count() > extent.messages and len(self._others) <= _CLEARED_ASKED_FOR:
            # Most often the bridge has swept the cleared ones.
            self._others = {
                key: each for key, each in self._others.items() if await self._store.dead.holds(each)
            }
        if self._count() > extent.messages:
            present = await self._read(1, extent.messages, on_progress)
            self._letters = {key: each for key, each in self._letters.items() if each.sequence in present}
            self._others = {key: each for key, each in self._others.items() if each in present}

    def _forget_all(self) -> None:
        self._letters, self._others = {}, {}

    def _count(self) -> int:
        return len(self._letters) + len(self._others)

    async def _read(self, start: int, total: int, on_progress: OnProgress) -> set[int]:
        """Returns the sequences that it came across."""
        seen, unsummarised = set[int](), dict[str, int]()
        async for heading in self._store.dead.headings(start):
            key, known = heading.key, self._letters.get(heading.key)
            seen.add(heading.sequence)
            if heading.sequence == (known.sequence if known else self._others.get(key)):
                continue
            unsummarised.pop(key, None)
            if heading.is_cleared:
                self._note(key, heading.sequence, None)
            elif summary := heading.summary():
                self._note(key, heading.sequence, summary)
            else:
                unsummarised[key] = heading.sequence
            on_progress(len(seen) - len(unsummarised), total)
        async for record_key, sequence, letter in self._store.dead.whole(list(unsummarised)):
            self._note(str(record_key), sequence, summary_of(letter))
            seen.add(sequence)
            unsummarised.pop(str(record_key), None)
            on_progress(len(seen) - len(unsummarised), total)
        for key, sequence in unsummarised.items():
            self._note(key, sequence, None)
        return seen

    def _note(self, key: str, sequence: int, summary: Summary | None) -> None:
        self._letters.pop(key, None)
        self._others.pop(key, None)
        if summary:
            self._letters[key] = Letter(letter_id(key), key, sequence, summary)
        else:
            self._others[key] = sequence


async def _end_work(store: Store, purged: StoredLetter, route: Route) -> bool:
    """False if the handler is running."""
    await store.inbox.remove_replay(purged.key)
    while True:
        record, revision = await store.records_of(route).read(purged.key)
        if not (record and record.lettered and purging.is_unfinished(record)):
            return True
        if not purging.is_for_letter(record, route, purged.letter.sequence):
            return True
        if record.holder:
            return False
        with contextlib.suppress(Conflict):
            await store.records_of(route).write(purged.key, purging.on_purge(record), revision)
            return True


def _assign_groups(letters: list[Letter]) -> None:
    """An object called `a` must not split off from the others whose cause is "a bad spec"."""
    ids = {each.summary.cause_id for each in letters}
    for each in letters:
        literal = each.summary.literal_cause_id
        each.cause_id = literal if literal in ids else each.summary.cause_id


def _require_all(ids: Collection[str], known: Collection[str]) -> None:
    if unknown := [each for each in ids if each not in known]:
        raise UserError(
            f"no dead letter has the id {min(unknown)}; `kubereactor dead list --each` shows the ids"
        )


def by_cause(letters: Sequence[Letter]) -> list[CauseGroup]:
    """Takes them as `find` gives them. The largest group is first."""
    groups: dict[str, CauseGroup] = {}
    for each in reversed(letters):
        if each.cause_id not in groups:
            groups[each.cause_id] = CauseGroup(
                id=each.cause_id,
                reactor=each.summary.reactor,
                dry_run=each.summary.dry_run,
                count=0,
                cause=each.summary.cause,
                place=each.summary.place,
                last_failure=each.summary.last_failure,
                latest_letter=each.id,
            )
        groups[each.cause_id].count += 1
    return sorted(groups.values(), key=lambda group: (-group.count, group.id))


async def keys_of(store: Store, ids: Collection[str]) -> list[str]:
    """Reads no letter. Raises UserError for an id that none has."""
    wanted, found = set(ids), {}
    async for heading in store.dead.headings():
        if not heading.is_cleared and (its_id := letter_id(heading.key)) in wanted:
            found[its_id] = heading.key
    _require_all(wanted, found)
    return list(found.values())


async def whole(store: Store, keys: Sequence[str]) -> AsyncIterator[DeadLetter]:
    """For showing, with their events masked. Leaves out those that have been cleared meanwhile."""
    async for each in store.dead.whole(keys):
        yield msgspec.structs.replace(each.letter, event=_masked_event(each.letter.event))


def _masked_event(event: Any) -> Any:
    scrub = Scrubber()
    if not isinstance(event, dict):
        return scrub.data(event)
    scrub.saw_in_payload(event.get("data"))
    # Binary data cannot be searched.
    return {name: MASK if name == "data_base64" else scrub.data(value) for name, value in event.items()}


def of_running(count: int) -> str:
    """What to tell whoever has purged letters while their handlers ran."""
    return f"{counted(count, 'was', 'were')} being handled just then, and may yet succeed or come back"
