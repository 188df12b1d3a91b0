"""Tells a stream's real messages from those that NATS brought back after a crash.

NATS 2.15 does not note on disk that a message was replaced. After `kill -9` it rebuilds a stream from its
files and keeps the newest message of each subject, so once that one is deleted, one that it had replaced
returns. That one can stay in its file for ever, so no delay makes a deletion safe, and an empty message in
the place of each deleted one would grow without bound.

So before anything is deleted, the sequences that the stream still holds are listed in another stream. A
message that is older than that list and not on it had been replaced, and every reader takes it as absent.
"""

import array
import asyncio
import bisect
import contextlib
import itertools
import math

import msgspec

from bus.jetstream.stream import Message, Stream
from bus.model import keys, stored
from bus.model.errors import Conflict, Unavailable
from bus.model.stored import SequencePage

_TRUSTED_FOR = 0.5
"""A reader relies on its copy of the list for this long, so a deletion waits as long after a new list."""
_REUSED_FOR = 60
_LONGEST_PAGE = 20_000
_BYTES_PER_ENTRY = 16


class LiveSequences:
    def __init__(self, stream: Stream, home: Stream, key: str) -> None:
        self._stream, self._home, self._key = stream, home, key
        self._pages: dict[str, tuple[SequencePage, array.array[int]]] = {}
        self._revisions: dict[str, int] = {}
        self._generation = 0
        self._asked_at = self._listed_at = -math.inf
        self._listed_up_to = 0
        self._reading, self._listing = asyncio.Lock(), asyncio.Lock()

    def excludes(self, message: Message) -> bool:
        sequence = message.sequence
        for page, alive in self._pages.values():
            # The time matters if the stream has lost its end or was recreated, and uses sequences again.
            if page.after < sequence <= page.up_to and message.stored_at <= page.stored_by:
                index = bisect.bisect_left(alive, sequence)
                if index == len(alive) or alive[index] != sequence:
                    return True
        return False

    async def refresh(self) -> None:
        """Afterwards `excludes` is right about every message that the stream had when this was called."""
        await self._read_unless_asked_since(_now() - _TRUSTED_FOR)

    async def _read_unless_asked_since(self, moment: float) -> None:
        async with self._reading:
            generation, asked_at = self._stream.connection.generation, _now()
            is_same_store = generation == self._generation
            if is_same_store and self._asked_at > moment:
                return
            pages, revisions = (dict(self._pages), dict(self._revisions)) if is_same_store else ({}, {})
            start = max(revisions.values(), default=0) + 1
            async for message in self._home.walk(keys.joined(self._key, "*"), start=start):
                revisions[message.key] = message.sequence
                if page := stored.decode(message.data, SequencePage):
                    alive = array.array("Q", itertools.accumulate(page.steps))
                    pages[message.key] = (msgspec.structs.replace(page, steps=[]), alive)
            if not is_same_store:
                self._listed_up_to = 0
            self._pages, self._revisions = pages, revisions
            self._generation, self._asked_at = generation, asked_at

    def covers(self, sequence: int) -> bool:
        is_recent = _now() - self._listed_at < _REUSED_FOR
        is_same_store = self._generation == self._stream.connection.generation
        return is_recent and is_same_store and sequence <= self._listed_up_to

    async def cover(self, sequence: int) -> None:
        """Makes it safe to delete messages up to this one. Unless it `covers` it, it reads every header."""
        async with self._listing:
            while not self.covers(sequence):
                with contextlib.suppress(Conflict):
                    await self._list()
                    return
                # Another process has listed meanwhile, or the stream of the lists was recreated.
                self._generation = 0

    async def _list(self) -> None:
        await self._read_unless_asked_since(math.inf)
        revisions, up_to = self._revisions, (await self._stream.state())["last_seq"]
        stored_by = max((page.stored_by for page, _ in self._pages.values()), default=0.0)
        alive, revived = array.array("Q"), array.array("Q")
        async for message in self._stream.scan(headers_only=True, nested=True):
            # What a later message replaced may have been read already, so later ones are not covered.
            if message.sequence <= up_to:
                stored_by = max(stored_by, message.stored_at)
                (revived if message.is_revived else alive).append(message.sequence)
        state = await self._stream.state()
        if len(alive) + len(revived) + state["last_seq"] - up_to < state["messages"]:
            raise Unavailable(f"a read of stream {self._stream.name} missed messages")
        size = min(_LONGEST_PAGE, self._home.connection.largest_body // _BYTES_PER_ENTRY)
        # A page only ever moves to later sequences, so writing in order leaves no gap even after a crash.
        for number, first in enumerate(range(0, len(alive) or 1, size)):
            listed, key = alive[first : first + size], keys.joined(self._key, str(number))
            page = SequencePage(
                after=alive[first - 1] if first else 0,
                up_to=listed[-1] if first + size < len(alive) else up_to,
                stored_by=stored_by,
                steps=[later - earlier for earlier, later in itertools.pairwise([0, *listed])],
            )
            await self._home.put(key, msgspec.json.encode(page), replaces=revisions.get(key, 0))
        await asyncio.sleep(_TRUSTED_FOR)
        self._listed_up_to, self._listed_at = up_to, _now()
        for sequence in revived:
            await self._stream.delete(sequence)


def _now() -> float:
    return asyncio.get_running_loop().time()
