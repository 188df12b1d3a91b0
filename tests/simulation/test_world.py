"""The simulation's own checks can fail."""

import pytest

from bus import Reactor
from bus.replica.settlement import Settlement
from tests.simulation.cluster import API, KIND
from tests.simulation.world import World


def test_a_bug_that_the_product_logs_and_survives_fails_the_run(monkeypatch):
    reactor = Reactor("sim")

    @reactor.on(API, KIND)
    async def handle(event, ctx):
        """Does nothing."""

    monkeypatch.setattr(Settlement, "settle", lambda *_: {}["planted"])
    with (
        pytest.raises(AssertionError, match=r"(?s)cannot process an event.*KeyError: 'planted'"),
        World() as world,
    ):
        world.cluster.create("a")
        world.start(reactor)
