"""`reactor.validate` in the harness."""

import asyncio

import pytest
from pydantic import BaseModel, Field

from bus import Event, Reactor, Reject
from bus.attempt import admission
from bus.model.errors import UserError

API = "acme.dev/v1"
SECRET = {
    "apiVersion": "v1",
    "kind": "Secret",
    "metadata": {"name": "s"},
    "stringData": {"key": "hunter2hunter2"},
}


class Spec(BaseModel):
    size: int = 1


def gadget(**spec):
    return {"apiVersion": API, "kind": "Gadget", "metadata": {"name": "a"}, "spec": spec}


def config(namespace="default", **data):
    metadata = {"name": "a", "namespace": namespace}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data}


def validating(handler):
    reactor = Reactor("guard")
    reactor.defines(API, "Gadget", spec=Spec)
    reactor.reads("v1", "Secret")
    reactor.writes("v1", "ConfigMap", "create")
    reactor.validate(API, "Gadget")(handler)
    reactor.validate("v1", "ConfigMap")(handler)
    return reactor


async def refuses(event, ctx):
    raise Reject("never")


def test_it_sees_defaults_and_the_old_object_and_can_warn(harness):
    async def grows(event, ctx):
        old, new = event.previous and event.previous["spec"]["size"], event.object["spec"]["size"]
        ctx.warn(f"{old}\nto {new}")
        if old and new < old:
            raise Reject("it cannot shrink")

    world = harness(validating(grows))
    assert world.admit(gadget()).warnings == [r"None\nto 1"]
    world.put(gadget(size=3))
    assert not world.admit(gadget(size=4)).refusal
    with pytest.raises(ValueError, match="admission would refuse this: it cannot shrink"):
        world.deliver(gadget(size=2))
    assert world.get(API, "Gadget", "a")["spec"] == {"size": 3}


async def writes(event, ctx):
    await ctx.create(config("other"))


async def counts(event, ctx):
    await ctx.once("seen", lambda: asyncio.sleep(0))


async def posts(event, ctx):
    await ctx.http("POST", "http://127.0.0.1:1/")


async def reads_undeclared(event, ctx):
    await ctx.get("v1", "Pod", "a", "default")


async def returns(event, ctx):
    return False


async def hangs(event, ctx):
    await asyncio.Event().wait()


async def awaits_a_cancelled_task(event, ctx):
    (task := asyncio.create_task(asyncio.sleep(1))).cancel()
    await task


async def crashes(event, ctx):
    raise KeyError("size")


@pytest.mark.parametrize(
    ("handler", "words"),
    [
        (writes, "ctx only reads"),
        (counts, "ctx only reads"),
        (posts, "ctx only reads"),
        (reads_undeclared, "is not declared"),
        (returns, "raises Reject to refuse"),
        (hangs, "hangs took more than"),
        (awaits_a_cancelled_task, "CancelledError"),
        (crashes, "KeyError: 'size'"),
    ],
)
def test_a_handlers_mistake_refuses_only_the_reactors_own_kind(harness, monkeypatch, handler, words):
    monkeypatch.setattr(admission, "DEADLINE", 0.05)
    world = harness(validating(handler))
    assert words in world.admit(gadget()).refusal
    other = world.admit(config())
    assert not other.refusal and words in other.warnings[0]
    assert world.state == {} and world.get("v1", "ConfigMap", "a", "other") is None


def test_a_secret_that_was_read_is_kept_from_whoever_applies(harness):
    async def tells(event, ctx):
        key = (await ctx.get("v1", "Secret", "s", "default"))["data"]["key"]
        ctx.warn(f"it is {key}")
        raise Reject(f"it is not {key}")

    verdict = harness(validating(tells), [SECRET]).admit(gadget())
    assert verdict.refusal.startswith("it is not") and "aHVudGVy" not in repr(verdict)


def test_a_model_refuses_what_does_not_fit_but_lets_it_be_mended(harness):
    class Config(BaseModel):
        data: dict[str, str] = Field(min_length=1)

    async def typed(event: Event[Config], ctx):
        ctx.warn(f"{event.previous} {event.object.data}")

    world = harness(validating(typed), [config()])
    assert world.admit(config("other")).refusal.startswith("does not fit Config: data:")
    assert world.admit(config(a="b")).warnings == ["None {'a': 'b'}"]


def test_a_dry_run_only_warns_and_two_namespaces_are_skipped(harness):
    verdict = harness(validating(refuses), dry_run=True).admit(gadget())
    assert (verdict.refusal, verdict.warnings) == ("", ["guard is a dry run, or it would refuse this: never"])
    world = harness(validating(refuses))
    assert [world.admit(config(name)).refusal for name in ("kube-system", "kubereactor", "a")] == [
        "",
        "",
        "never",
    ]


def test_a_namespace_lies_in_itself(harness):
    reactor = Reactor("guard")
    reactor.validate("v1", "Namespace")(refuses)
    for name, refusal in (("kube-system", ""), ("a", "never")):
        namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}
        assert harness(reactor).admit(namespace).refusal == refusal


def test_another_version_of_its_kind_is_checked_too(harness):
    reactor = validating(refuses)
    reactor.defines("acme.dev/v2", "Gadget", spec=Spec)
    assert harness(reactor).admit(gadget() | {"apiVersion": "acme.dev/v2"}).refusal == "never"


def test_the_reactors_own_writes_are_checked_but_not_its_finalizer(harness):
    reactor = validating(refuses)
    reactor.on(API, "Gadget")(writes)

    @reactor.finalizer(API, "Gadget", name="acme.dev/x")
    async def release(event, ctx):
        pass

    world = harness(reactor)
    assert "admission denied the request: never" in world.deliver(world.put(gadget())).error
    assert world.get(API, "Gadget", "a")["metadata"]["finalizers"] == ["acme.dev/x"]
    world.deliver(gadget(), deleted=True)
    assert world.get(API, "Gadget", "a") is None


def test_every_kind_at_once_is_refused():
    with pytest.raises(UserError, match="validate takes one kind"):
        Reactor("guard").validate("*", "*")
