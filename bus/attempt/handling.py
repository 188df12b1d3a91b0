"""What happens around the call of a handler: whether it runs at all, with which event, and what is kept."""

import functools
from typing import Any

from bus.api import event as events
from bus.attempt import finalizers, relays
from bus.attempt.previous import Previous
from bus.ctx.cluster import Cluster
from bus.ctx.context import Context
from bus.model import envelope
from bus.model.effects import Get
from bus.model.envelope import Envelope
from bus.model.errors import Reject
from bus.model.objects import IGNORE_ANNOTATION, decode_json, is_ignored
from bus.model.outcomes import Again, Outcome, Result
from bus.model.sources import CleanUp, Relay, Release, Scheduled


class Handling:
    """It raises what the handler raises."""

    def __init__(self, cluster: Cluster, sent: Envelope) -> None:
        self._cluster, self._pipeline, self._sent = cluster, cluster.pipeline, sent
        self._route, self._object = cluster.pipeline.route, cluster.pipeline.event.object

    async def run(self) -> Result:
        pipeline, route = self._pipeline, self._route
        if not route.watch:
            return await self._call()
        if isinstance(route.source, Relay):
            # `kubereactor/ignore` keeps us from writing to an object. Others must still hear of it.
            return await relays.pass_on(pipeline, self._object)
        exists = self._sent.type == envelope.CHANGED
        if isinstance(route.source, Scheduled) and not exists:
            return Result(Outcome.DONE, explanation="it is gone, and gets no more ticks")
        self._cluster.event_json = bytes(self._sent.data)
        if self._sent.reference and exists:
            live = await pipeline.perform(Get(pipeline.own_ref, too_large_for=route.watch))
            if not live or live["metadata"].get("uid") != pipeline.event.uid:
                return Result(Outcome.DONE, explanation=finalizers.GONE)
            self._cluster.event_json = envelope.public_json(route.watch, live)
            self._object = decode_json(self._cluster.event_json)
        if is_ignored(self._object):
            return Result(Outcome.IGNORED, explanation=f"it is annotated {IGNORE_ANNOTATION}")
        if isinstance(route.source, Release):
            return await finalizers.release_former(self._cluster, self._object)
        if isinstance(route.source, CleanUp):
            return await finalizers.finalize(self._cluster, self._object, lambda: self._event, self._call)
        if exists and (routes := pipeline.bound.finalizers_of_kind(pipeline.own_ref)):
            # An object that the handler cannot read gets no finalizer, which would make it hard to delete.
            _ = self._event
            if refusal := await finalizers.protect(self._cluster, routes):
                return Result(Outcome.DONE, explanation=refusal)
        return await self._call()

    @functools.cached_property
    def _event(self) -> events.Event[Any]:
        """Raises Reject if the object does not fit the handler's model."""
        fitted = events.fitted(self._object, self._model) if self._model else self._object
        return events.with_object(
            self._pipeline.event, fitted, events.NOT_KEPT if self._route.watch else None
        )

    @property
    def _model(self) -> Any:
        bound = self._pipeline.bound
        return bound.models[bound.handlers[self._route]]

    async def _call(self) -> Result:
        pipeline, event, previous = self._pipeline, self._event, None
        if pipeline.bound.keeps_previous(self._route):
            previous = Previous(pipeline)
            event = events.with_object(
                event, event.object, events.fitted_or_none(await previous.load(), self._model)
            )
        pipeline.require_lease()
        returned = await pipeline.bound.handlers[self._route](event, Context(self._cluster, event))
        if returned is not None and not isinstance(returned, Again):
            raise Reject(f"a handler returns nothing or Again(after=...), not {type(returned).__name__}")
        # After an answer, the handler must see the same change again to ask for its write again.
        if previous and not pipeline.unapproved:
            # An object that is too large for an event is too large for the state.
            is_kept = self._sent.type == envelope.CHANGED and not self._sent.reference
            await previous.save(bytes(self._sent.data) if is_kept else b"")
        return Result(Outcome.AGAIN, after=max(returned.after, 0)) if returned else Result(Outcome.DONE)
