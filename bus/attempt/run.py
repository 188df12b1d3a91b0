"""One run of one handler, from the bytes of an event to a result. It is the same for every backend."""

import asyncio
import traceback
from collections.abc import Callable
from typing import Any

import msgspec

from bus.api import event as events
from bus.api.bound import BoundReactor
from bus.attempt.handling import Handling
from bus.ctx.backend import Backend, Brakes
from bus.ctx.cluster import Cluster
from bus.ctx.pipeline import NoteCommand, Pipeline
from bus.model import envelope, relevance
from bus.model.declarations import Route
from bus.model.envelope import Envelope, NewerFormat
from bus.model.errors import (
    ApiError,
    HttpError,
    LostRace,
    Reject,
    Unapproved,
    Unavailable,
    can_pass,
    pause_asked_by,
)
from bus.model.fights import Fights
from bus.model.keys import digest
from bus.model.masking import Scrubber
from bus.model.objects import Ref, decode_json
from bus.model.outcomes import SUCCESSES, UNAPPROVED, Outcome, Result, outcome_of
from bus.model.sources import CleanUp
from bus.model.text import clip
from bus.process import queueing, threads
from bus.telemetry import tracing
from bus.telemetry.log import log

_LONGEST_ERROR = 4096
_LONGEST_TRACEBACK = 16384
_RECHECK, _RECHECK_IF_UNSURE = 86400.0, 2.0
"""For work that waits for a person. Their answer ends the sleep."""
_SELF_EXPLANATORY = (ApiError, HttpError, NewerFormat, Reject)
_UNREADABLE = events.Event[Any](object=None, id="", type="", source="")


class Attempt:
    """Whatever the handler or its event does, `run` returns a result, unless its own task is cancelled."""

    def __init__(
        self,
        bound: BoundReactor,
        backend: Backend,
        route: Route,
        data: bytes,
        lease_holds: Callable[[], bool] = lambda: True,
        *,
        brakes: Brakes | None = None,
        fights: Fights | None = None,
        note_command: NoteCommand | None = None,
    ) -> None:
        self._brakes, self.fights, self._note_command = brakes, fights, note_command
        self._bound, self._backend, self._route = bound, backend, route
        self._lease_holds = lease_holds
        self.deadline = route.deadline or bound.core.deadline
        self.scrub = Scrubber(bound.secrets)
        self.sent: Envelope | None = None
        self.event: events.Event[Any] | None = None
        self.subject = ""
        """The object or emitted event, for people."""
        self._version = ""
        self._unreadable: Exception | None = None
        self._task: asyncio.Task[Any] | None = None
        self._interruption: Exception | None = None
        self._queue_time = queueing.QueueTime()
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

    def stop_without_lease(self) -> bool:
        """Returns whether it did. It does so only once, so that the handler can clean up."""
        if not self._task or self._interruption or self._lease_holds():
            return False
        self.interrupt_as_unleased()
        return True

    def interrupt_as_unleased(self) -> None:
        self.interrupt(Unavailable("the lease could not be renewed"))

    def interrupt_as_overdue(self) -> None:
        self.interrupt(TimeoutError(f"the handler passed its deadline of {self.deadline:g}s"))

    def time_in_queues(self) -> float:
        return self._queue_time.total(asyncio.get_running_loop().time())

    async def run(self, *, woken: bool, parent: str | None, link: str | None = None) -> Result:
        route, event_id = self._route, self.sent.id if self.sent else ""
        source = route.watch.id if route.watch else route.source.address or route.source.kind
        attributes = tracing.messaging("process", source, event_id)
        name = f"process {self._bound.name}.{route.handler}"
        with tracing.span(name, "consumer", attributes, parent=parent, link=link) as span:
            self._read_event(woken)
            pipeline = self._pipeline(
                # A task that the handler leaves running must not write after the attempt.
                lambda: self._task is not None and self._lease_holds(),
                # Without tracing, log lines of one event still share an id.
                span.trace_id or (parent or "")[3:35] or digest(event_id.encode(), 32),
            )
            result = await self._result_of_handler(pipeline)
            stopped_to_wait, result = result.outcome == Outcome.APPROVAL, _with_unapproved(result, pipeline)
            if span.traceparent:
                span.set(
                    {
                        "messaging.consumer.group.name": self._bound.name,
                        "kubereactor.handler": route.handler,
                        "kubereactor.object": self.subject,
                        "kubereactor.outcome": result.outcome.value,
                    }
                )
                if result.error:
                    span.fail(result.outcome.value, result.error)
        result.trace_id, result.traceparent = pipeline.trace_id, span.traceparent or ""
        result.writes, result.requests = pipeline.writes, pipeline.requests
        if pipeline.writes and self.event:
            result.own_versions = pipeline.reads.versions_made_from(self.event.uid, self._version)
        self._compare_versions_seen(result, pipeline)
        result.permitted, result.unapproved = pipeline.permitted, list(pipeline.unapproved)
        if stopped_to_wait and result.unapproved:
            result.unapproved[-1] = msgspec.structs.replace(result.unapproved[-1], ends_run=True)
        if pipeline.explanations:
            told = [result.explanation] * (result.outcome in UNAPPROVED) + pipeline.explanations
            result.explanation = self.scrub.clipped("; ".join(told), _LONGEST_ERROR)
        return result

    def _pipeline(self, lease_holds: Callable[[], bool], trace_id: str) -> Pipeline:
        return Pipeline(
            self._bound,
            self._route,
            self.event or _UNREADABLE,
            self._backend,
            scrub=self.scrub,
            lease_holds=lease_holds,
            subject=self.subject,
            trace_id=trace_id,
            brakes=self._brakes,
            fights=self.fights,
            note_command=self._note_command,
        )

    def _compare_versions_seen(self, result: Result, pipeline: Pipeline) -> None:
        """With the event, in the fields whose changes the handler wants."""
        route, watch = self._route, self._route.watch
        if not (route.changes and watch and self.event and self.sent):
            return
        reads, uid = pipeline.reads, self.event.uid
        try:
            versions = reads.versions_seen(uid, other_than=self._version)
            seen = {version: reads.public_json(watch, uid, version) for version in versions}
            if not seen:
                return
            others = {relevance.fingerprint(route, decode_json(each)) for each in seen.values()}
            result.saw_other_fields = others != {relevance.fingerprint(route, self.sent.payload())}
        except RecursionError:
            result.saw_other_fields = True
        is_written = result.own_versions and not (result.saw_other_fields or self._backend.dry_run)
        if is_written and (written := seen.get(result.own_versions[-1])):
            result.echo = envelope.id_of_object_event(envelope.CHANGED, written)

    def _read_event(self, woken: bool) -> None:
        if not self.sent:
            return
        route = self._route
        try:
            if route.watch:
                self.event = events.of_object(self.sent, woken)
                self.subject = str(Ref.of(self.event.object))
                self._version = str(self.event.object["metadata"].get("resourceVersion"))
                self.scrub.saw_on_the_bus(bytes(self.sent.data))
            else:
                self.subject = f"{route.source.address or route.source.kind} {clip(self.sent.id, 256)}"
                self.event = events.of_emitted(self.sent, route.emitted_type, woken)
                self.scrub.saw_in_payload(bytes(self.sent.data))
            if route.schedule and self.sent.kubereactortick:
                self.event = events.at_tick(self.event, self.sent.kubereactortick, route.schedule.zone)
        except Exception as error:
            self._unreadable = error

    async def _result_of_handler(self, pipeline: Pipeline) -> Result:
        self._task = task = asyncio.current_task()
        assert task
        own_threads = threads.Threads()
        account, started = queueing.current.set(self._queue_time), threads.current.set(own_threads)
        try:
            if self._unreadable or not self.event or not self.sent:
                raise self._unreadable or Reject("unreadable")
            result = await Handling(Cluster(pipeline), self.sent).run()
        except asyncio.CancelledError as error:
            if task.cancelling() and not self._interruption:
                raise
            result = self._failure(self._interruption or error, error)
        except (Exception, SystemExit) as error:
            result = self._failure(error, error)
        finally:
            self._task = None
            queueing.current.reset(account)
            threads.current.reset(started)
            while self._interruption and task.uncancel():
                pass
        # A thread that the handler itself left to the executor may be meant to go on.
        if running := own_threads.running(also_in_executor=bool(self._interruption)):
            log.warning(
                "an attempt keeps its lease until its thread ends", object=self.subject, cause=result.error
            )
            await threads.wait_for(running)
        return result

    async def report_failure(self, result: Result) -> None:
        """For a result that has become a dead letter: tells the object's author, if the reactor is to."""
        if not self.event:
            self._read_event(woken=False)
        event = self.event
        if not self._bound.reports_failures or not event or not event.kind or event.deleted:
            return
        cluster = Cluster(pipeline := self._pipeline(self._lease_holds, result.trace_id))
        message = f"{self._bound.name} could not handle this: {result.error}"
        try:
            await cluster.report(cluster.own_identity(), "HandlingFailed", message, warning=True, key=None)
        except ApiError as error:
            # The dead letter is the record, and must not wait for this.
            pipeline.log.warning("cannot report the failure on its object", cause=str(error))
        result.writes += pipeline.writes

    def _failure(self, cause: BaseException, raised: BaseException) -> Result:
        # Under a TaskGroup, an outage is still an outage.
        while isinstance(cause, BaseExceptionGroup):
            cause = cause.exceptions[0]
        if isinstance(cause, Unapproved):
            return Result(Outcome.APPROVAL)
        try:
            text = str(cause)
        except Exception:
            text = "(its text cannot be shown)"
        if not isinstance(cause, _SELF_EXPLANATORY) or not text:
            text = f"{type(cause).__name__}: {text}".removesuffix(": ")
        result = Result(
            outcome_of(cause),
            after=pause_asked_by(cause) or None,
            lost_race=isinstance(cause, LostRace),
            can_pass=self._is_tried_for_ever(cause),
            error=self.scrub.clipped(text, _LONGEST_ERROR),
            traceback=self.scrub.clipped("".join(traceback.format_exception(raised)), _LONGEST_TRACEBACK),
        )
        _drop_frames(raised)
        return result

    def _is_tried_for_ever(self, cause: BaseException) -> bool:
        if isinstance(self._route.source, CleanUp):
            # Nothing else would ever let the deletion end.
            return not isinstance(cause, Reject)
        # A handler that hangs holds a slot for its whole deadline.
        return can_pass(cause) and cause is not self._interruption


def _drop_frames(error: BaseException | None) -> None:
    """A frame that holds its error is a cycle, which keeps the run's objects until the collector comes."""
    while error is not None and error.__traceback__:
        error.__traceback__, error = None, error.__cause__ or error.__context__


def _with_unapproved(result: Result, pipeline: Pipeline) -> Result:
    """Work is not over while a write waits for a person, even if the handler went on without it."""
    if not pipeline.unapproved or result.outcome not in (*SUCCESSES, Outcome.APPROVAL):
        return result
    errors = list(pipeline.unapproved.values())
    waiting = [error for error in errors if error.reason != "Denied"]
    more = f" (and {len(errors) - 1} more)" if len(errors) > 1 else ""
    timer = max(result.after or 0, 0.001) if result.outcome == Outcome.AGAIN else _RECHECK
    return Result(
        Outcome.APPROVAL if waiting else Outcome.DENIED,
        after=min(timer, _RECHECK_IF_UNSURE if pipeline.is_id_unsure else _RECHECK),
        explanation=f"{(waiting or errors)[0]}{more}",
    )
