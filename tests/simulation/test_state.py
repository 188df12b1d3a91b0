"""`ctx.state` and `ctx.once` when handlers compete. Times are virtual."""

import asyncio
import random

import pytest

from bus import Reactor
from bus.model import envelope
from bus.model.stored import StateValue
from tests.simulation.cluster import API, KIND
from tests.simulation.world import World


def handling(handler, attempts=5):
    reactor = Reactor("sim", attempts=attempts)
    reactor.on(API, KIND)(handler)
    return reactor


async def by_get(ctx):
    return await ctx.state.get("count")


async def by_list(ctx):
    return next(iter(await ctx.state.list("co")), None)


@pytest.mark.parametrize(("read", "count"), [(by_get, 200), (by_list, 40)])
def test_no_event_is_dropped_for_losing_races(read, count):
    async def add_one(event, ctx):
        entry = await read(ctx)
        await asyncio.sleep(0.01)
        await ctx.state.set("count", entry.value + 1 if entry else 1, replaces=entry)

    choose = random.Random(1)
    with World(delay=lambda: choose.random() / 1000) as world:
        for n in range(count):
            world.cluster.create(f"w{n}")
        world.start(handling(add_one, attempts=1), 2)
        world.run(30)
        assert ([each.value for each in world.stored("state", StateValue)], world.letters()) == ([count], [])


async def never_reads(event, ctx):
    for _ in range(2):
        await ctx.state.set("count", 1, replaces=None)


async def reuses_its_entry(event, ctx):
    entry = await ctx.state.get("count")
    await asyncio.gather(*(ctx.state.set("count", n, replaces=entry) for n in range(2)))


@pytest.mark.parametrize("handler", [never_reads, reuses_its_entry])
def test_a_handler_that_conflicts_with_itself_gets_a_dead_letter_that_names_the_key(handler):
    with World() as world:
        world.cluster.create("a")
        world.start(handling(handler))
        world.run(60)
        [letter] = world.letters()
        assert letter.cause.startswith("the state 'count' ")


def test_an_effect_runs_once_for_senders_that_share_an_id_and_for_tasks_of_one_attempt():
    reactor, runs = Reactor("sim"), []

    @reactor.on_emitted("order")
    async def take(event, ctx):
        async def effect():
            runs.append(event.source)
            await asyncio.sleep(1)

        await asyncio.gather(ctx.once("ship", effect), ctx.once("ship", effect))

    with World() as world:
        world.start(reactor)
        for source in ("/shop", "/till"):
            event = envelope.new("order", "1", source, b"{}")
            world.with_store(lambda store, event=event: store.emitted.add(event))
        world.run(30)
        assert (len(runs), world.tally("sim").backlog, world.letters()) == (1, 0, [])
