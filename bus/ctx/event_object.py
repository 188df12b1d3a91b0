"""Patches that are given `event.object` instead of an object that was read live (P7).

The server takes such a patch only if the object still has the event's version, so one request is enough. But
the event may hide parts of that version. A patch of such a part reads the object first, and one that may
have been built on a hidden part is refused.
"""

from collections.abc import Callable
from typing import Any

from msgspec.structs import replace

from bus.ctx.cluster import Cluster
from bus.model import shown
from bus.model.effects import Patch
from bus.model.errors import Conflict, LostRace, Reject
from bus.model.masking import MASK
from bus.model.objects import Object, decode_json, merged, value_at


class EventObject:
    """For one patch."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster, self._pipeline = cluster, cluster.pipeline
        assert self._pipeline.route.watch
        self._watch, self._event = self._pipeline.route.watch, self._pipeline.event
        # The handler may have changed its own copy.
        self._shown: Object = decode_json(cluster.event_json)

    async def patch_as_given(self, verb: type[Patch], patch: Object) -> Object:
        """For a patch that the handler has made, perhaps out of what the event showed."""
        lists = {}
        for path, new in shown.replaced_by(patch):
            if not self._event.deleted:
                self._require_nothing_unseen_is_lost(path, new)
            if isinstance(new, list):
                lists[path] = value_at(self._shown, path)

        def build(base: Object) -> Patch:
            # This attempt has written such a list since the event, if only to add its finalizer.
            is_outdated = any(value_at(base, path) != seen for path, seen in lists.items())
            if is_outdated and not self._pipeline.backend.dry_run:
                raise self._stale()
            return verb(base, patch)

        return await self.patch(build)

    async def patch(self, build: Callable[[Object], Patch]) -> Object:
        """`build` makes the patch for the object that it is given."""
        pipeline, event = self._pipeline, self._event
        pipeline.require_declared(effect := build(self._shown))
        if event.deleted:
            return self._shown
        try:
            base: Object | None
            if pipeline.reads.has_version_of(self._shown):
                base = pipeline.reads.latest(self._shown)
            elif self._needs_no_read(effect):
                return await self._send(effect)
            elif not (base := await self._read()):
                return self._shown
            return await self._cluster.patch(build(pipeline.reads.original(base)))
        except Conflict as error:
            raise LostRace(str(error)) from error

    async def _send(self, effect: Patch) -> Object:
        if merged(self._shown, effect.patch) != self._shown:
            return await self._pipeline.perform(replace(effect, shown_by=self._watch))
        self._pipeline.reads.add_from_the_bus(self._shown)
        return self._shown

    async def _read(self) -> Object | None:
        """An object that has left the selector gets no newer event, so any version of it will do."""
        live = await self._cluster.read_own()
        if not (self._event.left or self._pipeline.reads.has_version_of(self._shown)):
            raise self._stale()
        return live

    def _needs_no_read(self, effect: Patch) -> bool:
        pipeline = self._pipeline
        # A dry run's write meets no version check, and the report of a fight needs `managedFields`.
        if pipeline.backend.dry_run or pipeline.is_in_a_fight:
            return False
        if any(self._hides(path) for path, _ in shown.replaced_by(effect.patch)):
            return False
        return merged(self._shown, effect.patch) != self._shown or self._can_skip_unchanged()

    def _can_skip_unchanged(self) -> bool:
        """Only if any newer version runs the handler again, and the event can stand for the result."""
        route, watch = self._pipeline.route, self._watch
        is_whole = watch.only is None and not watch.metadata_only
        is_masked = MASK.encode() in self._cluster.event_json
        return is_whole and not (is_masked or route.changes or route.schedule)

    def _hides(self, path: shown.Path) -> bool:
        # For an object that has left a selector, the API server pairs its old fields with the new version.
        return self._event.left or shown.is_left_out(self._watch, path) or shown.is_masked(self._shown, path)

    def _require_nothing_unseen_is_lost(self, path: shown.Path, new: Any) -> None:
        """A list or a text is replaced whole, with whatever the event did not show of it."""
        old = value_at(self._shown, path)
        is_partly_masked = isinstance(new, str) and isinstance(old, str) and MASK in old and old != MASK
        if is_partly_masked or (isinstance(new, list) and self._hides(path)):
            if self._event.left:
                why = "may be outdated, since the object has left the selector"
            else:
                why = "is left out" if shown.is_left_out(self._watch, path) else "is masked in part"
            raise Reject(
                f"the patch replaces all of {'.'.join(path)}, which in event.object {why}: "
                "build it from `await ctx.live()`, and write to that"
            )

    def _stale(self) -> LostRace:
        return LostRace(f"{self._pipeline.subject} has changed since this event")
