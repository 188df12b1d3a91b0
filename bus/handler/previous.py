"""`event.previous`: the object as a handler last finished with it, kept beside the reactor's state."""

import msgspec

from bus.handler.writer import Writer
from bus.model.keys import previous_key
from bus.model.objects import Object
from bus.model.stored import REMOVED, StateValue


class Previous:
    def __init__(self, writer: Writer) -> None:
        self._writer = writer
        self._key = previous_key(writer.guard.route.id, writer.record_tail())
        self._revision, self._encoded = 0, b""

    async def load(self) -> Object | None:
        backend = self._writer.backend
        held, self._revision = await backend.load(self._key)
        if not held or held.expired(backend.now()):
            return None
        self._encoded = msgspec.json.encode(held.value)
        return dict(held.value)

    async def save(self, encoded: bytes) -> None:
        """Empty removes it. By compare-and-set, so that a late attempt cannot undo its successor's."""
        if encoded != self._encoded:
            self._writer.guard.require_lease()
            value = StateValue(value=msgspec.Raw(encoded), expires=None) if encoded else REMOVED
            await self._writer.backend.save(self._key, value, self._revision)
