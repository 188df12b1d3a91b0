"""What dry runs would write and what waits for approval, write by write."""

import collections
import contextlib
import dataclasses
import enum
import time
from collections.abc import AsyncIterator, Collection, Iterable, Iterator
from typing import NamedTuple

import msgspec

from bus.admin import instances
from bus.admin.lookup import declarations, find_kind
from bus.model import verbs
from bus.model.declarations import Declaration
from bus.model.denials import Scope, scope_of
from bus.model.errors import UserError
from bus.model.keys import ObjectKey, RecordKey
from bus.model.stored import Answer, Plan, SpentApproval
from bus.model.text import object_title, timestamp
from bus.store.streams import Store


class WriteState(enum.StrEnum):
    PLANNED = "planned"
    """By a dry run."""
    WAITING = "waiting"
    APPROVED = "approved"
    """And not yet made."""
    DENIED = "denied"


class PlanEntry(msgspec.Struct, kw_only=True):
    id: str
    reactor: str
    verb: str
    kind: str
    namespace: str | None
    """For a call, request or emitted event, that of the object whose handling makes it."""
    name: str
    reason: str | None
    diff: str
    destructive: bool
    state: WriteState
    dry_run: bool
    handler: str
    object: str
    """The one whose handling makes the write."""
    explanation: str
    planned_at: str
    answered_by: str | None
    expires: str | None
    caveat: str = ""
    """That the API server would refuse it, or could not be asked."""
    stopped: bool = False
    """No replica keeps this plan current."""

    @property
    def target_namespace(self) -> str | None:
        return self.namespace if verbs.named(self.verb).has_object else None

    @property
    def title(self) -> str:
        return f"{self.verb} {object_title(self.kind, self.target_namespace, self.name)}"


class Chosen(NamedTuple):
    """A write as a person is shown it."""

    key: RecordKey
    entry: PlanEntry
    scope: Scope | None
    """Only a destructive write has one."""


@dataclasses.dataclass(frozen=True)
class PlanFilter:
    """A field that is not set lets everything through."""

    reactor: str | None = None
    namespace: str | None = None
    kind: str | None = None
    name: str | None = None
    verb: str | None = None
    destructive: bool = False
    states: frozenset[WriteState] = frozenset()
    of_dry_run: bool | None = None

    def __post_init__(self) -> None:
        """Takes what people paste. A value that is all blanks matches nothing, and never everything."""
        for field in ("namespace", "kind", "verb"):
            if (value := getattr(self, field)) is not None:
                object.__setattr__(self, field, value.strip().lower())

    def takes_target(self, kind: str, namespace: str | None, name: str) -> bool:
        if self.kind not in (None, kind.lower()) or self.namespace not in (None, namespace):
            return False
        if self.name in (None, name):
            return True
        return str(self.name).strip() in (name, f"{namespace}/{name}", object_title(kind, namespace, name))

    @property
    def narrows(self) -> bool:
        return self != PlanFilter()

    def matches(self, entry: PlanEntry) -> bool:
        return (
            self.reactor in (None, entry.reactor)
            and self.takes_target(entry.kind, entry.namespace, entry.name)
            and self.verb in (None, entry.verb)
            and (entry.destructive or not self.destructive)
            and self.of_dry_run in (None, entry.dry_run)
            and (not self.states or entry.state in self.states)
        )


@dataclasses.dataclass
class PlanTotals:
    writes: collections.Counter[tuple[str, WriteState, str, str, bool]] = dataclasses.field(
        default_factory=collections.Counter
    )
    """By reactor, state, verb, kind and whether they are destructive."""
    left_out: int = 0
    """Writes of single runs that had more than one message can hold."""

    def add(self, entry: PlanEntry) -> None:
        self.writes[entry.reactor, entry.state, entry.verb, entry.kind, entry.destructive] += 1


def stands(answer: Answer, spent: SpentApproval | None) -> bool:
    """A denial does, and an approval that can still be used, if only for a retry of its write."""
    is_used_up = spent and spent.value == answer.at and not spent.precondition
    return not answer.approved or (answer.allows(time.time()) and not is_used_up)


def entries_of(
    declaration: Declaration, key: RecordKey, plan: Plan
) -> Iterator[tuple[PlanEntry, Scope | None]]:
    """Without their answers. Only a destructive write has a scope."""
    for each in plan.writes:
        write = each.write
        entry = PlanEntry(
            id=each.id,
            reactor=declaration.name,
            verb=write.verb,
            kind=write.kind,
            namespace=write.namespace_for(ObjectKey.parse(key.tail).namespace),
            name=write.name,
            reason=write.reason,
            diff=write.diff,
            destructive=write.reason is not None,
            state=WriteState.PLANNED if declaration.dry_run else WriteState.WAITING,
            dry_run=declaration.dry_run,
            handler=plan.handler,
            object=plan.object,
            explanation=plan.explanation,
            planned_at=timestamp(plan.at),
            answered_by=None,
            expires=None,
            caveat=write.caveat or "",
        )
        yield entry, scope_of(declaration.name, each, key.tail) if entry.destructive else None


class Listing:
    """Brings stored writes up to date with the answers and with what runs. They must come `in_order`."""

    def __init__(self, answers: dict[str, Answer], spent: dict[str, SpentApproval]) -> None:
        self._answers = {id_: each for id_, each in answers.items() if stands(each, spent.get(id_))}
        self._used = {id_ for id_, each in spent.items() if each.use}
        self._stopped: set[str] = set()
        self._taken_over: dict[tuple[str, str], str] = {}
        """By the instance and route of a stopped dry run's handler, when its reactor had replaced it."""
        self._seen: set[str] = set()
        self._waiting: set[tuple[str, str, str]] = set()

    @classmethod
    async def of(cls, store: Store, found: Collection[Declaration]) -> "Listing":
        answers = {id_: answer async for id_, answer, _ in store.plans.answers()}
        listing = cls(answers, await store.plans.spent() if answers else {})
        registered = await store.control.registrations()
        for each in found:
            if await instances.is_working(store, each.instance):
                continue
            listing._stopped.add(each.instance)
            armed, dry = registered.get(each.name), registered.get(each.instance)
            began = max(armed.installed_at, armed.armed_at) if armed else 0
            if each.dry_run and dry and armed and began >= dry.installed_at:
                # The two overlap in a rolling update. A later plan is that of a dry run beside the reactor.
                until = timestamp(began + store.settings.abandoned_after)
                routes = (route for route in each.routes if route.source.changes_of)
                listing._taken_over |= {(each.instance, route.id): until for route in routes}
        return listing

    def current(self, key: RecordKey, entry: PlanEntry, scope: Scope | None) -> PlanEntry | None:
        """None for a write that is listed already, or that the armed reactor has dealt with."""
        if entry.id in self._seen:
            return None
        is_stopped, work = key.instance in self._stopped, (entry.reactor, key.route, key.tail)
        if not entry.dry_run:
            self._waiting.add(work)
        elif is_stopped and entry.id in self._used:
            return None
        elif entry.planned_at <= self._taken_over.get(key[:2], "") and work not in self._waiting:
            # The armed reactor handles each object afresh. Where it waits, the dry run knows what comes next.
            return None
        if is_stopped:
            entry = msgspec.structs.replace(entry, stopped=True)
        if not scope:
            return entry
        self._seen.add(entry.id)
        if not (answer := scope.denial_in(self._answers) or self._answers.get(entry.id)):
            return entry
        return msgspec.structs.replace(
            entry,
            state=WriteState.APPROVED if answer.approved else WriteState.DENIED,
            answered_by=answer.by,
            expires=timestamp(answer.expires) if answer.approved else None,
        )


async def with_proper_kind(store: Store, wanted: PlanFilter) -> PlanFilter:
    """Takes kubectl's spellings of the filter's kind."""
    if wanted.kind:
        # A call or a request has no kind that could be recognised, so then the word stands as it is.
        with contextlib.suppress(UserError):
            return dataclasses.replace(wanted, kind=(await find_kind(store, wanted.kind)).name)
    return wanted


def in_order(found: Iterable[Declaration]) -> list[Declaration]:
    """What waits comes before what a dry run of the same reactor plans."""
    return sorted(found, key=lambda each: (each.name, each.dry_run))


async def entries(
    store: Store, wanted: PlanFilter, totals: PlanTotals | None = None
) -> AsyncIterator[Chosen]:
    """Object by object, holding only the ids of destructive writes. One that both plan comes once."""
    wanted = await with_proper_kind(store, wanted)
    found = in_order(await declarations(store, wanted.reactor))
    listing = await Listing.of(store, found)
    for declaration in found:
        async for key, stored, scope in entries_of_instance(store, declaration, totals):
            if (entry := listing.current(key, stored, scope)) and wanted.matches(entry):
                if totals:
                    totals.add(entry)
                yield Chosen(key, entry, scope)


async def entries_of_instance(
    store: Store, declaration: Declaration, totals: PlanTotals | None = None
) -> AsyncIterator[Chosen]:
    """Without their answers. `totals` is told only of the writes that did not fit into their plan."""
    routes = {route.id for route in declaration.routes}
    async for key, plan, _ in store.plans.scan(declaration.instance):
        if plan and key.route in routes:
            for entry, scope in entries_of(declaration, key, plan):
                yield Chosen(key, entry, scope)
            if totals:
                totals.left_out += plan.left_out
