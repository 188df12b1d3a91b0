"""What a story is given. It has the harness's methods, but each step is followed by all that it sets off."""

import itertools
from collections.abc import Callable, Iterable
from typing import Any

from bus.backends.fake import deliveries
from bus.ctx import state
from bus.model import envelope
from bus.model.admission import Verdict
from bus.model.envelope import Envelope
from bus.model.messages import HttpReply
from bus.model.objects import Object, Ref, is_deleting
from bus.model.outcomes import Outcome, Result
from bus.verify.director import Director
from bus.verify.edits import Editor
from bus.verify.trace import Step


class World:
    def __init__(self, director: Director, objects: Iterable[Object]) -> None:
        self._director, self._replica = director, director.replica
        self._bound, self._cluster = self._replica.bound, self._replica.cluster
        self._editor, self._ids = Editor(self._cluster), itertools.count(1)
        for obj in objects:
            self.put(obj)

    def put(self, object: Object) -> Object:
        """Stores an object. Its handlers run with the next step."""
        self._director.note_look(None)
        return self._editor.note_read(self._editor.apply(object, admitted=False))

    def remove(self, object: Object) -> None:
        self._director.note_look(None)
        self._cluster.delete(self._cluster.ref_of(object), force=True)

    def get(self, api_version: str, kind: str, name: str, namespace: str | None = None) -> Object | None:
        self._director.note_look(ref := self._cluster.placed(Ref(api_version, kind, namespace, name)))
        return (found := self._cluster.find(ref)) and self._editor.note_read(found)

    @property
    def state(self) -> dict[str, Any]:
        self._director.note_look(None)
        self._replica.trace.reads_state = True
        found = self._cluster.state_in(state.VALUES)
        return {entry.key: entry.value for entry in state.entries(found, "", self._cluster.now())}

    def reply(self, method: str, url: str, **reply: Any) -> None:
        self._director.note_look(None)
        self._cluster.replies.append(HttpReply(method=method, url=url, **reply))

    def stub(self, name: str, answer: Any) -> None:
        self._director.note_look(None)
        self._cluster.stub(name, answer)

    def admit(self, object: Object) -> Verdict:
        self._director.note_look(None)
        return self._cluster.admit(object)

    def deliver(
        self,
        object: Object,
        *,
        deleted: bool = False,
        final_state_unknown: bool = False,
        left: bool = False,
        woken: bool = False,
    ) -> Result:
        """As `kubectl apply`, or as `kubectl delete`. The selectors decide whether the object has `left`."""
        cluster, replica, ref = self._cluster, self._replica, self._cluster.ref_of(object)
        is_deletion = deleted or final_state_unknown
        if not is_deletion and ref in cluster.objects and is_deleting(cluster.objects[ref]):
            # Its name is not free until the clean-up has run.
            self._director.catch_up()

        def act() -> None:
            if is_deletion:
                finalizers = [route.finalizer for route in self._bound.finalizers_of_kind(ref)]
                self._editor.delete(object, finalizers, force=final_state_unknown)
                if final_state_unknown:
                    replica.take(replica.bridge.relist())
                return
            versions = len(cluster.changes)
            stored = self._editor.apply(object)
            if len(cluster.changes) == versions:
                cluster.write(stored)
            if woken:
                cluster.wakes += ((route, ref, None) for route in self._bound.handlers_of_kind(ref))

        exists = ref in cluster.objects
        action = "delete" if is_deletion else "edit" if exists else "create"
        return self._one(Step(action, ref, needs_reactor=exists and ref not in self._editor.created), act)

    def deliver_emitted(self, type: str, payload: Any, *, id: str | None = None) -> Result:
        """Each has an id of its own, unless one is given."""
        return self._send(type, deliveries.emitted_event(type, payload, id or str(next(self._ids))))

    def deliver_webhook(
        self, name: str, body: Any, *, id: str | None = None, type: str = envelope.WEBHOOK
    ) -> Result:
        event = deliveries.webhook_event(self._bound.name, name, body, id or str(next(self._ids)), type)
        return self._send(f"the webhook {name}", event)

    def _send(self, what: str, event: Envelope) -> Result:
        if not (routes := self._bound.routes_taking(event.type, event.kubereactorfor)):
            raise deliveries.not_taken(self._bound)
        step = Step("send", f"{what} (id {event.id})")
        return self._one(step, lambda: self._replica.take((route, event) for route in routes))

    def trigger(self, handler: str) -> list[Result]:
        routes = deliveries.routes_to_trigger(self._bound, handler)

        def act() -> None:
            for route in routes:
                self._replica.tick(route, woken=True)

        return self._director.take(Step("trigger", handler), act)

    def advance(self, seconds: float) -> list[Result]:
        return self._director.take(
            Step("advance", f"{seconds:g}s", seconds=seconds), lambda: self._replica.advance(seconds)
        )

    def _one(self, step: Step, act: Callable[[], None]) -> Result:
        return deliveries.combined(self._director.take(step, act) or [Result(Outcome.DONE)])
