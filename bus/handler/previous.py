"""`event.previous`: the object as a handler last finished with it, kept beside the reactor's state."""

from bus.handler.writer import Writer
from bus.model.keys import previous_key
from bus.model.objects import Object, copied, decode_json
from bus.model.stored import REMOVED, StateValue

_LARGEST = 512 * 1024


class Previous:
    def __init__(self, writer: Writer, current: bytes) -> None:
        self._writer, self._current = writer, current
        self._key = previous_key(writer.guard.route.id, writer.record_tail())
        self._revision = 0
        self._held: StateValue | None = None

    async def load(self) -> Object | None:
        backend = self._writer.backend
        held, self._revision = await backend.load(self._key)
        self._held = held if held and not held.expired(backend.now()) else None
        return copied(self._held.value) if self._held else None

    async def save(self) -> None:
        """By compare-and-set, so that an attempt which has lost its lease cannot put an older one back."""
        event, backend = self._writer.event, self._writer.backend
        is_kept = not event.deleted and not event.left and len(self._current) <= _LARGEST
        value = StateValue(value=decode_json(self._current), expires=None) if is_kept else None
        if value != self._held:
            self._writer.guard.require_lease()
            await backend.save(self._key, value or REMOVED, self._revision)
