"""Dead letters, under the key of their record."""

import contextlib
import functools
from collections.abc import Awaitable, Callable
from typing import NamedTuple

import msgspec

from bus.model import keys, stored
from bus.model.errors import Conflict
from bus.model.keys import RecordKey
from bus.model.stored import DeadLetter
from bus.store.base import SweptTable
from bus.store.shares import Shares

Confirm = Callable[[], Awaitable[bool]]
"""Whether a change is still wanted. It is asked after the letter is read and before the compare-and-set, so a
replica that then stands still cannot overwrite what its successor stored."""


class StoredLetter(NamedTuple):
    key: RecordKey
    sequence: int
    letter: DeadLetter


class Census(NamedTuple):
    keys: list[RecordKey]
    cleared: list[int]
    """The sequences of the empty messages that stand for cleared letters."""


class DeadLetters(SweptTable):
    @functools.cached_property
    def _shares(self) -> Shares:
        stream, advice = self._stream, "replay or purge its dead letters"
        return Shares(self, stream.name, lambda owner: stream.count(keys.joined(owner, keys.EVERY)), advice)

    async def put(self, key: RecordKey, letter: DeadLetter, confirm: Confirm) -> None:
        """Raises Held if the key has no letter yet and the reactor has used its share."""
        await self._replace(key, msgspec.json.encode(letter), confirm)

    async def clear(self, key: RecordKey, confirm: Confirm) -> None:
        # Reactors may not delete messages, so an empty one takes its place until the bridge sweeps.
        await self._replace(key, b"", confirm)

    async def _replace(self, key: RecordKey, data: bytes, confirm: Confirm) -> None:
        while True:
            old = await self._stream.last(str(key))
            if not data and not (old and old.data):
                return
            if not old:
                await self._shares.admit(key.instance)
            with contextlib.suppress(Conflict):
                if await confirm():
                    await self._stream.put(str(key), data, replaces=old.sequence if old else 0)
                return

    async def get(self, key: RecordKey) -> DeadLetter | None:
        return (await self._stream.read(str(key), DeadLetter))[0]

    async def every(self) -> list[StoredLetter]:
        by_key = {message.key: message async for message in self._stream.scan()}
        return [
            StoredLetter(RecordKey.parse(key), message.sequence, letter)
            for key, message in by_key.items()
            if (letter := stored.decode(message.data, DeadLetter))
        ]

    async def census(self) -> Census:
        """Reads no letter's body."""
        census = Census([], [])
        async for message in self._stream.scan(headers_only=True):
            if message.is_revived or (message.headers or {}).get("Nats-Msg-Size") == "0":
                census.cleared.append(message.sequence)
            else:
                census.keys.append(RecordKey.parse(message.key))
        return census
