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
webhooks_refused = Metric(
    "webhooks.refused", "counter", "{request}", "Authenticated requests that got a 4xx other than 409"
)
admissions = Metric("admission.requests", "counter", "{request}", "Objects checked at admission, by verdict")
writes = Metric("writes", "counter", "{write}", "Writes that handlers made, or in a dry run planned")
destructive_writes = Metric("destructive_writes", "counter", "{write}", "Writes that needed a reason")
journal_failures = Metric("journal.failures", "counter", "{entry}", "Journal entries that NATS did not take")
api_requests = Metric("api.requests", "counter", "{request}", "Requests to the API server")
api_throttled = Metric(
    "api.throttled", "counter", "{request}", "Requests that waited for a turn here, or got a 429 there"
)
api_wait = Metric("api.wait", "counter", "s", "Time that requests waited for a turn in this process")
handler_time = Metric("handler.duration", "histogram", "s", "Time in the handler")
event_to_done = Metric(
    "event_to_done.duration", "histogram", "s", "From an event being stored to its first success"
)
leading = Metric("bridge.leading", "gauge", "", "1 on the active bridge")
measured = Metric("bridge.measured", "gauge", "", "1 once the gauges are this leader's own readings")
api_up = Metric("api.up", "gauge", "", "0 while no watch works because the API server does not answer")
nats_full = Metric("nats.full", "gauge", "", "1 while NATS is short of room")
watch_up = Metric("watch.up", "gauge", "", "1 unless the watch is refused, unreachable or short of room")
watch_age = Metric("watch.age", "gauge", "s", "Time since the watch last heard from the API server")
backlog = Metric("backlog", "gauge", "{event}", "Work that is due or running; sleeping timers do not count")
oldest_waiting = Metric("oldest_waiting", "gauge", "s", "Age of the oldest due work")
timers = Metric("timers", "gauge", "{event}", "Timers and retries that are asleep")
blocked = Metric(
    "blocked", "gauge", "{event}", "Objects that wait for RBAC, a brake, an outage or an upgrade"
)
dead_letters = Metric("dead_letters", "gauge", "{letter}", "Dead letters")
late_timers = Metric("late_timers", "gauge", "{event}", "Timers that have been due for more than a lease")
fights = Metric("fights", "gauge", "{event}", "Blocked objects that are slowed down by a fight over a field")
finalizing = Metric("finalizing", "gauge", "{object}", "Deleted objects that the reactor's finalizers keep")
oldest_finalizing = Metric("oldest_finalizing", "gauge", "s", "The longest that one of those has been kept")
awaiting_approval = Metric("awaiting_approval", "gauge", "{event}", "Work that waits for approval")
denied = Metric("denied", "gauge", "{event}", "Work whose destructive writes were denied")
replicas = Metric("replicas", "gauge", "{replica}", "Replicas that answer")
paused = Metric("paused", "gauge", "", "1 while the reactor is paused")
replaced = Metric("replaced", "gauge", "", "1 for a stopped dry run whose reactor is now armed")
ceiling_reached = Metric("ceiling_reached", "gauge", "", "1 while the hourly ceiling imposes approval")

ALL = [value for value in list(globals().values()) if isinstance(value, Metric)]


def are_on() -> bool:
    """For a caller to skip work that only a metric needs."""
    return outcomes.instrument is not None
