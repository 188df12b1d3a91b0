"""P12: the order and pace of requests, on a clock that jumps to the next timer."""

import asyncio
import selectors

import pytest

from bus.kube.limiter import Limiter
from bus.process import queueing


class _JumpingSelector(selectors.DefaultSelector):
    now = 0.0

    def select(self, timeout=None):
        assert timeout is not None, "every task waits for ever"
        self.now += timeout
        return super().select(0)


def simulate(scenario):
    selector = _JumpingSelector()
    loop = asyncio.SelectorEventLoop(selector)
    loop.time = lambda: selector.now
    with asyncio.Runner(loop_factory=lambda: loop) as runner:
        return runner.run(scenario())


async def request(limiter, lasting=0):
    """When it was let through."""
    await limiter.acquire()
    began = asyncio.get_running_loop().time()
    await asyncio.sleep(lasting)
    limiter.speed_up()
    limiter.release()
    return round(began, 2)


def requests(limiter, count, lasting=0):
    return asyncio.gather(*(request(limiter, lasting) for _ in range(count)))


def test_without_a_rate_only_the_requests_in_flight_are_bounded():
    async def scenario():
        assert set(await requests(Limiter(3, None), 1000)) == {0}
        assert await requests(Limiter(3, None), 7, lasting=1) == [0, 0, 0, 1, 1, 1, 2]

    simulate(scenario)


def test_a_rate_allows_a_burst_and_cancelled_waiters_use_none_of_it():
    async def scenario():
        limiter = Limiter(64, 2)
        assert await requests(limiter, 2) == [0, 0]
        leaving, staying = requests(limiter, 100), requests(limiter, 3)
        await asyncio.sleep(0.1)
        leaving.cancel()
        assert await staying == [0.5, 1, 1.5]
        with pytest.raises(asyncio.CancelledError):
            await leaving

    simulate(scenario)


def test_a_turn_that_comes_with_the_cancellation_goes_to_the_next_and_not_to_a_newcomer():
    async def scenario():
        limiter = Limiter(1, None)
        await limiter.acquire()
        first, second = (asyncio.create_task(request(limiter, 1)) for _ in range(2))
        await asyncio.sleep(0)
        limiter.release()
        first.cancel()
        assert [await request(limiter), await second] == [1, 0]

    simulate(scenario)


def test_a_429_pauses_everyone_halves_the_pace_once_and_is_then_forgotten():
    async def scenario():
        limiter = Limiter(8, None)
        for _ in range(8):
            limiter.slow_down(5)
        starts = await requests(limiter, 100, lasting=1)
        assert starts == sorted(starts)
        assert (starts[0], starts.count(5), starts.count(15)) == (5, 4, 8)

    simulate(scenario)


def test_the_wait_is_booked_to_the_attempt_and_the_request_is_not():
    async def scenario():
        limiter, account = Limiter(1, None), queueing.QueueTime()
        queueing.current.set(account)
        limiter.slow_down(10**9)
        await request(limiter, lasting=7)
        return account.total(asyncio.get_running_loop().time())

    assert simulate(scenario) == pytest.approx(60)
