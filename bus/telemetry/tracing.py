"""Spans. The OpenTelemetry SDK is imported only when an endpoint is set; until then a span costs nothing."""

import contextlib
from collections.abc import Mapping
from typing import Literal, Protocol

Kind = Literal["producer", "consumer", "client"]
Attributes = Mapping[str, str | int | bool]


class Span:
    """This base records nothing."""

    traceparent: str | None = None
    trace_id = ""

    def set(self, attributes: Attributes) -> None:
        pass

    def fail(self, error_type: str, description: str = "") -> None:
        """The description must be masked already."""

    def expect(self, error: Exception) -> None:
        """This error is an answer that the caller deals with, so it does not fail the span."""


class Tracer(Protocol):
    def __call__(
        self, name: str, kind: Kind, attributes: Attributes, parent: str | None, link: str | None
    ) -> contextlib.AbstractContextManager[Span]: ...


NO_SPAN = contextlib.nullcontext(Span())
tracer: Tracer | None = None


def span(
    name: str, kind: Kind, attributes: Attributes, *, parent: str | None = None, link: str | None = None
) -> contextlib.AbstractContextManager[Span]:
    """`parent` and `link` are W3C traceparents. A client span is recorded only inside another span."""
    return tracer(name, kind, attributes, parent, link) if tracer else NO_SPAN


def messaging(
    operation: Literal["send", "process"], destination: str, event_id: str
) -> dict[str, str | int | bool]:
    return {
        "messaging.system": "nats",
        "messaging.operation.type": operation,
        "messaging.operation.name": operation,
        "messaging.destination.name": destination,
        "messaging.message.id": event_id,
    }
