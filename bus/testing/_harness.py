"""A reactor, a world of fixtures and a clock that the test moves."""

import asyncio
import dataclasses
import datetime
import itertools
import os
import time
from collections.abc import Iterable
from typing import Any, NoReturn

import msgspec

from bus.api.bound import BoundReactor
from bus.api.reactor import Reactor
from bus.backends.fake import trial
from bus.backends.fake.deliveries import (
    combined,
    emitted_event,
    not_taken,
    object_event,
    routes_to_trigger,
    says_something,
    webhook_event,
)
from bus.backends.fake.validating import ValidatingBackend
from bus.backends.preview.replay import replay
from bus.ctx import state
from bus.files import read_value
from bus.model import captures, envelope, ticks
from bus.model.admission import Verdict
from bus.model.declarations import Route
from bus.model.envelope import Envelope
from bus.model.keys import PREVIOUS
from bus.model.messages import HttpReply
from bus.model.objects import Object, Ref
from bus.model.outcomes import Outcome, Result
from bus.model.relevance import fingerprint_of_event
from bus.model.settings import CoreSettings
from bus.model.sources import CleanUp
from bus.model.stored import Record
from bus.model.transitions import Arrival, debounced, on_arrival, on_result, on_wake

_MOST_RUNS_AT_ONE_INSTANT = 1000
_ECHO_TAKES = 0.001
"""In a cluster the clock moves between a write and its event, so a write of the present never settles."""


@dataclasses.dataclass
class _Work:
    """One handler's latest event of one object, and the record that a replica would keep."""

    route: Route
    event: Envelope
    record: Record
    echoes: int = 0
    """How many of the reactor's own writes in a row have led to this event."""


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
        resources: Any = None,
    ) -> None:
        """`dry_run` only sets `ctx.dry_run`."""
        self._bound = BoundReactor(reactor, CoreSettings(), settings, resources)
        self._reactor, self._settings = reactor, settings or {}
        self._now = now.timestamp() if now else float(int(time.time()))
        self._delay = 0.0
        """What `ctx.now()` is ahead in a run on a handler's own write."""
        self._has_failed = False
        installed = installed_at.timestamp() if installed_at else 0
        self._backend = ValidatingBackend(
            self._bound, lambda: self._now + self._delay, installed, dry_run=dry_run
        )
        self._work: dict[tuple[Route, str], _Work] = {}
        self._sequences = itertools.count(1)
        self._next_ticks = {
            route: ticks.first_after(route.schedule, self._now)
            for route in self._bound.routes
            if route.schedule
        }
        for obj in objects:
            self.put(obj)

    def put(self, object: Object) -> Object:
        """Stores an object without an event, and returns it as stored."""
        self._backend.require_valid(object)
        return self._backend.put(object)

    def remove(self, object: Object) -> None:
        del self._backend.objects[Ref.of(self._backend.completed(object))]

    def get(self, api_version: str, kind: str, name: str, namespace: str | None = None) -> Object | None:
        return self._backend.find(Ref(api_version, kind, namespace, name))

    @property
    def state(self) -> dict[str, Any]:
        """A copy of the values in `ctx.state`."""
        found = self._backend.state_in(state.VALUES)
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

    def stub(self, name: str, answer: Any) -> None:
        """Answers `ctx.call(name, ...)`: a function is called, an exception raised, all else returned."""
        self._backend.stub(name, answer)

    def admit(self, object: Object) -> Verdict:
        """What the `validate` handlers say of this, as a new object or an edit. It stores nothing."""
        return self._backend.admit(object)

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
        if not gone:
            self._backend.require_admitted(object)
        event_type = envelope.DELETED if gone else envelope.LEFT if left else envelope.CHANGED
        event = object_event(event_type, self._backend.completed(object), final_state_unknown)
        uid, results = event.payload()["metadata"]["uid"], list[Result]()
        for deliveries, is_clean_up in trial.rounds(self._bound, self._backend, event):
            if deliveries or not results:
                results.append(self._run_all(deliveries, woken))
            if is_clean_up:
                # The deletion that the last clean-up set off is part of what was asked for.
                for (_, its_uid), work in list(self._work.items()):
                    if its_uid == uid and work.event.type == envelope.DELETED:
                        results.append(self._run(work))
                break
        self._take_echoes()
        return combined(results)

    def deliver_emitted(self, type: str, payload: Any, *, id: str = "1") -> Result:
        event = emitted_event(type, payload, id)
        return self._run_all(trial.stage(self._bound, self._backend, event), woken=False)

    def deliver_webhook(self, name: str, body: Any, *, id: str = "1", type: str = envelope.WEBHOOK) -> Result:
        """As if the gateway had accepted this JSON body."""
        event = webhook_event(self._bound.name, name, body, id, type)
        return self._run_all(trial.stage(self._bound, self._backend, event), woken=False)

    def replay(self, path: str | os.PathLike[str], *, same: bool = True) -> Result:
        """Runs the handler on a file of `kubereactor capture`. The harness's own world plays no part.

        With `same`, it fails unless the outcome and writes are the captured ones.
        """
        capture = captures.from_document(read_value(os.fspath(path)))
        known = self._reactor._settings_model.model_fields if self._reactor._settings_model else {}
        # The test's settings and stubs overrule the capture's.
        settings = {name: value for name, value in capture.settings.items() if name in known} | self._settings
        core = CoreSettings(namespaces=capture.namespaces)
        bound = BoundReactor(self._reactor, core, settings, self._bound.lifespan.resources)
        decision, result, uncaptured = asyncio.run(replay(bound, capture, self._backend.stubs))
        if same and not decision.is_same_as(capture.decision):
            lines = [
                f"the decision is not the captured one.\ncaptured: {_described(capture.decision)}",
                f"now: {_described(decision)}",
                *(f"not in the capture: {each}" for each in uncaptured),
                *capture.notes,
            ]
            raise AssertionError("\n".join(lines))
        return result

    def trigger(self, handler: str) -> list[Result]:
        """Runs a tick of this scheduled handler now. With `each=` there is a result for each object."""
        routes = routes_to_trigger(self._bound, handler)
        results = [self._run(work) for route in routes for work in self._tick(route, woken=True)]
        self._take_echoes()
        return results

    def _tick(self, route: Route, *, woken: bool = False) -> list[_Work]:
        """It takes the place of what is left of the tick before."""
        self._work = {key: work for key, work in self._work.items() if work.route != route}
        objects = list(self._backend.objects.values())
        events = trial.at_tick(route, ticks.clock_event(self._bound.name), self._now, objects)
        return [self._arrive(route, event, woken=woken) for event in events]

    def assert_idempotent(self, object: Object) -> None:
        """Delivers one event twice, as the bus may, and fails if the second delivery writes."""
        backend = self._backend
        backend.require_valid(object)
        deliveries = trial.stage(
            self._bound, backend, object_event(envelope.CHANGED, backend.completed(object))
        )
        earlier = {key: held for key, held in backend.state.items() if key.space == PREVIOUS}
        first, values = self._run_all(deliveries, woken=False, always=True), self.state
        # An event is repeated because its attempt did not finish, so `event.previous` is as it was.
        backend.state = {key: held for key, held in backend.state.items() if key.space != PREVIOUS} | earlier
        second = self._run_all(deliveries, woken=False, always=True, echoes=1)
        if error := first.error or second.error:
            raise AssertionError(f"the handler failed: {error}")
        if repeated := [write for write in second.writes if write.verb != "wake"]:
            described = (f"{write.verb} {write.kind} {write.name}\n{write.diff}" for write in repeated)
            raise AssertionError("the second delivery wrote again: " + "\n".join(described))
        after = self.state
        if changed := sorted(
            key for key in values.keys() | after.keys() if values.get(key, ...) != after.get(key, ...)
        ):
            raise AssertionError(f"the second delivery changed ctx.state: {', '.join(changed)}")

    def advance(self, seconds: float) -> list[Result]:
        """Moves the clock, and returns the results of the ticks, timers, retries and wakes that came due."""
        end, runs_at_this_instant = self._now + seconds, 0
        results: list[Result] = []
        while True:
            self._take_wakes()
            unfinished = (each for each in self._work.values() if not each.record.done)
            work = min(unfinished, key=lambda each: each.record.due, default=None)
            route = min(self._next_ticks, key=self._next_ticks.__getitem__, default=None)
            until = min(end, work.record.due) if work else end
            if route and route.schedule and (tick := self._next_ticks[route]) <= until:
                self._now, self._next_ticks[route] = tick, ticks.first_after(route.schedule, tick)
                self._tick(route)
                runs_at_this_instant = -len(self._work)
                continue
            if not work or work.record.due > end:
                self._now = end
                return results
            runs_at_this_instant = 0 if work.record.due > self._now else runs_at_this_instant + 1
            if runs_at_this_instant > _MOST_RUNS_AT_ONE_INSTANT:
                self._fail(
                    f"the reactor keeps waking itself with no time passing: {work.route.handler} ran last. "
                    "Write only what differs, or give the handler changes=[...]"
                )
            if work.record.due > self._now:
                self._now, work.echoes = work.record.due, 0
            result, source = self._run(work), work.route.source
            # A test is about the user's code. A relay, or a clean-up with nothing to do, ran none.
            if source.has_code and (says_something(result) or not isinstance(source, CleanUp)):
                results.append(result)
            self._take_echoes(work.echoes + 1)

    def _take_wakes(self) -> None:
        while self._backend.wakes:
            route, ref, uid = self._backend.wakes.pop(0)
            if event := trial.of_wake(route, self._backend.find(ref), uid):
                self._arrive(route, event, woken=True)

    def _take_echoes(self, echoes: int = 1) -> None:
        changes, self._backend.changes = self._backend.changes, []
        for before, after, exists in changes:
            for route, event in trial.of_change(self._bound, before, after, exists):
                self._arrive(route, event, woken=False).echoes = echoes
        emitted, self._backend.emitted = self._backend.emitted, []
        for event in emitted:
            for route in self._bound.routes_taking(event.type):
                self._arrive(route, event, woken=False).echoes = echoes

    def _arrive(self, route: Route, event: Envelope, *, woken: bool, always: bool = False) -> _Work:
        """Notes an event, and a wake with it, as a replica does."""
        metadata = event.payload()["metadata"] if route.watch else {}
        earlier = self._work.pop(key := (route, metadata.get("uid", f"{event.source} {event.id}")), None)
        record, sequence = earlier.record if earlier else None, next(self._sequences)
        if not (woken and earlier and (earlier.event.type, earlier.event.data) == (event.type, event.data)):
            fingerprint = fingerprint_of_event(route, msgspec.json.encode(event)) if route.changes else ""
            if record and always:
                record = msgspec.structs.replace(record, fingerprint="")
            version = metadata.get("resourceVersion", "")
            record = on_arrival(record, Arrival(sequence, 0, self._reactor.version, version, fingerprint))
        if woken:
            record = on_wake(record, sequence, version=self._reactor.version)
        assert record
        record = debounced(record, route.debounce, now=self._now, is_deletion=event.type == envelope.DELETED)
        self._work[key] = work = _Work(route, event, record)
        return work

    def _run_all(
        self, deliveries: list[tuple[Route, Envelope]], woken: bool, always: bool = False, echoes: int = 0
    ) -> Result:
        if not deliveries:
            raise not_taken(self._bound)
        results = []
        for route, event in deliveries:
            work = self._arrive(route, event, woken=woken, always=always)
            record, work.echoes = work.record, echoes
            # The record of an event that is news has no outcome yet.
            if route.changes and record.outcome and not always:
                results.append(
                    Result(Outcome.SKIPPED, explanation=f"{', '.join(route.changes)} did not change")
                )
            elif not record.outcome and record.burst_began and record.due > self._now and not always:
                results.append(
                    Result(Outcome.SKIPPED, after=record.due - self._now, explanation="it is debounced")
                )
            else:
                results.append(self._run(work))
        self._take_echoes(echoes + 1)
        return combined(results)

    def _run(self, work: _Work) -> Result:
        self._delay = work.echoes * _ECHO_TAKES
        result = asyncio.run(self._attempt(work))
        self._delay = 0
        if self._backend.mistakes:
            self._fail(self._backend.mistakes.pop())
        return result

    def _fail(self, message: str) -> NoReturn:
        self._has_failed = True
        self._backend.mistakes.clear()
        raise AssertionError(message)

    def _settle(self) -> None:
        """At the end of a test, which need not have moved the clock to set off a handler's own writes."""
        if not self._has_failed:
            self.advance(0)

    async def _attempt(self, work: _Work) -> Result:
        bound = self._bound
        result, attempt = await trial.simulate(
            bound, self._backend, work.route, work.event, woken=work.record.woken
        )
        work.record = on_result(
            work.record, result, now=self._now, attempts=bound.attempts, settings=bound.core
        )
        if work.record.outcome == Outcome.DEAD:
            await attempt.report_failure(result)
        return result


def _described(decision: captures.Decision) -> str:
    writes = (f"{each.verb} {each.kind} {each.name}\n{each.diff}".rstrip() for each in decision.writes)
    return "\n".join([f"{decision.outcome} {decision.error}".rstrip(), *writes])
