import asyncio
import contextlib
import threading

import pytest

from bus.gateway.allowance import MOST_WAITING, Allowance
from bus.gateway.refusal import Refusal


def granted(allowance, now):
    with contextlib.suppress(Refusal):
        for count in range(1000):  # noqa: B007
            allowance.take(now)
    return count


def test_the_rate_allows_a_burst_of_two_seconds_and_saves_up_no_more():
    allowance = Allowance(10)
    assert [granted(allowance, now) for now in (0, 0, 0.5, 1.5, 3600)] == [20, 0, 5, 10, 20]


def test_large_bodies_wait_for_their_own_hook_alone():
    async def scenario():
        busy, other, release = Allowance(1), Allowance(1), threading.Event()
        waiting = [asyncio.create_task(busy.in_turn(lambda: release.wait(60))) for _ in range(MOST_WAITING)]
        try:
            assert await asyncio.create_task(other.in_turn(lambda: "done")) == "done"
            assert not any(task.done() for task in waiting)
            with pytest.raises(Refusal, match="waiting"):
                await busy.in_turn(list)
        finally:
            release.set()
        await asyncio.gather(*waiting)
        assert await busy.in_turn(list) == []

    asyncio.run(scenario())
