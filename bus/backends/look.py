"""A look: one run of a handler that reads from somewhere, and changes nothing at all."""

import itertools
import time
from collections.abc import Callable
from typing import Any, Protocol

import msgspec

from bus.backends import simulation
from bus.backends.dry_run import Unwritten
from bus.handler.attempt import Attempt
from bus.handler.backend import SAFE_METHODS, Function, HttpRequest, HttpResponse, LogRequest
from bus.handler.bound import BoundReactor
from bus.model.applied import STAMP_PREFIX
from bus.model.captures import Decision
from bus.model.declarations import Route, Watch
from bus.model.envelope import Envelope
from bus.model.errors import Conflict
from bus.model.keys import StateKey
from bus.model.objects import Object, Ref, at_path, copied, merged
from bus.model.outcomes import Result
from bus.model.references import Lookup
from bus.model.stored import Record, StateValue, Write

_CUT = "[... "
"""Starts what stands in a diff for a part that is left out."""


class Reads(Protocol):
    """The part of a backend that a look may use."""

    def monotonic(self) -> float: ...

    async def get(self, ref: Ref) -> Object | None: ...

    async def select(self, watch: Watch, limit: int | None) -> list[Object]: ...

    async def cached(
        self, watch: Watch, lookup: Lookup, since: float, *, listed: bool = False
    ) -> list[Object]: ...

    async def logs(self, pod: Ref, request: LogRequest) -> bytes: ...

    async def replicas(self, live: Object) -> int: ...

    def function_for(self, name: str, function: Function, *, read_only: bool) -> Function | None: ...

    async def record_of(self, route: Route, tail: str) -> Record | None: ...

    async def http(self, request: HttpRequest) -> HttpResponse: ...

    async def load(self, key: StateKey) -> tuple[StateValue | None, int]: ...

    async def load_all(self, space: str) -> list[tuple[StateKey, StateValue, int]]: ...


class LookBackend(Unwritten):
    """A dry run that also keeps its state and wakes to itself. Its clock stands still, as in a replay.

    `ctx.dry_run` is true, since handlers check it before an effect that does not pass through `ctx`.
    """

    def __init__(self, reads: Reads, reactor: str, *, now: float, installed_at: float) -> None:
        self._reads, self.reactor, self.installed_at = reads, reactor, installed_at
        self._now, self._monotonic = now, reads.monotonic()
        self._saved: dict[StateKey, tuple[bytes, int]] = {}
        self._revisions = itertools.count(2**62)

    def now(self) -> float:
        return self._now

    def monotonic(self) -> float:
        return self._monotonic

    async def get(self, ref: Ref) -> Object | None:
        return await self._reads.get(ref)

    async def select(self, watch: Watch, limit: int | None) -> list[Object]:
        return await self._reads.select(watch, limit)

    async def cached(
        self, watch: Watch, lookup: Lookup, since: float, *, listed: bool = False
    ) -> list[Object]:
        return await self._reads.cached(watch, lookup, since, listed=listed)

    async def logs(self, pod: Ref, request: LogRequest) -> bytes:
        return await self._reads.logs(pod, request)

    async def replicas(self, live: Object) -> int:
        return await self._reads.replicas(live)

    def function_for(self, name: str, function: Function, *, read_only: bool) -> Function | None:
        return self._reads.function_for(name, function, read_only=True) if read_only else None

    async def record_of(self, route: Route, tail: str) -> Record | None:
        return await self._reads.record_of(route, tail)

    async def http(self, request: HttpRequest) -> HttpResponse:
        if request.method in SAFE_METHODS:
            return await self._reads.http(request)
        return HttpResponse(200, {}, b"", request.host)

    async def wake(self, route: Route, ref: Ref, uid: str | None, cause: str) -> None:
        """Only recorded."""

    async def load(self, key: StateKey) -> tuple[StateValue | None, int]:
        return self._own(key) if key in self._saved else await self._reads.load(key)

    def _own(self, key: StateKey) -> tuple[StateValue, int]:
        data, revision = self._saved[key]
        return msgspec.json.decode(data, type=StateValue), revision

    async def save(self, key: StateKey, value: StateValue, replaces: int) -> int:
        if key in self._saved and self._saved[key][1] != replaces:
            raise Conflict("the entry changed after it was read", status=409, reason="Conflict")
        self._saved[key] = (msgspec.json.encode(value), next(self._revisions))
        return self._saved[key][1]

    async def load_all(self, space: str) -> list[tuple[StateKey, StateValue, int]]:
        stored = [each for each in await self._reads.load_all(space) if each[0] not in self._saved]
        return stored + [(key, *self._own(key)) for key in self._saved if key.space == space]


async def look(
    bound: BoundReactor,
    backend: LookBackend,
    route: Route,
    event: Envelope,
    *,
    woken: bool,
    secrets: Any = None,
) -> tuple[Decision, Result, Attempt]:
    """The decision is masked. `secrets` is data that the attempt is to have seen."""
    # It is no part of the event's own trace.
    began, event = time.time(), msgspec.structs.replace(event, traceparent=None)
    result, attempt = await simulation.simulate(bound, backend, route, event, woken=woken, seen=secrets)
    decision = Decision(
        outcome=result.outcome.value,
        after=result.after,
        explanation=result.explanation,
        error=result.error,
        writes=[_comparable(write, attempt.scrub.data) for write in result.writes],
        present=[(backend.now(), backend.now()), (began, time.time())],
    )
    return decision, result, attempt


def _comparable(write: Write, scrub: Callable[[Any], Any]) -> Write:
    """The diff says what changes, whatever else was sent. Only one that was cut short needs the body."""
    if _CUT not in write.diff:
        return msgspec.structs.replace(write, body=None)
    body = copied(write.body)
    if write.verb == "apply":
        # A stamp is a digest of values that may be secret.
        stamps = [key for key in at_path(body, "metadata.annotations") or () if key.startswith(STAMP_PREFIX)]
        body = merged(body, {"metadata": {"annotations": dict.fromkeys(stamps)}})
    if write.kind == "Secret" and isinstance(body, dict):
        body = {"metadata": {}, **body, "kind": write.kind}
    return msgspec.structs.replace(write, body=scrub(body))
