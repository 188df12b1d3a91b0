"""Reads the samples of `kubereactor verify`: objects, requests, emitted events and canned answers."""

import dataclasses
from typing import Any, NamedTuple

import msgspec

from bus.api.bound import BoundReactor
from bus.files import Problem, read_paths
from bus.model import envelope
from bus.model.envelope import NewerFormat
from bus.model.errors import UserError
from bus.model.messages import STUBS, CallResult, HttpReply
from bus.model.objects import Object, with_generated_name
from bus.model.sources import Webhook
from bus.verify.cluster import Cluster


class Sent(NamedTuple):
    webhook: str
    """Empty for an emitted event."""
    type: str
    body: Any


@dataclasses.dataclass
class Samples:
    handled: list[Object] = dataclasses.field(default_factory=list)
    """The objects that a handler gets."""
    others: list[Object] = dataclasses.field(default_factory=list)
    sent: list[Sent] = dataclasses.field(default_factory=list)
    answers: list[HttpReply | CallResult] = dataclasses.field(default_factory=list)


def read(paths: list[str], bound: BoundReactor, webhook: str | None) -> Samples:
    """Raises UserError for the first that cannot be used, since a pass without it would mislead."""
    samples, cluster = Samples(), Cluster(bound, lambda: 0, 0, first_version=1)
    hooks = sorted({r.webhook.partition("/")[2] for r in bound.routes if isinstance(r.source, Webhook)})
    if webhook and (webhook := webhook.removeprefix(f"{bound.name}/")) not in hooks:
        raise UserError(f"{bound.name} has no webhook {webhook}: it has {', '.join(hooks) or 'none'}")
    for item in read_paths(paths):
        if isinstance(item, Problem):
            raise UserError(str(item))
        try:
            _add(samples, item.value, bound, cluster, [webhook] if webhook else hooks)
        except (ValueError, NewerFormat, OverflowError) as error:
            raise UserError(f"{item.source}:{item.line}: {error}") from error
    return samples


def _add(samples: Samples, value: Object, bound: BoundReactor, cluster: Cluster, hooks: list[str]) -> None:
    shapes = {shape.__name__: shape for shape in STUBS.values()}
    event_type = envelope.WEBHOOK
    if "specversion" in value:
        event = envelope.decode(msgspec.json.encode(value))
        event_type, value = event.type, event.payload()
        if shape := STUBS.get(event_type):
            samples.answers.append(msgspec.convert(value, shape))
            return
        if bound.routes_taking(event_type):
            samples.sent.append(Sent("", event_type, value))
            return
        is_object = event_type in envelope.OBJECT_TYPES
    elif value.get("apiVersion") == "kubereactor/v1" and (shape := shapes.get(str(value.get("kind")))):
        samples.answers.append(msgspec.convert(value, shape))
        return
    else:
        is_object = not hooks or value.keys() >= {"apiVersion", "kind"}
    if is_object:
        obj = with_generated_name(value)
        cluster.require_valid(stored := cluster.completed(obj))
        is_handled = any(route.watch and route.watch.selects(stored) for route in bound.handlers)
        (samples.handled if is_handled else samples.others).append(obj)
    elif len(hooks) == 1:
        samples.sent.append(Sent(hooks[0], event_type, value))
    elif hooks:
        raise ValueError(f"say with --webhook which one gets this body: {', '.join(hooks)}")
    else:
        raise ValueError(f"no handler of {bound.name} takes events of the type {event_type}")
