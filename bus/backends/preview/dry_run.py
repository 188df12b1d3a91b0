"""A dry run reads the cluster and outside services, and changes none of them (P8)."""

import contextlib
from typing import Any

from bus.backends.applied_fields import applied
from bus.backends.calls import wrong_arguments
from bus.backends.ownership import reclaimed
from bus.ctx.backend import Backend, Wrapper
from bus.model import effects
from bus.model.applied import manager_of
from bus.model.errors import AlreadyExists, Forbidden
from bus.model.http import HttpResponse
from bus.model.objects import Object, Ref, merged


class DryRun(Wrapper):
    """Answers each write as if it had been made. Its state and wakes are real, under the dry run's name."""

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


def _as_if_stored(obj: Object) -> Object:
    return dict(merged(obj, {"metadata": {"uid": f"dry-run {Ref.of(obj)}", "resourceVersion": "0"}}))
