"""The steps that every write of an attempt shares: guard it, send it, and record what came of it."""

import contextlib
import functools
from collections.abc import AsyncIterator
from typing import Any

import msgspec

from bus.handler import changes
from bus.handler.event import Event
from bus.handler.guard import WriteGuard
from bus.handler.kube_events import notice
from bus.model import diff
from bus.model.errors import AlreadyExists, Conflict, Refused
from bus.model.keys import NO_VALUE, emitted_key, object_key
from bus.model.objects import Object, Ref, is_deleting, is_ignored, merged
from bus.model.stored import Write
from bus.model.text import clip
from bus.telemetry.log import Logger

_WARNINGS_KEPT, _LONGEST_WARNING = 10, 512


class Writer:
    def __init__(self, guard: WriteGuard, event: Event[Any]) -> None:
        self.guard, self.event = guard, event
        self.backend, self.bound = guard.backend, guard.bound

    @functools.cached_property
    def log(self) -> Logger:
        guard = self.guard
        return Logger(
            guard.scrub.data, reactor=self.bound.name, object=guard.subject, trace_id=guard.trace_id
        )

    @property
    def own_ref(self) -> Ref:
        event = self.event
        return Ref(event.api_version, event.kind, event.namespace, event.name)

    def own_identity(self) -> Object:
        event = self.event
        metadata = {"name": event.name, "namespace": event.namespace, "uid": event.uid}
        return {"apiVersion": event.api_version, "kind": event.kind, "metadata": metadata}

    def record_tail(self) -> str:
        event = self.event
        if event.kind:
            return object_key(event.namespace, event.name, event.uid)
        return NO_VALUE if self.guard.route.schedule else emitted_key(event.source, event.id)

    async def read(self, ref: Ref) -> Object | None:
        found = await self.backend.get(ref)
        return found and self.guard.remember(found)

    async def read_own(self) -> Object | None:
        found = await self.read(self.own_ref)
        return found if found and found["metadata"].get("uid") == self.event.uid else None

    async def original(self, live: Any) -> Object:
        """What was read, whatever the handler has done to its copy. Raises unless it may be written."""
        if ref := self.guard.unconfirmed(live):
            await self.read(ref)
            if self.guard.unconfirmed(live):
                raise Conflict(f"{ref} changed after it was applied", status=409, reason="Conflict")
        return self.guard.original(live)

    async def patch(self, verb: str, original: Object, patch: Object, reason: str | None) -> Object:
        if (patched := merged(original, patch)) == original:
            return original
        scrub = self.guard.scrub
        # Only the audit of a destructive write shows what was asked for.
        intended = "" if reason is None else diff.describe(original, patched, scrub)
        write = self.describe(verb, Ref.of(original), patch, intended, reason)
        self.guard.require_calm(original, patch)
        async with self.sending(write, original["metadata"].get("uid")) as warnings:
            result = await self.backend.patch(original, patch, warnings, status=verb == "status")
        self.guard.note_rewrite(original, result)
        self.guard.note_change(original, patch, result)
        self.guard.remember(result)
        self.note(write, changes.of_patch(original, result, scrub), warnings)
        return result

    async def remove(self, verb: str, original: Object, reason: str) -> None:
        """Deletes or evicts. An object that is gone or going is no error."""
        if is_deleting(original):
            return
        write = self.describe(verb, Ref.of(original), None, "", reason or "")
        try:
            async with self.sending(write, original["metadata"].get("uid")) as warnings:
                await (self.backend.evict if verb == "evict" else self.backend.delete)(original, warnings)
        except Conflict as error:
            if error.status == 404:
                return
            raise
        self.note(write, "", warnings)

    async def report(
        self, about: Object, reason: str, message: str, *, warning: bool, key: str | None
    ) -> None:
        message = self.guard.scrub(message)
        event = notice(
            about,
            reactor=self.bound.name,
            reason=reason,
            message=message,
            key=message if key is None else key,
            warning=warning,
            now=self.backend.now(),
        )
        self.bound.require("create", Ref.of(event))
        if is_ignored(about) or await self.backend.get(Ref.of(event)):
            return
        self.guard.require_lease()
        warnings: list[str] = []
        try:
            await self.backend.create(event, warnings)
        except Refused as error:
            namespace_is_going = error.status == 404 or "being terminated" in str(error)
            if isinstance(error, AlreadyExists) or namespace_is_going:
                return
            raise
        body = {field: event[field] for field in ("reason", "message", "type")}
        write = self.describe("report", Ref.of(about), body, "", None)
        self._log_warnings(write, warnings)
        self.note(write, f"+ {event['type']} {reason}: {event['message']}", warnings)

    def describe(self, verb: str, ref: Ref, body: Any, change: str, reason: str | None) -> Write:
        reason = reason and clip(self.guard.scrub(reason), 2048)
        return Write(verb, ref.kind, ref.namespace, ref.name, body, change, reason)

    @contextlib.asynccontextmanager
    async def sending(self, write: Write, target: Any) -> AsyncIterator[list[str]]:
        """Gives the list for the server's warnings. Afterwards they are masked and logged."""
        warnings: list[str] = []
        try:
            async with self.guard.authorized(write, target, self.record_tail):
                yield warnings
        finally:
            self._log_warnings(write, warnings)

    def _log_warnings(self, write: Write, warnings: list[str]) -> None:
        if warnings:
            # A warning may quote a value that was sent and never stored.
            self.guard.scrub.saw({"kind": write.kind, **(write.body or {})})
        warnings[:] = (clip(self.guard.scrub(text), _LONGEST_WARNING) for text in warnings[:_WARNINGS_KEPT])
        for text in warnings:
            self.log.warning(
                "the API server warns", write=f"{write.verb} {write.kind} {write.name}", warning=text
            )

    def note(self, write: Write, change: str, warnings: list[str]) -> None:
        made = msgspec.structs.replace(write, diff=change, warnings=tuple(warnings) or msgspec.UNSET)
        self.guard.writes.append(made)
