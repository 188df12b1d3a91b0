"""The reads and writes of objects that `ctx`, children and finalizers have in common."""

from typing import Any

from bus.ctx.kube_events import notice
from bus.ctx.pipeline import Pipeline
from bus.model.effects import Delete, Evict, Get, Patch, Report
from bus.model.errors import AlreadyExists, Conflict, NamespaceTerminating, Refused
from bus.model.objects import Object, Ref, copied, is_deleting, is_ignored, merged

_STILL_LIVE = 0.5


class Cluster:
    """As one attempt sees it."""

    def __init__(self, pipeline: Pipeline) -> None:
        self.pipeline = pipeline
        self.event_json = b""
        """What `event.object` was made of, if it is a watch's object."""
        self._kept: tuple[Object, float, int] | None = None

    def own_identity(self) -> Object:
        event = self.pipeline.event
        metadata = {"name": event.name, "namespace": event.namespace, "uid": event.uid}
        return {"apiVersion": event.api_version, "kind": event.kind, "metadata": metadata}

    async def read_own(self) -> Object | None:
        """The event's object, unless its name has a new uid."""
        found = await self.pipeline.perform(Get(self.pipeline.own_ref))
        return found if found and found["metadata"].get("uid") == self.pipeline.event.uid else None

    def keep_for_handler(self, live: Object) -> None:
        """Saves a request: what was read to check its finalizers can be the handler's first `ctx.live()`."""
        self._kept = (live, self.pipeline.backend.monotonic(), len(self.pipeline.writes))

    def take_kept(self) -> Object | None:
        """Once, and only if it was read just now and nothing was written since."""
        kept, self._kept = self._kept, None
        if not kept:
            return None
        live, read_at, writes = kept
        is_fresh = self.pipeline.backend.monotonic() - read_at < _STILL_LIVE
        return copied(live) if is_fresh and len(self.pipeline.writes) == writes else None

    async def original(self, live: Any) -> Object:
        """What was read, whatever the handler has done to its copy. Raises unless it may be written."""
        reads = self.pipeline.reads
        if ref := reads.still_to_read(live):
            await self.pipeline.perform(Get(ref))
            if reads.still_to_read(live):
                raise Conflict(f"{ref} changed after it was applied", status=409, reason="Conflict")
        return reads.original(live)

    async def patch(self, effect: Patch, reason: str | None = None) -> Object:
        """One that changes nothing is not sent."""
        if merged(effect.live, effect.patch) != effect.live:
            return await self.pipeline.perform(effect, reason)
        self.pipeline.require_declared(effect)
        return effect.live

    async def remove(self, effect: Delete | Evict, reason: str) -> None:
        """An object that is gone or going is no error."""
        if is_deleting(effect.live):
            self.pipeline.require_declared(effect)
            return
        try:
            await self.pipeline.perform(effect, reason or "")
        except Conflict as error:
            if error.status != 404:
                raise

    async def report(
        self, about: Object, reason: str, message: str, *, warning: bool, key: str | None
    ) -> None:
        pipeline = self.pipeline
        message = pipeline.scrub(message)
        event = notice(
            about,
            reactor=pipeline.bound.name,
            reason=reason,
            message=message,
            key=message if key is None else key,
            warning=warning,
            now=pipeline.backend.now(),
        )
        pipeline.require_declared(effect := Report(event, Ref.of(about)))
        if is_ignored(about) or await pipeline.perform(Get(Ref.of(event))) is not None:
            return
        try:
            await pipeline.perform(effect)
        except Refused as error:
            # A 404 means that the namespace has gone.
            if not (isinstance(error, AlreadyExists | NamespaceTerminating) or error.status == 404):
                raise
