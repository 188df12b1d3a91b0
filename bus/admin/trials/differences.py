"""Where two versions of a reactor decide differently, and the totals of that."""

import collections
import dataclasses

import msgspec

from bus.admin.plans.plan import PlanFilter
from bus.model.captures import Decision
from bus.model.outcomes import Outcome
from bus.model.stored import Write


class Side(msgspec.Struct, kw_only=True):
    """What one version decides, with all of its handlers that get the object."""

    outcome: str
    explanation: str
    error: str
    writes: list[Write]
    """Those that the other version does not make."""


class Subject(msgspec.Struct, frozen=True):
    kind: str
    namespace: str | None
    name: str
    at_tick: bool
    """It is about scheduled handlers."""


class Difference(Subject, frozen=True):
    running: Side | None = None
    """None if no handler of that version gets the object."""
    candidate: Side | None = None
    problem: str = ""
    """Why the running version could not be asked."""


def between(subject: Subject, running: list[Decision], candidate: list[Decision]) -> Difference | None:
    """Handlers' names play no part, so renaming or splitting one is no difference. Nor is a wake a write."""
    old, new = _side(running, candidate), _side(candidate, running)
    if _has_other_outcome(old, new) or any(side and side.writes for side in (old, new)):
        return Difference(**msgspec.structs.asdict(subject), running=old, candidate=new)
    return None


def _has_other_outcome(old: Side | None, new: Side | None) -> bool:
    """Whoever tries a candidate must also hear that it fails on an object which only it selects."""
    return bool(new and (old.outcome != new.outcome if old else new.error))


def _side(ours: list[Decision], theirs: list[Decision]) -> Side | None:
    if not ours:
        return None
    unmatched, writes = collections.Counter(change for each in theirs for change in each.changes()), []
    for decision in ours:
        for write, change in zip(decision.writes, decision.changes(), strict=True):
            unmatched[change] -= 1
            if unmatched[change] < 0 and write.verb != "wake":
                writes.append(write)
    worst = max(ours, key=lambda each: (bool(each.error), each.outcome != Outcome.DONE, each.outcome))
    explanation = "; ".join(each.explanation for each in ours if each.explanation)
    return Side(outcome=worst.outcome, explanation=explanation, error=worst.error, writes=writes)


def filtered(found: Difference, wanted: PlanFilter) -> Difference | None:
    """With only the writes that pass. Where it is the outcome that differs, the object itself may pass."""

    is_wanted = wanted.takes_target

    def narrowed(side: Side | None) -> Side | None:
        return side and msgspec.structs.replace(
            side,
            writes=[
                each
                for each in side.writes
                if is_wanted(each.kind, each.namespace_for(found.namespace), each.name)
                and wanted.verb in (None, each.verb)
                and (each.reason is not None or not wanted.destructive)
            ],
        )

    old, new = narrowed(found.running), narrowed(found.candidate)
    is_own = not (wanted.verb or wanted.destructive) and is_wanted(found.kind, found.namespace, found.name)
    if (
        found.problem
        or (is_own and _has_other_outcome(old, new))
        or any(side and side.writes for side in (old, new))
    ):
        return msgspec.structs.replace(found, running=old, candidate=new)
    return None


@dataclasses.dataclass
class DifferenceTotals:
    tried: int = 0
    """Objects and schedules. An object that also gets a tick counts twice."""
    different: int = 0
    uncompared: int = 0
    writes: collections.Counter[tuple[str, str, str, bool]] = dataclasses.field(
        default_factory=collections.Counter
    )
    """By the version that alone makes them, verb, kind and whether they are destructive."""

    def add(self, found: Difference) -> None:
        self.uncompared += bool(found.problem)
        self.different += not found.problem
        for version, side in (("running", found.running), ("candidate", found.candidate)):
            for write in side.writes if side else ():
                self.writes[version, write.verb, write.kind, write.reason is not None] += 1
