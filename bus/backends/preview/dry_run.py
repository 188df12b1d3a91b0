"""A dry run reads the cluster and outside services, and changes none of them (P8)."""

import contextlib
from typing import Any

import msgspec

from bus.backends.applied_fields import applied
from bus.backends.calls import wrong_arguments
from bus.backends.ownership import reclaimed
from bus.ctx.backend import Backend, Wrapper
from bus.model import effects
from bus.model.applied import manager_of
from bus.model.errors import AlreadyExists, Forbidden, Held, Refused
from bus.model.http import HttpResponse
from bus.model.objects import Object, Ref, decode_json, merged, patch_between

_TRIED = (effects.Create, effects.Patch, effects.Apply, effects.Scale, effects.Delete, effects.Evict)
_NEVER_STORED = "0"
"""The resourceVersion of what a dry run has made of an object."""


class Pretending(Wrapper):
    """Answers each write as if it had been made. State and wakes are passed on."""

    def __init__(self, inner: Backend, reactor: str) -> None:
        super().__init__(inner)
        self._manager = manager_of(reactor)

    @property
    def dry_run(self) -> bool:
        return True

    async def perform(self, effect: effects.Effect[Any]) -> Any:
        if not effect.writes or isinstance(effect, effects.SetState | effects.SendWake):
            return await self.inner.perform(effect)
        match effect:
            case effects.Patch(live, patch):
                return merged(live, patch)
            case effects.Create(obj):
                await self._require_absent(Ref.of(obj))
                return _as_if_stored(obj)
            case effects.Apply(wanted, existing):
                result = applied(
                    existing and reclaimed(existing, wanted, self._manager), wanted, self._manager
                )
                return result if existing else _as_if_stored(result)
            case effects.Http():
                return HttpResponse(200, {}, b"", effect.host)
            case effects.Call() if problem := wrong_arguments(effect):
                raise TypeError(problem)
            case effects.Emit():
                return True
        return None

    async def _require_absent(self, ref: Ref) -> None:
        """If the role lets us read it, the plan leaves out what an armed reactor would find existing."""
        with contextlib.suppress(Forbidden):
            if await self.inner.perform(effects.Get(ref)):
                raise AlreadyExists(f"{ref} already exists", status=409, reason="AlreadyExists")


class DryRun(Pretending):
    """Also has the API server try each write to an object, which gives its defaults, mutations and refusals.

    A refusal is noted and the handler goes on, since it may come from an earlier write that was not made.
    """

    async def perform(self, effect: effects.Effect[Any]) -> Any:
        pretended = await super().perform(effect)
        if not isinstance(effect, _TRIED):
            return pretended
        before = effect.before
        try:
            result = await self._try(effect, pretended)
        except (Forbidden, Refused, Held) as error:
            effect.doubts.append(error)
            result = pretended
        if not result or result == before:
            return result
        if before:
            return merged(result, {"metadata": {"resourceVersion": _NEVER_STORED}})
        # The server makes up a new uid each time, which would make each run's plan a new one.
        made_up, stable = (msgspec.json.encode(each["metadata"]["uid"]) for each in (result, pretended))
        return _as_if_stored(decode_json(msgspec.json.encode(result).replace(made_up, stable)))

    async def _try(self, write: effects.ClusterWrite[Any], pretended: Object | None) -> Any:
        before = write.before
        if not before or before["metadata"]["resourceVersion"] != _NEVER_STORED:
            return await self.inner.perform(effects.Try(write))
        # It follows another write of this run, which the server has not stored.
        stored = await self.inner.perform(effects.Get(write.subject))
        if not stored or stored["metadata"]["uid"] != write.identity:
            raise Forbidden(f"{write.subject} does not exist until an earlier write is made")
        if not isinstance(write, effects.Patch) or not pretended:
            return await self.inner.perform(effects.Try(msgspec.structs.replace(write, live=stored)))
        both = msgspec.structs.replace(write, live=stored, patch=patch_between(stored, pretended))
        result = await self.inner.perform(effects.Try(both))
        # Where the status is a subresource, one request changes either that or the rest.
        if isinstance(write, effects.PatchStatus):
            return before | {"status": result.get("status")}
        has_planned_status = "status" not in write.patch and before.get("status") != stored.get("status")
        return result | {"status": before.get("status")} if has_planned_status else result


def _as_if_stored(obj: Object) -> Object:
    return dict(
        merged(obj, {"metadata": {"uid": f"dry-run {Ref.of(obj)}", "resourceVersion": _NEVER_STORED}})
    )
