"""`event.previous`: the object as a handler last finished with it, kept beside the reactor's state."""

import msgspec

from bus.ctx.pipeline import Pipeline
from bus.model.effects import GetState, SetState
from bus.model.keys import previous_key
from bus.model.objects import Object
from bus.model.stored import REMOVED, StateValue


class Previous:
    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self._key = previous_key(pipeline.route.id, pipeline.record_tail)
        self._revision, self._encoded = 0, b""

    async def load(self) -> Object | None:
        held, self._revision = await self._pipeline.perform(GetState(self._key))
        if not held or held.expired(self._pipeline.backend.now()):
            return None
        self._encoded = msgspec.json.encode(held.value)
        return dict(held.value)

    async def save(self, encoded: bytes) -> None:
        """Empty removes it. By compare-and-set, so that a late attempt cannot undo its successor's."""
        if encoded != self._encoded:
            value = StateValue(value=msgspec.Raw(encoded), expires=None) if encoded else REMOVED
            await self._pipeline.perform(SetState(self._key, value, self._revision))
