"""A run as lines that people can read."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from bus.model import effects
from bus.model.keys import PREVIOUS, THROTTLE, text_of
from bus.model.stored import REMOVED
from bus.verify.trace import Attempted, Disturbance, Performed, Step, Trace

_MARK = ">>"


def described(effect: effects.Effect[Any]) -> str:
    match effect:
        case effects.Http():
            return f"{effect.method} {effect.host}"
        case effects.Call():
            return f'call "{effect.shown_name}"'
        case effects.Exec():
            return f"{effect.stub_name} in {effect.subject}"
        case effects.Scale():
            return f"scale {effect.subject} from {effect.replicas_before} to {effect.replicas}"
        case effects.GetReplicas():
            return f"read the replicas of {effect.subject}"
        case effects.PatchFinalizers():
            return f"update the finalizers of {effect.subject}"
        case effects.ListCached():
            return f"read {effect.watch.kind} from the bus"
        case effects.GetRecord():
            return f"look whether {effect.route.handler} is running"
        case effects.ListState():
            return "list ctx.state"
        case effects.GetState(key) | effects.SetState(key):
            if key.space == "once" and isinstance(effect, effects.SetState):
                action = (
                    "release"
                    if effect.value == REMOVED
                    else "record"
                    if effect.value.value is True
                    else "claim"
                )
                return f"{action} the key of ctx.once"
            names = {"once": "the key of ctx.once", PREVIOUS: "event.previous", THROTTLE: "ctx.throttle"}
            what = names.get(key.space) or f"the state {text_of(key.name)!r}"
            return f"{'store' if effect.writes else 'read'} {what}"
    return f"{effect.verb.phrase or effect.verb.name} {effect.subject}".rstrip("/ ")


def has_fault(trace: Trace) -> bool:
    return any(map(_is_fault, trace.lines))


def _is_fault(line: object) -> bool:
    return isinstance(line, Disturbance) or (isinstance(line, Performed) and bool(line.fault))


def place_of(trace: Trace) -> str:
    """The line at the fault, or else that of the first write after it."""
    first = next((index for index, line in enumerate(trace.lines) if _is_fault(line)), 0)
    later = trace.lines[first:]
    performed = [each for each in later if isinstance(each, Performed) and each.attempt.place]
    places = (
        *(each.place or each.attempt.place for each in performed if each.fault),
        *(each.place for each in performed if each.effect.writes),
        *(each.place for each in (*later, *trace.lines) if isinstance(each, Attempted)),
    )
    return next(filter(None, places), "").removeprefix(f"{Path.cwd()}{os.sep}")


def lines_of(trace: Trace) -> Iterator[str]:
    """Reads are shown only in an attempt that has a fault, and attempts only if they did something."""
    current: Attempted | None = None
    begun: set[int] = set()
    number, is_after_disturbance = 0, False
    for line in trace.lines:
        if isinstance(line, Step):
            number += 1
            yield f"{number}. {line.action} {line.subject}"
        elif isinstance(line, Disturbance):
            is_after_disturbance = True
            yield f"{_MARK} {line.text}"
        elif isinstance(line, Attempted):
            if line.place and (_is_eventful(line) or is_after_disturbance):
                current, is_after_disturbance = line, False
                begun.add(id(line))
                yield f"   {line.label}: {line.outcome or 'unfinished'}"
        elif id(line.attempt) in begun and _is_shown(line):
            if line.attempt is not current:
                current = line.attempt
                yield f"   {current.label} goes on"
            error = f" raises {line.error}" if line.error else ""
            place = f"  ({Path(line.place).name})" if line.place else ""
            yield f"     {described(line.effect)}{error}{place}"
            if line.fault:
                yield f"{_MARK}   {line.fault}"


def _is_eventful(attempt: Attempted) -> bool:
    return attempt.outcome not in ("done", "again") or any(map(_is_shown, attempt.effects))


def _is_shown(performed: Performed) -> bool:
    if performed.fault or performed.error:
        return True
    if isinstance(performed.effect, effects.SetState) and performed.effect.key.space == PREVIOUS:
        return False
    return performed.effect.writes or (
        bool(performed.place) and any(e.fault for e in performed.attempt.effects)
    )
