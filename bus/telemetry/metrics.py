"""The metrics, by name. Recording does nothing until `bus.telemetry.sdk` connects the instruments."""

import dataclasses
from collections.abc import Callable, Iterable
from typing import Literal

Labels = dict[str, str]


@dataclasses.dataclass
class Metric:
    name: str
    kind: Literal["counter", "histogram", "gauge"]
    unit: str
    description: str
    instrument: Callable[[float, Labels], None] | None = None
    readings: list[tuple[float, Labels]] = dataclasses.field(default_factory=list)

    def record(self, value: float = 1, /, **labels: str) -> None:
        if self.instrument:
            self.instrument(value, labels)

    def show(self, readings: Iterable[tuple[float, Labels]]) -> None:
        """Replaces all series of a gauge, so that those of a forgotten reactor or watch end."""
        self.readings = list(readings)


events = Metric("events", "counter", "{event}", "Events that the bridge published")
relists = Metric("relists", "counter", "{list}", "Lists after the first of a watch")
freezes = Metric("watch.freezes", "counter", "{freeze}", "Watch connections that passed their read deadline")
outcomes = Metric("outcomes", "counter", "{attempt}", "Attempts, by outcome")
webhooks = Metric("webhook.requests", "counter", "{request}", "Requests to the gateway, by hook and status")
handler_time = Metric("handler.duration", "histogram", "s", "Time in the handler")
event_to_done = Metric(
    "event_to_done.duration", "histogram", "s", "From an event being stored to its first success"
)
leading = Metric("bridge.leading", "gauge", "", "1 on the active bridge")
watch_up = Metric("watch.up", "gauge", "", "1 unless the watch is refused, unreachable or short of room")
watch_age = Metric("watch.age", "gauge", "s", "Time since the watch last heard from the API server")
backlog = Metric("backlog", "gauge", "{event}", "Work that is due or running; sleeping timers do not count")
oldest_waiting = Metric("oldest_waiting", "gauge", "s", "Age of the oldest due work")
timers = Metric("timers", "gauge", "{event}", "Timers and retries that are asleep")
blocked = Metric(
    "blocked", "gauge", "{event}", "Objects that wait for RBAC, a brake, an outage or an upgrade"
)
dead_letters = Metric("dead_letters", "gauge", "{letter}", "Dead letters")

ALL = [value for value in list(globals().values()) if isinstance(value, Metric)]
