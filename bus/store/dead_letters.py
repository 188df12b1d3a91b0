"""Dead letters, under the key of their record."""

import asyncio
import contextlib
import functools
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from typing import NamedTuple

from bus.jetstream.stream import Message
from bus.model import keys, stored
from bus.model.errors import Conflict
from bus.model.keys import RecordKey
from bus.model.stored import DeadLetter
from bus.store import fitting, letter_summaries
from bus.store.base import SweptStream
from bus.store.letter_summaries import Summary
from bus.store.shares import Shares

_READ_AT_ONCE = 8

Confirm = Callable[[], Awaitable[bool]]
"""Whether a change is still wanted. It is asked after the letter is read and before the compare-and-set, so a
replica that then stands still cannot overwrite what its successor stored."""


class StoredLetter(NamedTuple):
    key: RecordKey
    sequence: int
    letter: DeadLetter


class Heading(NamedTuple):
    """What a message of the stream says without its body."""

    key: str
    sequence: int
    is_cleared: bool
    summary_header: str

    def summary(self) -> Summary | None:
        """None if an earlier release stored the letter."""
        return letter_summaries.from_header(self.summary_header)


def letter_id(key: RecordKey | str) -> str:
    return keys.digest(str(key).encode())


class LetterKeys(NamedTuple):
    keys: list[RecordKey]
    cleared: list[int]
    """The sequences of the empty messages that stand for cleared letters."""


class DeadLetters(SweptStream):
    @functools.cached_property
    def _shares(self) -> Shares:
        stream, advice = self._stream, "replay or purge its dead letters"
        return Shares(self, stream.name, lambda owner: stream.count(keys.joined(owner, keys.EVERY)), advice)

    async def put(self, key: RecordKey, letter: DeadLetter, confirm: Confirm) -> None:
        """Shortens it to fit. Raises Held if the key has no letter yet and the reactor has used its share."""
        summary = letter_summaries.as_header(letter_summaries.summary_of(letter))

        async def put(data: bytes) -> None:
            has_room = len(data) + len(summary) <= self._stream.connection.largest_body
            await self._replace(key, data, confirm, {letter_summaries.HEADER: summary} if has_room else None)

        await fitting.put_fitted(self._stream, fitting.versions_of_letter(letter), put)

    async def clear(self, key: RecordKey, confirm: Confirm) -> None:
        # Reactors may not delete messages, so an empty one takes its place until the bridge sweeps.
        await self._replace(key, b"", confirm)

    async def _replace(
        self, key: RecordKey, data: bytes, confirm: Confirm, headers: dict[str, str] | None = None
    ) -> None:
        while True:
            old = await self._stream.last(str(key))
            if not data and not (old and old.data):
                return
            if not old:
                await self._shares.admit(key.instance)
            with contextlib.suppress(Conflict):
                if await confirm():
                    await self._stream.put(
                        str(key), data, replaces=old.sequence if old else 0, headers=headers
                    )
                return

    async def get(self, key: RecordKey) -> DeadLetter | None:
        return (await self._stream.read(str(key), DeadLetter))[0]

    async def holds(self, sequence: int) -> bool:
        return await self._stream.at(sequence) is not None

    async def whole(self, wanted: Sequence[str]) -> AsyncIterator[StoredLetter]:
        """The letters that these keys have now, holding only a few at a time."""
        for start in range(0, len(wanted), _READ_AT_ONCE):
            for message in await asyncio.gather(
                *map(self._stream.last, wanted[start : start + _READ_AT_ONCE])
            ):
                if message and (letter := stored.decode(message.data, DeadLetter)):
                    yield StoredLetter(RecordKey.parse(message.key), message.sequence, letter)

    async def headings(self, start: int = 1) -> AsyncIterator[Heading]:
        async for message in self._stream.scan(start=start, headers_only=True, peek=False):
            header = (message.headers or {}).get(letter_summaries.HEADER, "")
            yield Heading(message.key, message.sequence, _is_cleared(message), header)

    async def census(self) -> LetterKeys:
        """Reads no letter's body."""
        census = LetterKeys([], [])
        async for message in self._stream.scan(headers_only=True):
            if _is_cleared(message):
                census.cleared.append(message.sequence)
            else:
                census.keys.append(RecordKey.parse(message.key))
        return census


def _is_cleared(message: Message) -> bool:
    """Of a message that was read without its body."""
    return message.is_revived or (message.headers or {}).get("Nats-Msg-Size") == "0"
