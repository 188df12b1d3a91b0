"""A preview: one run of a handler that reads from some backend, and changes nothing at all."""

import itertools
import time
from collections.abc import Callable
from typing import Any

import msgspec

from bus.api.bound import BoundReactor
from bus.attempt.run import Attempt
from bus.backends.fake import trial
from bus.backends.preview.dry_run import Pretending
from bus.ctx.backend import Backend
from bus.model import effects
from bus.model.applied import STAMP_PREFIX
from bus.model.captures import Decision
from bus.model.declarations import Route
from bus.model.envelope import Envelope
from bus.model.errors import Conflict
from bus.model.keys import StateKey
from bus.model.objects import at_path, copied, merged
from bus.model.outcomes import Result
from bus.model.stored import StateValue, Write

_CUT = "[... "
"""Starts what stands in a diff for a part that is left out."""


class Preview(Pretending):
    """It keeps its state and wakes to itself, and tries no write. Its clock stands still, as in a replay."""

    def __init__(self, inner: Backend, reactor: str, *, now: float) -> None:
        super().__init__(inner, reactor)
        self._now, self._monotonic = now, inner.monotonic()
        self._saved: dict[StateKey, tuple[bytes, int]] = {}
        self._revisions = itertools.count(2**62)

    def now(self) -> float:
        return self._now

    def monotonic(self) -> float:
        return self._monotonic

    async def perform(self, effect: effects.Effect[Any]) -> Any:
        match effect:
            case effects.SendWake():
                return None
            case effects.SetState(key, value, replaces):
                if key in self._saved and self._saved[key][1] != replaces:
                    raise Conflict("the entry changed after it was read", status=409, reason="Conflict")
                self._saved[key] = (msgspec.json.encode(value), next(self._revisions))
                return self._saved[key][1]
            case effects.GetState(key) if key in self._saved:
                return self._own(key)
            case effects.ListState(space):
                stored = [each for each in await self.inner.perform(effect) if each[0] not in self._saved]
                return stored + [(key, *self._own(key)) for key in self._saved if key.space == space]
        return await super().perform(effect)

    def _own(self, key: StateKey) -> tuple[StateValue, int]:
        data, revision = self._saved[key]
        return msgspec.json.decode(data, type=StateValue), revision


async def preview(
    bound: BoundReactor,
    reads: Backend,
    route: Route,
    event: Envelope,
    *,
    now: float,
    woken: bool,
    secrets: Any = None,
) -> tuple[Decision, Result, Attempt]:
    """The decision is masked. `secrets` is data that the attempt is to have seen."""
    # It is no part of the event's own trace.
    began, event = time.time(), msgspec.structs.replace(event, traceparent=None)
    backend = Preview(reads, bound.name, now=now)
    result, attempt = await trial.simulate(bound, backend, route, event, woken=woken, seen=secrets)
    decision = Decision(
        outcome=result.outcome.value,
        after=result.after,
        explanation=result.explanation,
        error=result.error,
        writes=[_comparable(write, attempt.scrub.data) for write in result.writes],
        present=[(now, now), (began, time.time())],
    )
    return decision, result, attempt


def _comparable(write: Write, scrub: Callable[[Any], Any]) -> Write:
    """The diff says what changes, whatever else was sent. Only one that was cut short needs the body."""
    # What a command gets on stdin is often a password.
    if _CUT not in write.diff or write.verb == "exec":
        return msgspec.structs.replace(write, body=None)
    body = copied(write.body)
    if write.verb == "apply":
        # A stamp is a digest of values that may be secret.
        stamps = [key for key in at_path(body, "metadata.annotations") or () if key.startswith(STAMP_PREFIX)]
        body = merged(body, {"metadata": {"annotations": dict.fromkeys(stamps)}})
    if write.kind == "Secret" and isinstance(body, dict):
        body = {"metadata": {}, **body, "kind": write.kind}
    return msgspec.structs.replace(write, body=scrub(body))
