"""A reactor, a world of fixtures and a clock that the test moves."""

import asyncio
import dataclasses
import datetime
import time
from collections.abc import Iterable
from typing import Any

import msgspec

from bus.backends import simulation
from bus.backends.memory import MemoryBackend
from bus.handler import state
from bus.handler.bound import BoundReactor
from bus.handler.reactor import Reactor
from bus.model import envelope
from bus.model.declarations import FORMAT, Route
from bus.model.envelope import Envelope
from bus.model.messages import HttpReply
from bus.model.objects import Object, Ref
from bus.model.outcomes import Outcome, Result
from bus.model.settings import CoreSettings
from bus.model.stored import Record
from bus.model.transitions import on_result

_SOURCE = "/kubereactor/test"
_MOST_RUNS_AT_ONE_INSTANT = 1000


@dataclasses.dataclass
class _Sleeper:
    route: Route
    event: Envelope
    record: Record


class Harness:
    def __init__(
        self,
        reactor: Reactor[Any],
        objects: Iterable[Object] = (),
        *,
        settings: dict[str, Any] | None = None,
        now: datetime.datetime | None = None,
        installed_at: datetime.datetime | None = None,
    ) -> None:
        self._bound = BoundReactor(reactor, CoreSettings(), settings)
        self._now = now.timestamp() if now else float(int(time.time()))
        self._backend = MemoryBackend(lambda: self._now, installed_at.timestamp() if installed_at else 0)
        self._sleepers: dict[tuple[Route, str], _Sleeper] = {}
        for obj in objects:
            self.put(obj)

    def put(self, object: Object) -> Object:
        """Stores an object without an event, and returns it as stored."""
        return self._backend.put(object)

    def remove(self, object: Object) -> None:
        del self._backend.objects[Ref.of(self._backend.completed(object))]

    def get(self, api_version: str, kind: str, name: str, namespace: str | None = None) -> Object | None:
        return self._backend.find(Ref(api_version, kind, namespace, name))

    @property
    def state(self) -> dict[str, Any]:
        """A copy of the values in `ctx.state`."""
        found = asyncio.run(self._backend.load_all(state.VALUES))
        return {entry.key: entry.value for entry in state.entries(found, "", self._now)}

    def reply(
        self,
        method: str,
        url: str,
        *,
        status: int = 200,
        json: Any = None,
        body: str = "",
        headers: dict[str, str] | None = None,
    ) -> None:
        """The reply to such requests from now on. With `status=0` they raise HttpError."""
        reply = HttpReply(method=method, url=url, status=status, json=json, body=body, headers=headers)
        self._backend.replies.append(reply)

    def deliver(
        self,
        object: Object,
        *,
        deleted: bool = False,
        final_state_unknown: bool = False,
        left: bool = False,
        woken: bool = False,
    ) -> Result:
        """Stores the object, or removes it, and runs the handlers that watch it."""
        gone = deleted or final_state_unknown
        event_type = envelope.DELETED if gone else envelope.LEFT if left else envelope.CHANGED
        return self._run_all(self._staged(event_type, object, final_state_unknown), woken)

    def deliver_emitted(self, type: str, payload: Any, *, id: str = "1") -> Result:
        if hasattr(payload, "model_dump"):
            payload = payload.model_dump(mode="json", by_alias=True)
        event = envelope.new(type, id, _SOURCE, msgspec.json.encode(payload))
        return self._run_all(simulation.stage(self._bound, self._backend, event), woken=False)

    def assert_idempotent(self, object: Object) -> None:
        """Delivers one event twice, as the bus may, and fails if the second delivery writes."""
        deliveries = self._staged(envelope.CHANGED, object)
        first, second = (self._run_all(deliveries, woken=False) for _ in range(2))
        if error := first.error or second.error:
            raise AssertionError(f"the handler failed: {error}")
        if repeated := [write for write in second.writes if write.verb != "wake"]:
            described = (f"{write.verb} {write.kind} {write.name}\n{write.diff}" for write in repeated)
            raise AssertionError("the second delivery wrote again: " + "\n".join(described))

    def advance(self, seconds: float) -> list[Result]:
        """Moves the clock, and returns the results of the timers, retries and wakes that came due."""
        end, runs_at_this_instant = self._now + seconds, 0
        results: list[Result] = []
        while True:
            self._take_wakes()
            sleeper = min(self._sleepers.values(), key=lambda each: each.record.due, default=None)
            if not sleeper or sleeper.record.due > end:
                self._now = end
                return results
            runs_at_this_instant = 0 if sleeper.record.due > self._now else runs_at_this_instant + 1
            if runs_at_this_instant > _MOST_RUNS_AT_ONE_INSTANT:
                raise AssertionError("the reactor keeps waking itself with no time passing")
            self._now = max(self._now, sleeper.record.due)
            results.append(self._run(sleeper))

    def _take_wakes(self) -> None:
        while self._backend.wakes:
            route, ref = self._backend.wakes.pop(0)
            for each, event in (
                self._staged(envelope.CHANGED, obj) if (obj := self._backend.find(ref)) else ()
            ):
                if each == route:
                    record = Record(format=FORMAT, due=self._now, woken=True)
                    self._sleepers[_key(route, event)] = _Sleeper(route, event, record)

    def _staged(self, event_type: str, obj: Object, inferred: bool = False) -> list[tuple[Route, Envelope]]:
        obj = self._backend.completed(obj)
        event_id = "{uid}-{resourceVersion}".format_map(obj["metadata"])
        data = msgspec.json.encode(obj)
        event = envelope.new(event_type, event_id, _SOURCE, data, finalstateunknown=inferred)
        return simulation.stage(self._bound, self._backend, event)

    def _run_all(self, deliveries: list[tuple[Route, Envelope]], woken: bool) -> Result:
        if not deliveries:
            taken = "; ".join(str(route.watch or route.emitted_type) for route in self._bound.handlers)
            raise AssertionError(f"no handler of {self._bound.name} gets this event. They take: {taken}")
        results = [
            self._run(_Sleeper(route, event, Record(format=FORMAT, woken=woken)))
            for route, event in deliveries
        ]
        return dataclasses.replace(
            max(results, key=lambda result: (bool(result.error), result.outcome != Outcome.DONE)),
            writes=[write for result in results for write in result.writes],
            requests=[request for result in results for request in result.requests],
        )

    def _run(self, work: _Sleeper) -> Result:
        bound, key = self._bound, _key(work.route, work.event)
        result, _ = asyncio.run(
            simulation.simulate(bound, self._backend, work.route, work.event, woken=work.record.woken)
        )
        record = on_result(work.record, result, now=self._now, attempts=bound.attempts, settings=bound.core)
        self._sleepers.pop(key, None)
        if not record.done:
            self._sleepers[key] = _Sleeper(work.route, work.event, record)
        return result


def _key(route: Route, event: Envelope) -> tuple[Route, str]:
    return route, event.payload()["metadata"]["uid"] if route.watch else event.id
