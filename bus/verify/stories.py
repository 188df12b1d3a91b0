"""The stories that `kubereactor verify` makes of its samples."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

from bus.api.bound import BoundReactor
from bus.model.errors import UserError
from bus.model.messages import CallResult, HttpReply
from bus.model.objects import Object, Ref, copied, merged
from bus.model.references import owners_of
from bus.verify.play import Setup
from bus.verify.samples import Samples, Sent
from bus.verify.world import World

Story = Callable[[World], None]
_Action = Callable[[World], object]


def stories_of(samples: Samples, bound: BoundReactor, setup: Callable[[Story], Setup]) -> dict[str, Story]:
    """By their titles. Raises UserError if no sample concerns the reactor."""
    stories = {
        title: functools.partial(_play, samples, actions) for title, actions in _plots(samples, bound, setup)
    }
    if not stories:
        taken = "; ".join(route.source.description for route in bound.handlers)
        taken = taken or "only admission requests, which `harness(reactor).admit` makes"
        raise UserError(f"no handler of {bound.name} gets any of the samples. They take: {taken}")
    return dict(stories)


def _play(samples: Samples, actions: list[_Action], world: World) -> None:
    for answer in samples.answers:
        if isinstance(answer, HttpReply):
            reply = {"status": answer.status, "json": answer.json, "body": answer.body}
            world.reply(answer.method, answer.url, headers=answer.headers, **reply)
        elif isinstance(answer, CallResult):
            world.stub(answer.name, RuntimeError(answer.error) if answer.error else copied(answer.result))
    for obj in samples.others:
        world.put(obj)
    for action in actions:
        action(world)


def _plots(
    samples: Samples, bound: BoundReactor, setup: Callable[[Story], Setup]
) -> Iterator[tuple[str, list[_Action]]]:
    versions: dict[Ref, list[Object]] = {}
    for obj in samples.handled:
        versions.setdefault(Ref.of(obj), []).append(obj)
    creations = {ref: _delivery(each[0]) for ref, each in versions.items()}
    is_watched = {
        ref: any(not r.schedule for r in bound.handlers if _takes(r.watch, ref)) for ref in versions
    }
    for ref in filter(is_watched.__getitem__, versions):
        first, *later = versions[ref]
        # Samples of one kind are also edits of each other, whatever they are named.
        names = [each for each in versions if each[:2] == ref[:2]]
        if not later and (other := names[(names.index(ref) + 1) % len(names)]) != ref:
            identity = {key: first["metadata"].get(key) for key in ("name", "namespace", "uid")}
            later = [merged(versions[other][0], {"metadata": identity})]
        before = [action for each, action in creations.items() if each[:2] != ref[:2]]
        life = [*before, *map(_delivery, (first, *later))]
        made = "create, edit" if later else "create"
        yield f"create and edit {ref}" if later else f"create {ref}", life
        yield f"{made} and delete {ref}", [*life, _deletion(first)]
        yield f"{made}, delete and create {ref} again", [*life, _deletion(first), creations[ref]]
        for child in _children(bound, setup(functools.partial(_play, samples, life))):
            yield f"delete {child}, a child of {ref}", [*life, functools.partial(_lose, child)]
            yield f"damage {child}, a child of {ref}", [*life, functools.partial(_damage, child)]
    everything = list(creations.values())
    if len(creations) > 1 and any(is_watched.values()):
        yield "create all the objects", everything
    for number, sent in enumerate(samples.sent, 1):
        yield f"send {sent.webhook or sent.type} {number} twice", [*everything, *[_sending(sent)] * 2]
    if len(samples.sent) > 1:
        yield "send all in turn", [*everything, *map(_sending, samples.sent)]
    ticking = [
        route.handler
        for route in bound.handlers
        if route.schedule and (not route.watch or any(_takes(route.watch, ref) for ref in versions))
    ]
    if handlers := list(dict.fromkeys(ticking)):
        triggers = [functools.partial(World.trigger, handler=each) for each in handlers]
        for count in range(1, len(handlers) + 1):
            yield f"trigger {', then '.join(handlers[:count])}", [*everything, *triggers[:count]]


def _takes(watch: Any, ref: Ref) -> bool:
    return bool(watch) and watch.covers(*ref[:2])


def _children(bound: BoundReactor, setup: Setup) -> list[Ref]:
    """Only those that it watches, since it never promised to notice what happens to others."""
    return [
        Ref.of(obj)
        for obj in setup.play().objects
        if owners_of(obj) and any(r.watch and r.wakes_owner and r.watch.selects(obj) for r in bound.routes)
    ]


def _delivery(obj: Object) -> _Action:
    return lambda world: world.deliver(obj)


def _deletion(obj: Object) -> _Action:
    return lambda world: world.deliver(obj, deleted=True)


def _sending(sent: Sent) -> _Action:
    if sent.webhook:
        return lambda world: world.deliver_webhook(sent.webhook, sent.body, type=sent.type)
    return lambda world: world.deliver_emitted(sent.type, sent.body)


def _lose(child: Ref, world: World) -> None:
    if found := world.get(child.api_version, child.kind, child.name, child.namespace):
        world.deliver(found, deleted=True)


def _damage(child: Ref, world: World) -> None:
    """Removes its data and raises the numbers of its spec: edits that an API server accepts."""
    if found := world.get(child.api_version, child.kind, child.name, child.namespace):
        if isinstance(found.get("spec"), dict):
            numbers = {key: value + 1 for key, value in found["spec"].items() if type(value) is int}
            found["spec"] |= numbers
        found.pop("data", None)
        found["metadata"].setdefault("annotations", {})["kubereactor/damaged-by"] = "verify"
        world.deliver(found)
