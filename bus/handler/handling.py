"""What happens around the call of a handler: whether it runs at all, with which event, and what is kept."""

import dataclasses
import functools
from typing import Any

import msgspec

from bus.handler import event as events
from bus.handler import finalizers, relays
from bus.handler.context import Context
from bus.handler.previous import Previous
from bus.handler.writer import Writer
from bus.model import envelope
from bus.model.envelope import Envelope
from bus.model.errors import Reject
from bus.model.objects import IGNORE_ANNOTATION, decode_json, is_ignored
from bus.model.outcomes import Again, Outcome, Result


class Handling:
    """It raises what the handler raises."""

    def __init__(self, writer: Writer, sent: Envelope) -> None:
        self._writer, self._sent, self._route = writer, sent, writer.guard.route
        self._object, self._encoded = writer.event.object, sent.data

    async def run(self) -> Result:
        writer, route = self._writer, self._route
        if not route.watch:
            return await self._call()
        exists = self._sent.type == envelope.CHANGED
        if self._sent.reference and exists:
            live = await writer.backend.get(writer.own_ref)
            if not live or live["metadata"].get("uid") != writer.event.uid:
                return Result(Outcome.DONE, explanation=finalizers.GONE)
            self._encoded = msgspec.Raw(envelope.public_json(route.watch, live))
            self._object = decode_json(bytes(self._encoded))
        if route.is_relay:
            # The annotation keeps us from writing to an object. Those who depend on it must still hear of it.
            return await relays.pass_on(writer, self._object)
        if is_ignored(self._object):
            return Result(Outcome.IGNORED, explanation=f"it is annotated {IGNORE_ANNOTATION}")
        if route.finalizer:
            return await finalizers.finalize(writer, self._object, lambda: self._event, self._call)
        if exists and (routes := writer.bound.finalizers_of_kind(writer.own_ref)):
            # An object that the handler cannot read gets no finalizer, which would make it hard to delete.
            _ = self._event
            if refusal := await finalizers.protect(writer, [each.finalizer for each in routes]):
                return Result(Outcome.DONE, explanation=refusal)
        return await self._call()

    @functools.cached_property
    def _event(self) -> events.Event[Any]:
        """Raises Reject if the object does not fit the handler's model."""
        event = self._writer.event
        if self._model or self._object is not event.object:
            fitted = events.fitted(self._object, self._model) if self._model else self._object
            return dataclasses.replace(event, object=fitted)
        return event

    @property
    def _model(self) -> Any:
        bound = self._writer.bound
        return bound.models[bound.handlers[self._route]]

    async def _call(self) -> Result:
        writer, event, previous = self._writer, self._event, None
        if writer.bound.keeps_previous(self._route):
            previous = Previous(writer, bytes(self._encoded))
            event = events.with_previous(event, await previous.load(), self._model)
        writer.guard.require_lease()
        returned = await writer.bound.handlers[self._route](event, Context(writer, event))
        if returned is not None and not isinstance(returned, Again):
            raise Reject(f"a handler returns nothing or Again(after=...), not {type(returned).__name__}")
        if previous:
            await previous.save()
        return Result(Outcome.AGAIN, after=max(returned.after, 0)) if returned else Result(Outcome.DONE)
