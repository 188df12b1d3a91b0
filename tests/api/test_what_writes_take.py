"""Models in place of dicts, `children=`, and `follows` with several fields."""

import asyncio
import datetime

import pytest
from kubernetes import client
from pydantic import BaseModel, Field, SecretStr

from bus import Reactor
from bus.api.bound import BoundReactor
from bus.model import effects
from bus.model.objects import Ref
from bus.model.settings import CoreSettings
from bus.model.user_models import plain_object
from bus.testing import Harness
from tests.contracts.backends import live_backend

API = "acme.dev/v1"


def shop(**fields):
    return {"apiVersion": API, "kind": "Shop", "metadata": {"name": "a", "uid": "1"}, **fields}


def world_of(body, objects=()):
    reactor = Reactor("test")
    reactor.owns("apps/v1", "Deployment")
    reactor.writes("v1", "ConfigMap", "create")
    reactor.writes(API, "Shop", "update", "status", "delete")

    @reactor.on(API, "Shop", changes=["metadata.name"])
    async def handle(event, ctx):
        if live := await ctx.live():
            await body(ctx, live)

    return Harness(reactor, objects)


def test_the_clients_objects_are_written_as_the_client_would_send_them():
    http = client.V1HTTPGetAction(port=80, path="/")
    container = client.V1Container(name="a", image="a", readiness_probe=client.V1Probe(http_get=http))
    template = client.V1PodTemplateSpec(spec=client.V1PodSpec(containers=[container], host_pid=False))
    spec = client.V1DeploymentSpec(
        selector=client.V1LabelSelector(match_labels={"a": "b"}), template=template
    )
    deployment = client.V1Deployment(metadata=client.V1ObjectMeta(name="web"), spec=spec)

    async def body(ctx, live):
        await ctx.apply(deployment, owner=live)
        await ctx.prune(live, keep=[deployment, None], reason="unwanted")
        await ctx.create(client.V1ConfigMap(metadata=client.V1ObjectMeta(name="c", namespace="default")))
        await ctx.update(live, {"spec": {"container": container}})

    world = world_of(body)
    assert [each.verb for each in world.deliver(shop()).writes] == ["apply", "create", "update"]
    sent = client.ApiClient().sanitize_for_serialization
    assert world.get("apps/v1", "Deployment", "web")["spec"] == sent(spec)
    assert world.get(API, "Shop", "a")["spec"] == {"container": sent(container)}
    assert world.get("v1", "ConfigMap", "c")


class Menu(client.V1ConfigMap):
    pass


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        (client.CoreV1Event, ("v1", "Event")),
        (client.EventsV1Event, ("events.k8s.io/v1", "Event")),
        (client.V2HorizontalPodAutoscaler, ("autoscaling/v2", "HorizontalPodAutoscaler")),
        (Menu, ("v1", "ConfigMap")),
    ],
)
def test_the_clients_class_gives_the_kind(model, expected):
    given = dict.fromkeys(model.attribute_map)
    assert tuple(plain_object(model.model_construct(**given)).values()) == expected


class Status(BaseModel):
    opened: datetime.datetime = Field(alias="openedAt")
    tills: int = 1
    note: str | None = None
    problem: str | None = None


def test_a_model_in_a_patch_removes_only_what_it_was_given_as_none():
    status = Status(openedAt=datetime.datetime(2030, 1, 1, tzinfo=datetime.UTC), problem=None)
    world = world_of(lambda ctx, live: ctx.update_status(live, status))
    world.deliver(shop(status={"note": "kept", "problem": "removed"}))
    assert world.get(API, "Shop", "a")["status"] == {
        "note": "kept",
        "openedAt": "2030-01-01T00:00:00Z",
        "tills": 1,
    }


class Login(BaseModel):
    password: SecretStr


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (lambda ctx, live: ctx.update(live, {"spec": Login(password="x")}), "get_secret_value"),
        (lambda ctx, live: ctx.update(live, {"spec": object()}), "pydantic models, not object"),
        (lambda ctx, live: ctx.update(live, [{"op": "add"}]), "a dict or a model, not list"),
        (lambda ctx, live: ctx.delete(live, reason="r", children="keep"), "background, foreground, orphan"),
        (lambda ctx, live: ctx.throttle("a", limit=0, per=1), "from 1 to 1000"),
        (lambda ctx, live: ctx.throttle("a", limit=1, per="1m"), "seconds above zero"),
        (lambda ctx, live: ctx.state.update("a", 1), "a plain function"),
    ],
)
def test_a_wrong_call_is_rejected_with_its_cause(body, cause):
    result = world_of(body).deliver(shop())
    assert (result.outcome, result.writes) == ("rejected", []) and cause in result.error


@pytest.mark.parametrize(
    ("children", "is_kept"), [("background", False), ("foreground", False), ("orphan", True)]
)
def test_children_go_or_stay(children, is_kept):
    async def body(ctx, live):
        await ctx.apply(
            {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"}}, owner=live
        )
        await ctx.delete(live, reason="it is replaced", children=children)

    world = world_of(body)
    _, deletion = world.deliver(shop()).writes
    assert (children in deletion.diff) == (children != "background")
    child = world.get("apps/v1", "Deployment", "web")
    assert bool(child) == is_kept and not (child and child["metadata"].get("ownerReferences"))


def test_the_api_server_is_told_what_becomes_of_children(stack):
    reactor = Reactor("test")

    @reactor.on("v1", "ConfigMap")
    async def handle(event, ctx): ...

    finalizers = {}
    with (
        asyncio.Runner() as runner,
        live_backend(runner, stack, BoundReactor(reactor, CoreSettings())) as backend,
    ):
        for children in ("background", "foreground", "orphan"):
            metadata = {"name": children, "namespace": stack.namespace}
            live = stack.api.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata})
            runner.run(backend.perform(effects.Delete(live, children)))
            left = runner.run(backend.perform(effects.Get(Ref.of(live))))
            finalizers[children] = left and left["metadata"]["finalizers"]
    assert finalizers == {"background": None, "foreground": ["foregroundDeletion"], "orphan": ["orphan"]}


@pytest.mark.parametrize(
    ("spec", "wakes"),
    [
        ({"menu": "c"}, 1),
        ({"tills": [{"secret": "c"}]}, 1),
        ({"menu": "c", "tills": {"secret": "c"}}, 1),
        ({"x": "c"}, 0),
    ],
)
def test_follows_takes_several_fields_and_wakes_once(spec, wakes):
    reactor = Reactor("test")
    reactor.follows("v1", "ConfigMap", by=["spec.menu", "spec.tills.secret"])

    @reactor.on(API, "Shop")
    async def handle(event, ctx): ...

    world = Harness(reactor, [shop(spec=spec)])
    relayed = world.deliver({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "c"}})
    assert len(relayed.writes) == len(world.advance(0)) == wakes
