"""The work of one run: each handler's latest event of each object, and the record that a replica keeps."""

import dataclasses
import itertools
from collections.abc import Callable

import msgspec

from bus.model import envelope
from bus.model.declarations import Route
from bus.model.envelope import Envelope
from bus.model.keys import object_key
from bus.model.objects import Ref
from bus.model.relevance import fingerprint_of_event
from bus.model.stored import Record
from bus.model.transitions import Arrival, debounced, on_arrival, on_wake


@dataclasses.dataclass(eq=False)
class Work:
    route: Route
    label: str
    """The same in every run."""
    event: Envelope
    record: Record
    ref: Ref | None
    is_running: bool = False
    waiting: list[tuple[Envelope, bool]] = dataclasses.field(default_factory=list)
    """The events and wakes that came while it was running."""

    @property
    def can_be_relisted(self) -> bool:
        return bool(self.route.source.changes_of) and self.event.type == envelope.CHANGED


class Queue:
    def __init__(self, version: str, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._version, self._sequences = version, itertools.count(1)
        self.all: dict[tuple[str, str], Work] = {}
        self._open: dict[Work, None] = {}
        """In the order of arrival. It may still hold some that are done."""
        self.passed_over: Ref | str = ""
        """The object whose work no replica gets to for now."""

    def unfinished(self) -> list[Work]:
        self._open = {work: None for work in self._open if not work.record.done}
        return [work for work in self._open if work.ref != self.passed_over]

    def arrive(self, route: Route, event: Envelope, *, woken: bool = False, again: bool = False) -> None:
        """With `again` the handler runs even if none of its `changes` has changed."""
        ref = None
        if route.watch:
            obj = event.payload()
            ref, metadata = Ref.of(obj), obj["metadata"]
            tail, subject = object_key(ref.namespace, ref.name, metadata["uid"]), str(ref)
        else:
            tail, metadata = f"{event.source} {event.id}", {}
            subject = f"{route.source.kind} {event.id}" if route.source.in_log else "its tick"
        work = self.all.get((route.id, tail))
        if work and route.source.in_log:
            # The bus drops the repeat of an id.
            return
        if work and work.is_running:
            work.waiting.append((event, woken))
            return
        record, sequence = work.record if work else None, next(self._sequences)
        if not (woken and work and (work.event.type, work.event.data) == (event.type, event.data)):
            fingerprint = fingerprint_of_event(route, msgspec.json.encode(event)) if route.changes else ""
            if record and again:
                record = msgspec.structs.replace(record, fingerprint="", own_versions=())
            version = metadata.get("resourceVersion", "")
            record = on_arrival(record, Arrival(sequence, 0, self._version, version, fingerprint))
        if woken:
            record = on_wake(record, sequence, version=self._version)
        assert record
        record = debounced(
            record, route.debounce, now=self._clock(), is_deletion=event.type == envelope.DELETED
        )
        if not work:
            work = self.all[route.id, tail] = Work(route, f"{route.handler} on {subject}", event, record, ref)
        work.event, work.record = event, record
        self._open[work] = None

    def finish(self, work: Work, record: Record) -> None:
        work.record, work.is_running = record, False
        record.gone = work.event.type in envelope.TOMBSTONES
        if record.done:
            self._open.pop(work, None)
        waiting, work.waiting = work.waiting, []
        for event, woken in waiting:
            self.arrive(work.route, event, woken=woken)

    def record_of(self, route: Route, tail: str) -> Record | None:
        if not (work := self.all.get((route.id, tail))):
            return None
        return msgspec.structs.replace(work.record, holder="a replica" if work.is_running else "")

    def forget(self, route: Route | None = None) -> None:
        """All of it, or that of one route."""
        self.all = {key: work for key, work in self.all.items() if route and work.route != route}
        self._open = {work: None for work in self._open if route and work.route != route}
