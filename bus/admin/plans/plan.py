"""What dry runs would write and what waits for approval, write by write."""

import collections
import contextlib
import dataclasses
import enum
import time
from collections.abc import AsyncIterator, Iterable, Iterator
from typing import NamedTuple

import msgspec

from bus.admin.lookup import declarations, find_kind
from bus.model.declarations import Declaration
from bus.model.denials import Scope, scope_of
from bus.model.errors import UserError
from bus.model.keys import ObjectKey, RecordKey
from bus.model.stored import Answer, Plan
from bus.model.text import timestamp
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

    @property
    def narrows(self) -> bool:
        return self != PlanFilter()

    def matches(self, entry: PlanEntry) -> bool:
        return (
            self.reactor in (None, entry.reactor)
            and self.namespace in (None, entry.namespace)
            and (self.kind is None or self.kind.lower() == entry.kind.lower())
            and self.name in (None, entry.name)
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


async def standing_answers(store: Store) -> dict[str, Answer]:
    """By the id of their write: denials, and approvals that can still be used."""
    answers, now = {id_: answer async for id_, answer, _ in store.plans.answers()}, time.time()
    spent = await store.plans.spent() if answers else {}
    return {
        id_: answer
        for id_, answer in answers.items()
        if not answer.approved or (answer.allows(now) and spent.get(id_) != answer.at)
    }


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
        )
        yield entry, scope_of(declaration.name, each, key.tail) if entry.destructive else None


def answered(entry: PlanEntry, scope: Scope | None, answers: dict[str, Answer]) -> PlanEntry:
    if not scope or not (answer := scope.denial_in(answers) or answers.get(entry.id)):
        return entry
    return msgspec.structs.replace(
        entry,
        state=WriteState.APPROVED if answer.approved else WriteState.DENIED,
        answered_by=answer.by,
        expires=timestamp(answer.expires) if answer.approved else None,
    )


def is_first(entry: PlanEntry, seen: set[str]) -> bool:
    """A write that both a reactor and its dry run plan comes once. It adds to `seen`."""
    if entry.id in seen:
        return False
    if entry.destructive:
        seen.add(entry.id)
    return True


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
    answers, seen = await standing_answers(store), set[str]()
    wanted = await with_proper_kind(store, wanted)
    for declaration in in_order(await declarations(store, wanted.reactor)):
        async for key, unanswered, scope in entries_of_instance(store, declaration, totals):
            entry = answered(unanswered, scope, answers)
            if is_first(entry, seen) and wanted.matches(entry):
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
