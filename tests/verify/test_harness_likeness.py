"""The harness delivers what a reactor emits, and enforces the reactor's own CRD."""

import pytest
from pydantic import BaseModel, Field

from bus import Reactor


class Spec(BaseModel):
    size: int = Field(gt=0)
    zone: str = Field("a", pattern=r"^\p{L}+$")


class Status(BaseModel):
    ready: int = Field(0, le=5)


def shop(**spec):
    return {"apiVersion": "acme.dev/v1", "kind": "Shop", "metadata": {"name": "a"}, "spec": spec}


@pytest.fixture
def world(harness):
    reactor = Reactor("shop")
    reactor.defines("acme.dev/v1", "Shop", spec=Spec, status=Status)

    @reactor.on("acme.dev/v1", "Shop")
    async def open_shop(event, ctx):
        if live := await ctx.live():
            await ctx.emit("opened", {"size": live["spec"]["size"]}, id=event.name)
            await ctx.update_status(live, {"ready": live["spec"]["size"]})

    @reactor.on_emitted("opened")
    async def count(event, ctx):
        entry = await ctx.state.get("sizes")
        await ctx.state.set("sizes", [*(entry.value if entry else ()), event.object["size"]], replaces=entry)

    return harness(reactor)


def test_an_emitted_event_reaches_the_reactor_once_for_its_id(world):
    for size in (2, 3):
        world.deliver(shop(size=size))
        world.advance(0)
    assert world.state == {"sizes": [2]}


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ({"size": 0}, "spec.size breaks minimum 0"),
        ({"size": "1"}, "spec.size is not of type integer"),
        ({}, "spec breaks required"),
        ({"size": 1, "zone": "1"}, "spec.zone breaks pattern"),
    ],
)
def test_an_object_that_the_crd_refuses_is_refused(world, spec, cause):
    for give in (world.deliver, world.put):
        with pytest.raises(ValueError, match=cause):
            give(shop(**spec))
    assert world.get("acme.dev/v1", "Shop", "a") is None


def test_so_is_a_handlers_write(world):
    result = world.deliver(shop(size=6, zone="é"))
    assert (result.outcome, result.error) == (
        "failed",
        "Shop default/a is invalid: status.ready breaks maximum 5",
    )
    assert "status" not in world.get("acme.dev/v1", "Shop", "a")
