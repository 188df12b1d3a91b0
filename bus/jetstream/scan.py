"""Reads all that a stream holds for a pattern, through a consumer that lives only for this read."""

import asyncio
import contextlib
import itertools
import secrets
import time
from collections.abc import AsyncGenerator, AsyncIterator
from typing import TYPE_CHECKING, NamedTuple

from bus.jetstream.connection import REQUEST_TIMEOUT, Msg
from bus.model.errors import Unavailable

if TYPE_CHECKING:
    from bus.jetstream.stream import Message, Stream

PULL_BYTES = 8 * 2**20
_BATCH = 1000
_CATCHING_UP = {"batch": 100_000, "max_bytes": PULL_BYTES}
_MOST_CATCH_UPS = 10
_PLACEMENTS = 60
_EXPIRES_AFTER_NANOSECONDS = 60 * 10**9


class _Reader(NamedTuple):
    name: str
    pending: int
    """How many messages it had to deliver when it was made."""
    must_reach: int
    """The last sequence that a cluster had stored by then, or 0 on a lone server."""


async def scanned(stream: "Stream", key: str, start: int, headers_only: bool) -> AsyncGenerator["Message"]:
    """It ends even if the stream gains messages faster than they can be read.

    A log is read up to a fixed sequence, past all that it held at the start. In a stream that `replaces`, a
    key may have moved beyond that, so there it has to overtake the writers, with the largest pulls.
    """
    arrivals: asyncio.Queue[Msg] = asyncio.Queue()
    inbox, pulls = stream.connection.new_inbox(), itertools.count()
    async with (
        _reader(stream, key, start, headers_only) as reader,
        stream.connection.listening(f"{inbox}.*", arrivals.put_nowait),
    ):
        count, reached, progress_at = 0, start - 1, time.monotonic()
        end = catch_ups = 0
        while True:
            this_pull, count_before = f"{inbox}.{next(pulls)}", count
            may_have_successor = False
            size = _CATCHING_UP if catch_ups else {"batch": _BATCH}
            for _ in range(await stream.pull(reader.name, this_pull, no_wait=True, **size)):
                if not (arrival := await _next(stream, arrivals, this_pull)).reply:
                    break
                message, count = stream.delivered(arrival), count + 1
                if message.consumer_sequence != count:
                    raise Unavailable(f"a read of stream {stream.name} skipped messages")
                reached = message.sequence
                may_have_successor |= message.is_revived
                yield message
            # A consumer that has stalled, or whose node has restarted, says too that it has no more.
            # So unless it has delivered all that it had, the leader confirms the end.
            is_whole = count >= reader.pending and reached >= reader.must_reach and not may_have_successor
            if _is_drained(arrival) and (is_whole or not await stream.first(key, reached + 1)):
                return
            # Asked for only now, since most reads are over after one pull.
            end = end or (await stream.state())["last_seq"]
            if reached >= end and count > count_before:
                if not stream.replaces:
                    return
                if (catch_ups := catch_ups + 1) > _MOST_CATCH_UPS:
                    raise Unavailable(f"stream {stream.name} changes faster than this connection can read it")
            if count > count_before:
                progress_at = time.monotonic()
            elif time.monotonic() - progress_at > REQUEST_TIMEOUT:
                raise Unavailable(f"a read of stream {stream.name} ended early: {arrival.headers}")
            else:
                await asyncio.sleep(0.05)


@contextlib.asynccontextmanager
async def _reader(stream: "Stream", key: str, start: int, headers_only: bool) -> AsyncIterator[_Reader]:
    """It is made again until it lands on the stream's leader.

    A cluster puts a consumer on a random node, and one that is catching up lacks new messages and shows
    deleted ones, even while it is reported as current.
    """
    info = None
    for _ in range(_PLACEMENTS):
        name = f"scan_{secrets.token_hex(6)}"
        try:
            created = await stream.create_consumer(
                name,
                key,
                deliver_policy="by_start_sequence",
                opt_start_seq=start,
                ack_policy="none",
                headers_only=headers_only,
                num_replicas=1,
                inactive_threshold=_EXPIRES_AFTER_NANOSECONDS,
            )
            if not (placement := created.get("cluster", {})).get("name"):
                yield _Reader(name, created["num_pending"], 0)
                return
            info = info or await stream.api("STREAM.INFO")
            if not (leader := info.get("cluster", {}).get("leader")):
                break
            if placement.get("leader") == leader:
                yield _Reader(name, created["num_pending"], info["state"]["last_seq"])
                return
        finally:
            await stream.drop_consumer(name)
    raise Unavailable(f"a read of stream {stream.name} did not reach its leader")


async def _next(stream: "Stream", arrivals: asyncio.Queue[Msg], this_pull: str) -> Msg:
    """Skips the status with which newer servers follow a full batch: it is not about this pull."""
    try:
        while True:
            if arrivals.qsize():
                arrival = arrivals.get_nowait()
            else:
                async with asyncio.timeout(REQUEST_TIMEOUT):
                    arrival = await arrivals.get()
            if arrival.reply or arrival.subject == this_pull:
                return arrival
    except TimeoutError as error:
        raise Unavailable(f"a read of stream {stream.name} stalled") from error


def _is_drained(arrival: Msg) -> bool:
    """Whether it is the status with which a consumer says that it has no more."""
    headers = {} if arrival.reply else arrival.headers or {}
    # That text marks a pull that was turned away, and has no code of its own.
    return headers.get("Status") in ("404", "408") and headers.get("Description") != "Requests Pending"
