"""The faults, and which of them a run offers. docs/reference/verify.md says what allows each."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from bus.model import effects
from bus.model.errors import UserError
from bus.model.objects import Ref
from bus.verify.trace import Performed, Step, Trace

OF_EFFECTS = {
    "crash-before": "the replica crashes before this",
    "crash-after": "the replica crashes after this",
    "crash-and-stay-down": "the replica crashes after this, and is down until the story's next step",
    "crash-with-stale-bus": "the replica crashes after this, and the bus lacks its writes at the retry",
    "lost-reply": "this takes effect, but its reply is lost",
    "outage": "this fails without taking effect",
    "conflict": "someone else has just written the object",
    "interleave": "other handlers run just before this",
    "overtake": "the story's next step happens, and is handled, just before this",
}
OF_STEPS = {
    "skip": "no replica gets to this before the next step",
    "passed-over": "no replica gets to this before the object's next version",
    "unseen": "the bridge is away until after the next step",
    "stale-event": "this is handled only after the next step, of which the bus does not know yet",
    "stale-cache": "this reaches the bus only after the next step was handled",
    "late-deletion": "this deletion is handled after the object's successor",
    "lag": "what the reactor writes of the kind {kind} is slow to reach the bus",
    "repeat": "every object is handled again, as after a deploy",
    "wipe": "the store is wiped: ctx.state, ctx.once and event.previous are lost",
}
FAULTS = OF_EFFECTS | OF_STEPS

# These are no faults. They make the undisturbed runs that a run with a fault may also end like.
SLOW, SWAP, DELAY, LONGER = "slow", "swap", "delay", "longer"
FRESH_CACHE, SAME_INSTALL = "fresh-cache", "same-install"


class Fault(NamedTuple):
    name: str
    at: int
    """The number of an effect, or of a step."""
    kind: str = ""

    def __str__(self) -> str:
        return f"{self.name}:{self.at}" + (f":{self.kind}" if self.kind else "")

    @property
    def text(self) -> str:
        return FAULTS[self.name].format(kind=self.kind)


Plan = tuple[Fault, ...]


def spelled(plan: Plan) -> str:
    return "+".join(map(str, plan))


def parse(text: str) -> Plan:
    plan = []
    for part in text.split("+"):
        name, at, kind = [*part.strip().split(":", 2), "", ""][:3]
        if name not in FAULTS or not at.isdecimal():
            raise UserError(f"cannot replay {text!r}: copy it from a report, as in crash-after:7")
        plan.append(Fault(name, int(at), kind))
    return tuple(plan)


def require_known(name: str) -> None:
    if not any(is_of(each, name) for each in FAULTS):
        raise UserError(f"there is no fault {name!r}: the faults are {', '.join(FAULTS)}")


def is_of(name: str, family: str) -> bool:
    """`crash` names all the crashes."""
    return f"{name}-".startswith(f"{family}-")


def singles(trace: Trace) -> Iterator[Plan]:
    for performed in trace.effects:
        if not performed.attempt.is_late:
            yield from ((Fault(name, performed.number),) for name in _of_effect(performed, trace.steps))
    for number in range(1, len(trace.steps) + 1):
        yield from _of_step(number, trace)


def after(first: Fault, trace: Trace) -> Iterator[Plan]:
    """The second faults that a run with this one offers. Earlier ones would change what it is a fault of."""
    if first.name in OF_EFFECTS:
        if first.at > len(trace.effects):
            return
        effect, step = first.at, trace.effects[first.at - 1].step
    else:
        effect, step = sum(each.step < first.at for each in trace.effects), first.at
    for plan in singles(trace):
        if len(plan) == 1 and plan[0].at > (effect if plan[0].name in OF_EFFECTS else step):
            yield plan


def crashes_with_downtime(trace: Trace) -> Iterator[Plan]:
    """The pair that is most often met: a crash, and then a version that is never seen."""
    for each in trace.effects:
        if each.effect.writes and each.attempt.place and can_overlap(trace.steps, each.step):
            yield (Fault("crash-and-stay-down", each.number),)


def _of_effect(performed: Performed, steps: list[Step]) -> Iterator[str]:
    effect, attempt = performed.effect, performed.attempt
    if not attempt.place:
        return
    if effect.writes:
        # A crash between two writes is the same wherever it falls, so "after" stands for "before the next".
        if performed is next(each for each in attempt.effects if each.effect.writes):
            yield "crash-before"
        yield "crash-after"
        if performed.is_watched:
            yield "crash-with-stale-bus"
    # What the framework asks for itself fails past the handler's code, which is the same as a crash.
    if performed.place:
        if effect.writes:
            yield "lost-reply"
        if effect.writes or effect.verb.reaches != "bus":
            yield "outage"
    if isinstance(effect, effects.ClusterWrite) and effect.before:
        yield "conflict"
    # `ctx.apply` and `ctx.prune` look at the bus only to save work, and each of their writes is tried anyway.
    is_shortcut = isinstance(effect, effects.ListCached) and not effect.listed
    if performed is not attempt.effects[0] and (effect.writes or performed.place) and not is_shortcut:
        if performed.has_rivals:
            yield "interleave"
        if can_overlap(steps, performed.step):
            yield "overtake"


def _of_step(number: int, trace: Trace) -> Iterator[Plan]:
    steps = trace.steps
    step, names = steps[number - 1], ["repeat"]
    if step.can_wipe and not trace.reads_state:
        names.append("wipe")
    if can_overlap(steps, number) and isinstance(step.subject, Ref):
        following = steps[(later := next_number(steps, number)) - 1]
        names.append("skip")
        if step.subject == following.subject:
            names.append("stale-event")
            # No reactor could know of an object that came and went while no bridge watched (P1).
            if (step.action, following.action) != ("create", "delete"):
                names.append("unseen")
            if step.action == "delete":
                names.append("late-deletion")
            if can_overlap(steps, later) and steps[next_number(steps, later) - 1].subject == step.subject:
                yield Fault("skip", number), Fault("skip", later)
        else:
            if not isinstance(following.subject, Ref) or following.subject.kind != step.subject.kind:
                names.append("stale-cache")
            if _can_wait_for_its_next_version(steps, number):
                names.append("passed-over")
    yield from ((Fault(name, number),) for name in names)
    yield from ((Fault("lag", number, kind),) for kind in step.written_kinds)


def next_number(steps: list[Step], number: int) -> int:
    """Of the next step that is not idle. 0 if there is none."""
    return next((index + 1 for index in range(number, len(steps)) if not steps[index].is_idle), 0)


def can_overlap(steps: list[Step], number: int) -> bool:
    """Whether the story could take its next step before the reactor has dealt with this one."""
    if number < 1 or not (later := next_number(steps, number)):
        return False
    step, following = steps[number - 1], steps[later - 1]
    actions = {step.action, following.action}
    if "advance" in actions or actions == {"trigger"} or following.needs_reactor:
        return False
    # Reading an object in order to edit it needs no reactor. Any other look is for what the reactor did.
    edited = {step.subject} & {following.subject}
    return all(each.looked_at <= edited for each in steps[number - 1 : later - 1])


def _can_wait_for_its_next_version(steps: list[Step], number: int) -> bool:
    subject = steps[number - 1].subject
    for before, step in itertools.pairwise(steps[number - 1 :]):
        is_next_version = step.subject == subject
        if before.looked_at - ({subject} if is_next_version else set()) or step.needs_reactor:
            return False
        if is_next_version or (step.action == "advance" and not step.is_idle):
            return is_next_version
    return False


def excuses(plan: Plan, trace: Trace) -> Iterator[Plan]:
    """Runs in which only the timing differs. An end like theirs is as right as the undisturbed one."""
    for fault in plan:
        rest, step = tuple(each for each in plan if each != fault), fault.at
        if fault.name in OF_EFFECTS:
            if fault.at > len(trace.effects):
                continue
            performed = trace.effects[fault.at - 1]
            first, step = performed.attempt.effects[0].number, performed.step
            if fault.name == "interleave":
                yield (*rest, Fault("interleave", first))
            elif len(plan) == 1:
                yield from ((Fault(SLOW, at),) for at in {first, fault.at})
        if fault.name == "stale-cache":
            yield (*plan, Fault(FRESH_CACHE, 0))
        elif fault.name == "wipe":
            yield (*plan, Fault(SAME_INSTALL, 0))
        elif fault.name in ("skip", "overtake", "crash-and-stay-down"):
            later = next_number(trace.steps, step)
            if step and later and trace.steps[step - 1].subject != trace.steps[later - 1].subject:
                yield (Fault(SWAP, step),)
        elif fault.name == "passed-over":
            yield (*rest, Fault(DELAY, step))
