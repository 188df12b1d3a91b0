"""A reactor, a world of fixtures and a clock that the test moves."""

import asyncio
import dataclasses
import datetime
import itertools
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
from bus.model.declarations import Route
from bus.model.envelope import Envelope
from bus.model.messages import HttpReply
from bus.model.objects import Object, Ref
from bus.model.outcomes import Outcome, Result
from bus.model.settings import CoreSettings
from bus.model.stored import Record
from bus.model.transitions import Arrival, on_arrival, on_result, on_wake

_SOURCE = "/kubereactor/test"
_MOST_RUNS_AT_ONE_INSTANT = 1000


@dataclasses.dataclass
class _Work:
    """One handler's latest event of one object, and the record that a replica would keep."""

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
        dry_run: bool = False,
        realistic: bool = False,
    ) -> None:
        """`dry_run` only sets `ctx.dry_run`.

        With `realistic`, `advance` also delivers the handlers' own writes, and a write leaves no empty map
        or list in metadata. It is an option because it changes what existing tests count and compare.
        """
        self._bound = BoundReactor(reactor, CoreSettings(), settings)
        self._version, self._echoes = reactor.version, realistic
        self._now = now.timestamp() if now else float(int(time.time()))
        installed = installed_at.timestamp() if installed_at else 0
        self._backend = MemoryBackend(
            self._bound, lambda: self._now, installed, dry_run=dry_run, realistic=realistic
        )
        self._work: dict[tuple[Route, str], _Work] = {}
        self._sequences = itertools.count(1)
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
            unfinished = (each for each in self._work.values() if not each.record.done)
            work = min(unfinished, key=lambda each: each.record.due, default=None)
            if not work or work.record.due > end:
                self._now = end
                return results
            runs_at_this_instant = 0 if work.record.due > self._now else runs_at_this_instant + 1
            if runs_at_this_instant > _MOST_RUNS_AT_ONE_INSTANT:
                raise AssertionError("the reactor keeps waking itself with no time passing")
            self._now = max(self._now, work.record.due)
            results.append(self._run(work))
            self._take_echoes()

    def _take_wakes(self) -> None:
        while self._backend.wakes:
            route, ref, uid = self._backend.wakes.pop(0)
            obj = self._backend.find(ref)
            if obj and route.watch and route.watch.selects(obj) and uid in (None, "", obj["metadata"]["uid"]):
                self._arrive(route, simulation.as_watched(route, _event(envelope.CHANGED, obj)), woken=True)

    def _take_echoes(self) -> None:
        changes, self._backend.changes = self._backend.changes, []
        for before, after, exists in changes if self._echoes else ():
            for route in self._bound.routes_of_kind(Ref.of(after)):
                assert route.watch
                if exists and route.watch.selects(after):
                    event_type = envelope.CHANGED
                elif before and route.watch.selects(before):
                    event_type = envelope.LEFT if exists else envelope.DELETED
                else:
                    continue
                self._arrive(route, simulation.as_watched(route, _event(event_type, after)), woken=False)

    def _arrive(self, route: Route, event: Envelope, *, woken: bool) -> _Work:
        """Notes an event, and a wake with it, as a replica does."""
        metadata = event.payload()["metadata"] if route.watch else {}
        earlier = self._work.pop(key := (route, metadata.get("uid", event.id)), None)
        record, sequence = earlier.record if earlier else None, next(self._sequences)
        if not (woken and earlier and (earlier.event.type, earlier.event.data) == (event.type, event.data)):
            record = on_arrival(
                record, Arrival(sequence, 0, self._version, metadata.get("resourceVersion", ""))
            )
        if woken:
            record = on_wake(record, sequence, version=self._version)
        assert record
        self._work[key] = work = _Work(route, event, record)
        return work

    def _staged(self, event_type: str, obj: Object, inferred: bool = False) -> list[tuple[Route, Envelope]]:
        event = _event(event_type, self._backend.completed(obj), inferred)
        return simulation.stage(self._bound, self._backend, event)

    def _run_all(self, deliveries: list[tuple[Route, Envelope]], woken: bool) -> Result:
        if not deliveries:
            taken = "; ".join(str(route.watch or route.emitted_type) for route in self._bound.handlers)
            raise AssertionError(f"no handler of {self._bound.name} gets this event. They take: {taken}")
        results = [self._run(self._arrive(route, event, woken=woken)) for route, event in deliveries]
        self._take_echoes()
        return dataclasses.replace(
            max(results, key=lambda result: (bool(result.error), result.outcome != Outcome.DONE)),
            writes=[write for result in results for write in result.writes],
            requests=[request for result in results for request in result.requests],
        )

    def _run(self, work: _Work) -> Result:
        bound = self._bound
        result, _ = asyncio.run(
            simulation.simulate(bound, self._backend, work.route, work.event, woken=work.record.woken)
        )
        work.record = on_result(
            work.record, result, now=self._now, attempts=bound.attempts, settings=bound.core
        )
        return result


def _event(event_type: str, obj: Object, inferred: bool = False) -> Envelope:
    event_id = "{uid}-{resourceVersion}".format_map(obj["metadata"])
    return envelope.new(event_type, event_id, _SOURCE, msgspec.json.encode(obj), finalstateunknown=inferred)
