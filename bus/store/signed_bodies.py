"""The webhook bodies that came with a signature, so that none becomes a second event.

They have a stream of their own, which only the gateway uses and so creates. A signature is valid until its
secret is rotated, which is far longer than the log keeps an event.
"""

import contextlib

import msgspec

from bus.jetstream.stream import Stream
from bus.model import keys
from bus.model.errors import Conflict, Unavailable
from bus.model.stored import SignedBody
from bus.store import tables
from bus.store.streams import Store, ensure

REMEMBERED = 1_000_000


class SignedBodies:
    def __init__(self, store: Store) -> None:
        self._stream = Stream(store.connection, store.settings.prefix, tables.SIGNED_BODIES.stream)
        self._log = store.streams["emit"]
        self._stream.missing = True

    async def ensure(self) -> None:
        """Creates the stream if it is missing, with as many replicas as the log has. Raises Unavailable."""
        replicas = (await self._log.info())["config"]["num_replicas"]
        limits = {"max_msgs_per_subject": 1, "max_msgs": REMEMBERED, "discard": "old"}
        await ensure(self._stream, limits | {"num_replicas": replicas})

    async def claim(self, hook: str, body: bytes, use: SignedBody) -> SignedBody:
        """Stores `use` unless the hook has had this body. Returns whichever came first."""
        if self._stream.missing:
            await self.ensure()
        key = keys.signed_body_key(hook, body)
        with contextlib.suppress(Conflict):
            await self._stream.put(key, msgspec.json.encode(use), replaces=0)
            return use
        first, _ = await self._stream.read(key, SignedBody)
        if not first:
            raise Unavailable(f"stream {self._stream.name} has no readable entry {key}")
        return first

    async def mark_stored(self, hook: str, body: bytes, use: SignedBody) -> None:
        stored = msgspec.structs.replace(use, is_stored=True)
        await self._stream.put(keys.signed_body_key(hook, body), msgspec.json.encode(stored))
