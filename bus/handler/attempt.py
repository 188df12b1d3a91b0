"""One run of one handler, from the bytes of an event to a result. It is the same for every world."""

import asyncio
import traceback
from typing import Any

from bus.handler import event as events
from bus.handler.context import Context
from bus.handler.guard import WriteGuard
from bus.model import envelope
from bus.model.envelope import Envelope, NewerFormat
from bus.model.errors import ApiError, HttpError, Postponed, Reject
from bus.model.keys import digest
from bus.model.objects import IGNORE_ANNOTATION, Ref, decode_json, is_ignored
from bus.model.outcomes import Again, Result, outcome_of
from bus.model.text import clip
from bus.telemetry import tracing

_LONGEST_ERROR = 4096
_LONGEST_TRACEBACK = 16384
# Clipped before masking too, because masking megabytes would stall every other handler.
_LONGEST_MASKED = 2**16
_SELF_EXPLANATORY = (ApiError, HttpError, NewerFormat, Reject)


class Attempt:
    def __init__(self, guard: WriteGuard, data: bytes) -> None:
        self.guard = guard
        self.sent: Envelope | None = None
        self.event: events.Event[Any] | None = None
        self._unreadable: Exception | None = None
        self._task: asyncio.Task[Any] | None = None
        self._interruption: Exception | None = None
        try:
            self.sent = envelope.decode(data)
        except NewerFormat as error:
            self._unreadable = error
        except ValueError as error:
            self._unreadable = Reject(str(error))

    def interrupt(self, cause: Exception) -> None:
        """Cancels the handler, whose result is then as if it had raised `cause`."""
        if self._task:
            self._interruption = self._interruption or cause
            self._task.cancel()

    def interrupt_as_overdue(self) -> None:
        deadline = self.guard.bound.core.deadline
        self.interrupt(TimeoutError(f"the handler passed its deadline of {deadline:g}s"))

    async def run(self, *, woken: bool, parent: str | None, link: str | None = None) -> Result:
        guard, event_id = self.guard, self.sent.id if self.sent else ""
        source = guard.route.watch.id if guard.route.watch else guard.route.emitted_type
        attributes = tracing.messaging("process", source, event_id)
        with tracing.span(f"process {source}", "consumer", attributes, parent=parent, link=link) as span:
            # Without tracing, log lines of one event still share an id.
            guard.trace_id = span.trace_id or (parent or "")[3:35] or digest(event_id.encode(), 32)
            result = await self._guarded(woken)
            if span.traceparent:
                span.set(
                    {
                        "messaging.consumer.group.name": guard.bound.name,
                        "kubereactor.handler": guard.route.handler,
                        "kubereactor.object": guard.subject,
                        "kubereactor.outcome": result.outcome,
                    }
                )
                if result.error:
                    span.fail(result.outcome, result.error)
        result.trace_id, result.traceparent = guard.trace_id, span.traceparent or ""
        result.writes, result.requests = guard.writes, guard.requests
        if guard.explanations:
            result.explanation = self._shown("; ".join(guard.explanations), _LONGEST_ERROR)
        return result

    async def _guarded(self, woken: bool) -> Result:
        self._task = task = asyncio.current_task()
        assert task
        try:
            return await self._call(woken)
        except asyncio.CancelledError as error:
            if task.cancelling() and not self._interruption:
                raise
            return self._failure(self._interruption or error, error)
        except (Exception, SystemExit) as error:
            return self._failure(error, error)
        finally:
            self._task = None
            # A task that the handler left running must not write without a lease.
            self.guard.valid_until = 0
            while self._interruption and task.uncancel():
                pass

    async def _call(self, woken: bool) -> Result:
        guard, route = self.guard, self.guard.route
        if not self.sent:
            raise self._unreadable or Reject("unreadable")
        if route.watch:
            event = self.event = events.of_object(self.sent, woken)
            ref = Ref.of(event.object)
            guard.subject = str(ref)
            if self.sent.reference and self.sent.type == envelope.CHANGED:
                live = await guard.backend.get(ref)
                if not live or live["metadata"].get("uid") != event.uid:
                    return Result("done", explanation="it is gone, and its deletion follows")
                event.object = decode_json(envelope.public_json(route.watch, live))
            if is_ignored(event.object):
                return Result("ignored", explanation=f"it is annotated {IGNORE_ANNOTATION}")
        else:
            guard.subject = f"{route.emitted_type} {clip(self.sent.id, 256)}"
            event = self.event = events.of_emitted(self.sent, route.emitted_type, woken)
            guard.scrub.saw(bytes(self.sent.data))
        handler = guard.bound.handlers[route]
        if model := guard.bound.models[handler]:
            events.fit(event, model)
        returned = await handler(event, Context(guard, event))
        if returned is None:
            return Result("done")
        if isinstance(returned, Again):
            return Result("again", after=max(returned.after, 0))
        raise Reject(f"a handler returns nothing or Again(after=...), not {type(returned).__name__}")

    def _failure(self, cause: BaseException, raised: BaseException) -> Result:
        # Under a TaskGroup, an outage is still an outage.
        while isinstance(cause, BaseExceptionGroup):
            cause = cause.exceptions[0]
        try:
            text = str(cause)
        except Exception:
            text = "(its text cannot be shown)"
        if not isinstance(cause, _SELF_EXPLANATORY) or not text:
            text = f"{type(cause).__name__}: {text}".removesuffix(": ")
        return Result(
            outcome_of(cause),
            after=(cause.retry_after or None) if isinstance(cause, Postponed) else None,
            error=self._shown(text, _LONGEST_ERROR),
            traceback=self._shown("".join(traceback.format_exception(raised)), _LONGEST_TRACEBACK),
        )

    def _shown(self, text: str, limit: int) -> str:
        return clip(self.guard.scrub(clip(text, _LONGEST_MASKED)), limit)
