"""The one way out of a handler. Each effect is checked, then performed, and then recorded.

The checks, in order: is it declared, does it hold the mask, does the lease hold, is it part of a fight, and
for a destructive write, do the brakes allow it.
"""

import asyncio
import contextlib
import functools
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, TypeVar, cast

from msgspec.structs import replace

from bus.api.bound import BoundReactor
from bus.api.event import Event
from bus.ctx.backend import Backend, Brakes, DestructiveWrite
from bus.ctx.live_reads import LiveReads
from bus.model import shown, write_ids
from bus.model.declarations import Route
from bus.model.effects import Call, ClusterWrite, Effect, Emit, Exec, Get, List, Patch, Try
from bus.model.errors import (
    ApiError,
    ExecFailed,
    Forbidden,
    Reject,
    Unapproved,
    Unavailable,
    surely_failed,
)
from bus.model.fights import Fights
from bus.model.keys import NO_VALUE, emitted_key, object_key
from bus.model.masking import MASK, Scrubber
from bus.model.objects import Object, Ref, decode_json
from bus.model.stored import JournalEntry, PlannedWrite, Write
from bus.model.text import clip
from bus.telemetry.log import Logger

T = TypeVar("T")
NoteCommand = Callable[[float], Awaitable[None]]
"""Stores the time until which a command of this attempt may be running."""

_WARNINGS_KEPT, _LONGEST_WARNING, _LONGEST_REASON = 10, 512, 2048


class Pipeline:
    """Of one attempt."""

    def __init__(
        self,
        bound: BoundReactor,
        route: Route,
        event: Event[Any],
        backend: Backend,
        *,
        scrub: Scrubber,
        lease_holds: Callable[[], bool],
        subject: str,
        trace_id: str,
        brakes: Brakes | None,
        fights: Fights | None,
        note_command: NoteCommand | None = None,
    ) -> None:
        self.bound, self.route, self.event, self.backend, self.scrub = bound, route, event, backend, scrub
        self.subject, self.trace_id = subject, trace_id
        self._lease_holds, self._brakes, self._fights = lease_holds, brakes, fights
        self._note_command, self._commands_until = note_command, list[float]()
        self.claim_extenders: list[NoteCommand] = []
        """One for each `ctx.once` that is running, since its claim must also outlast a command."""
        self.began, self._began_at = backend.monotonic(), backend.now()
        self.reads = LiveReads(scrub)
        self.writes: list[Write] = []
        self.requests: list[Write] = []
        self.explanations: list[str] = []
        self.warnings: list[str] = []
        self.permitted: list[PlannedWrite] = []
        self.unapproved: dict[PlannedWrite, Unapproved] = {}
        self.is_id_unsure = False
        """A time in a waiting write was taken for the present, but may have been copied from an object."""

    @functools.cached_property
    def log(self) -> Logger:
        return Logger(self.scrub.data, reactor=self.bound.name, object=self.subject, trace_id=self.trace_id)

    @property
    def own_ref(self) -> Ref:
        event = self.event
        return Ref(event.api_version, event.kind, event.namespace, event.name)

    @property
    def record_tail(self) -> str:
        event = self.event
        if event.kind:
            return object_key(event.namespace, event.name, event.uid)
        return emitted_key(event.source, event.id) if self.route.source.in_log else NO_VALUE

    @property
    def is_in_a_fight(self) -> bool:
        return bool(self._fights and self._fights.slows_writes)

    @property
    def command_until(self) -> float:
        """Until when a command of this attempt may be running. It is 0 if all were seen to end."""
        return max(self._commands_until, default=0)

    def require_declared(self, effect: Effect[Any]) -> None:
        if needs := effect.needs:
            self.bound.require(needs[0].name, needs[1])

    def require_lease(self) -> None:
        if not self._lease_holds():
            raise Unavailable("this attempt no longer holds its lease")

    async def perform(self, effect: Effect[T], reason: str | None = None) -> T:
        """A write that has a `reason` is destructive."""
        self.require_declared(effect)
        if effect.verb.listed:
            return await self._perform_listed(effect, reason)
        if effect.writes:
            self.require_lease()
        result = await self.backend.perform(effect)
        if result and isinstance(effect, Get | List):
            for obj in result if isinstance(effect, List) else [result]:
                self.reads.add(obj)
        return cast(T, result)

    async def _perform_listed(self, effect: Effect[T], reason: str | None) -> T:
        write = self._describe(effect, reason)
        what = f"the {write.verb} of {write.kind} {write.name}"
        if effect.holds_mask():
            raise Reject(f"{what} holds a masked value: read it live, or take {MASK} out of the text")
        if write.reason is not None and not write.reason.strip():
            raise Reject(f"{what} needs a reason")
        self.require_lease()
        if isinstance(effect, ClusterWrite):
            return cast(T, await self._write_to_cluster(effect, write))
        async with self._holding_retries_back(effect), self._braked(effect, write):
            if not isinstance(effect, Emit):
                # Recorded first, since a request that fails or times out may still have had its effect.
                (self.writes if effect.writes else self.requests).append(write)
            result = await self.backend.perform(effect)
        if isinstance(effect, Emit) and result:
            self.writes.append(write)
        return cast(T, result)

    async def _write_to_cluster(self, effect: ClusterWrite[Any], write: Write) -> Object | None:
        before, change = effect.before, effect.change
        if self._fights and before and change:
            self._fights.require_no_fight(before, change, self.backend.now())
        try:
            async with self._braked(effect, write):
                result: Object | None = await self.backend.perform(effect)
        finally:
            warnings = self._log_warnings(effect, write)
        if result:
            self.reads.add_written(before, result)
        if result and isinstance(effect, Patch) and effect.shown_by:
            metadata = result["metadata"]
            public = self.reads.public_json(effect.shown_by, metadata["uid"], metadata["resourceVersion"])
            before = shown.as_it_was(effect.live, result, decode_json(public))
            effect = replace(effect, live=before)
        if self._fights and before and change:
            self._fights.note(before, change, result or change, self.backend.now())
        made = self._with_caveat(effect, replace(write, diff=effect.diff(result, self.scrub)))
        self.writes.append(replace(made, warnings=warnings) if warnings else made)
        return result

    def _describe(self, effect: Effect[Any], reason: str | None) -> Write:
        # A write to the cluster is shown as the server stored it. Only the brakes need it beforehand.
        is_shown_later = isinstance(effect, ClusterWrite) and reason is None
        diff = "" if is_shown_later else effect.planned_diff(self.scrub)
        reason = reason and clip(self.scrub(reason), _LONGEST_REASON)
        _, kind, namespace, name = effect.subject
        if isinstance(effect, Emit):
            # An id may be made of a webhook's payload, which is masked wherever it is shown.
            name = self.scrub(name)
        return Write(effect.verb.name, kind, namespace, name, effect.body, diff, reason)

    def _with_caveat(self, effect: ClusterWrite[Any], write: Write) -> Write:
        if not effect.doubts:
            return write
        # A refusal may quote a value that was sent and never stored.
        self.scrub.saw({"kind": write.kind, **(effect.body or {})})
        error = effect.doubts[-1]
        lead = "could not be asked" if isinstance(error, Forbidden | Unavailable) else "would refuse it"
        return replace(
            write, caveat=clip(f"the API server {lead}: {self.scrub(str(error))}", _LONGEST_REASON)
        )

    async def _as_it_would_be_made(self, effect: Effect[Any], planned: PlannedWrite) -> PlannedWrite:
        """For whoever is to approve a change: with the server's defaults and mutations. Its id stays."""
        if not (isinstance(effect, ClusterWrite) and effect.body):
            return planned
        write = planned.write
        try:
            write = replace(write, diff=effect.diff(await self.backend.perform(Try(effect)), self.scrub))
        except ApiError as error:
            effect.doubts.append(error)
        return replace(planned, write=self._with_caveat(effect, write))

    def _log_warnings(self, effect: ClusterWrite[Any], write: Write) -> tuple[str, ...]:
        """Returns them masked."""
        if not effect.warnings:
            return ()
        # A warning may quote a value that was sent and never stored.
        self.scrub.saw({"kind": write.kind, **(write.body or {})})
        shown = tuple(clip(self.scrub(text), _LONGEST_WARNING) for text in effect.warnings[:_WARNINGS_KEPT])
        what = f"{write.verb} {write.kind} {write.name}"
        for text in shown:
            self.log.warning("the API server warns", write=what, warning=text)
        return shown

    @contextlib.asynccontextmanager
    async def _braked(self, effect: Effect[Any], write: Write) -> AsyncIterator[None]:
        """Raises Held if a brake stops the write. It counts towards the cap unless it surely failed."""
        if write.reason is None:
            yield
            return
        whose = (self.bound.name, self.route.handler, self.record_tail)
        identity, now = effect.identity, self.backend.now()
        write_id, times = write_ids.id_of(write, identity, whose, began=self._began_at, now=now)
        old_denial_key = write_ids.old_denial_key_of(write, identity, whose)
        target = write_ids.target_of(identity)
        planned = PlannedWrite(write_id, replace(write, body=None), old_denial_key, target=target)
        asked = DestructiveWrite(
            planned, self.route.id, self.record_tail, effect.precondition, bool(self.permitted)
        )
        try:
            refund = await self._brakes.permit(self._intent(planned.write), asked) if self._brakes else None
        except Unapproved as error:
            self.unapproved[await self._as_it_would_be_made(effect, planned)] = error
            self.is_id_unsure |= any(map(self.reads.contain, times))
            raise
        self.permitted.append(planned)
        is_sent = False
        try:
            self.require_lease()
            is_sent = True
            yield
        except Exception as error:
            # Whatever the function of a call raises, it may have done its work before.
            if refund and (not is_sent or (surely_failed(error) and not isinstance(effect, Call))):
                await refund()
            raise

    @contextlib.asynccontextmanager
    async def _holding_retries_back(self, effect: Effect[Any]) -> AsyncIterator[None]:
        """Kubernetes cannot stop a command. Unless we see it end, a retry could start another beside it."""
        if not (self._note_command and isinstance(effect, Exec) and effect.writes):
            yield
            return
        self._commands_until.append(until := self.backend.now() + effect.timeout)
        may_be_running = False
        try:
            await self._note_command(self.command_until)
            for extend in self.claim_extenders.copy():
                await extend(until)
            self.require_lease()
            try:
                yield
            except (ExecFailed, asyncio.CancelledError):
                may_be_running = True
                raise
        finally:
            if not may_be_running:
                self._commands_until.remove(until)
                await self._note_command(self.command_until)

    def _intent(self, write: Write) -> JournalEntry:
        return JournalEntry(
            at=self.backend.now(),
            reactor=self.bound.name,
            dry_run=False,
            handler=self.route.handler,
            object=self.subject,
            outcome="intent",
            explanation=write.reason or "",
            writes=[write],
            trace_id=self.trace_id,
        )
