"""The events that a test's values become, and the results that the test gets back."""

import dataclasses
from typing import Any

import msgspec

from bus.api.bound import BoundReactor
from bus.model import envelope
from bus.model.declarations import Route
from bus.model.envelope import Envelope
from bus.model.objects import Object
from bus.model.outcomes import Outcome, Result

SOURCE = "/kubereactor/test"


def plain(payload: Any) -> Any:
    return payload.model_dump(mode="json", by_alias=True) if hasattr(payload, "model_dump") else payload


def says_something(result: Result) -> bool:
    return result.outcome != Outcome.DONE or bool(result.writes or result.requests or result.explanation)


def combined(results: list[Result]) -> Result:
    """The worst of them, with the writes of all."""
    ran = [result for result in results if result.outcome != Outcome.SKIPPED] or results
    return dataclasses.replace(
        max(ran, key=lambda result: (bool(result.error), result.outcome != Outcome.DONE)),
        writes=[write for result in results for write in result.writes],
        requests=[request for result in results for request in result.requests],
    )


def object_event(event_type: str, obj: Object, inferred: bool = False) -> Envelope:
    event_id = "{uid}-{resourceVersion}".format_map(obj["metadata"])
    return envelope.new(event_type, event_id, SOURCE, msgspec.json.encode(obj), finalstateunknown=inferred)


def emitted_event(event_type: str, payload: Any, event_id: str) -> Envelope:
    return envelope.new(event_type, event_id, SOURCE, msgspec.json.encode(plain(payload)))


def webhook_event(reactor: str, name: str, body: Any, event_id: str, event_type: str) -> Envelope:
    webhook, data = f"{reactor}/{name}", msgspec.json.encode(plain(body))
    return envelope.new(event_type, event_id, f"/hooks/{webhook}", data, kubereactorfor=f"webhook/{webhook}")


def routes_to_trigger(bound: BoundReactor, handler: str) -> list[Route]:
    """As with the command, a handler with several schedules runs once. Fails the test if it has none."""
    if not (routes := bound.routes_taking(envelope.TICK, f"schedule/{handler}")):
        raise AssertionError(f"{bound.name} has no scheduled handler named {handler!r}")
    return list({route.watch: route for route in routes}.values())


def not_taken(bound: BoundReactor) -> AssertionError:
    taken = "; ".join(route.source.description for route in bound.routes)
    return AssertionError(f"no handler of {bound.name} gets this event. They take: {taken}")
