"""What a replica knows of its reactor's unfinished work. It holds keys, and is rebuilt from the bus.

Every replica knows all of that work, and runs its own share first. So it can take over from another at any
moment. What it knows may be stale: only the compare-and-set of a record lets a handler run.
"""

import asyncio
from collections import OrderedDict
from collections.abc import Callable, Container, Iterable

from bus.jetstream.stream import Message
from bus.model import envelope, transitions
from bus.model.declarations import FORMAT
from bus.model.keys import RecordKey
from bus.model.outcomes import Outcome
from bus.model.settings import CoreSettings
from bus.model.stored import Record
from bus.model.transitions import Finish, Refresh, Run, Sleep, Step, WaitForHolder
from bus.process import room
from bus.process.clock import Clock
from bus.replica.feeds import Feed, checksum_of, resource_version_in
from bus.replica.queue import WorkClass, WorkQueue
from bus.store.events import LISTED_HEADER
from bus.store.records import NO_RECORD, Known

_SIZE_OF_A_REFERENCE = 3 * 2**19
"""Its object is read live, and may be as large as etcd allows."""
_FINISHED_KEPT = 10_000
_BODY_BYTES_KEPT = 8 * 2**20
_BEATS_LEFT_TO_THE_OWNER = 2
_SCHEDULED_AT_ONCE = 1000


class Work:
    """One handler's unfinished business with one object or emitted event. Only `Pending` changes it."""

    __slots__ = (
        "checked",
        "checksum",
        "event_id_hash",
        "feed",
        "is_deletion",
        "is_first_run",
        "key",
        "known",
        "known_since",
        "message",
        "sequence",
        "size",
        "trusted_until",
    )

    def __init__(self, key: RecordKey, feed: Feed, known: Known, now: float) -> None:
        self.key, self.feed, self.known, self.known_since = key, feed, known, now
        self.sequence = self.checksum = self.event_id_hash = 0
        """Of the latest event; 0 if none is known."""
        self.size = 0
        """The bytes of that event, if it is a large one."""
        self.is_deletion = self.is_first_run = self.checked = False
        self.message: Message | None = None
        self.trusted_until = 0.0


class Pending:
    def __init__(
        self,
        settings: CoreSettings,
        clock: Clock,
        process: str,
        *,
        brake: str,
        owns: Callable[[RecordKey], bool],
        may_be_outdated: Callable[[str, int], bool],
        busy: Container[RecordKey],
        on_change: Callable[[], None],
    ) -> None:
        """Keys in `busy` are left out of the queue until they are scheduled again."""
        self._settings, self._clock, self._process, self._brake = settings, clock, process, brake
        self._owns, self._may_be_outdated, self._busy, self._on_change = (
            owns,
            may_be_outdated,
            busy,
            on_change,
        )
        # After this long an object may have been deleted, handled and swept, leaving no record to stop a run.
        self._trust = min(settings.lease, settings.sweep)
        self._work: dict[RecordKey, Work] = {}
        self._queue, self._large = WorkQueue[RecordKey](), WorkQueue[RecordKey]()
        """Large events wait apart, so that they hold up no others while there is no room for their bytes."""
        self._is_turn_of_large = False
        self._outdated: dict[RecordKey, None] = {}
        self._finished: OrderedDict[RecordKey, Known] = OrderedDict()
        """Recent records, which save a read when their object changes."""
        self._is_loading = True
        self._feeds: dict[str, Feed] = {}
        self._handled: set[int] = set()
        """While loading: a hash for each older record that leaves nothing to do about its event."""
        self._superseded: dict[RecordKey, Known] = {}
        """While loading: the other older records, such as those of earlier code."""
        self._body_bytes = 0

    def loaded(self) -> None:
        """Every stored event has been seen, and compared with its record."""
        self._is_loading, self._handled, self._superseded = False, set(), {}

    def _keep_finished(self, key: RecordKey, feed: Feed, known: Known) -> None:
        self._finished[key], self._feeds[key.route] = known, feed
        self._superseded.pop(key, None)
        if len(self._finished) <= _FINISHED_KEPT:
            return
        key, known = self._finished.popitem(last=False)
        if self._is_loading and (record := known.record):
            if _is_finished(self._feeds[key.route], record):
                self._handled.add(hash((key, record.echo or (record.sequence, record.checksum))))
            else:
                self._superseded[key] = known

    def _is_handled(self, key: RecordKey, message: Message) -> bool:
        if not self._handled or key in self._work or key in self._finished:
            return False
        names = message.event_id, (message.sequence, checksum_of(message))
        return any(hash((key, name)) in self._handled for name in names)

    def on_event(self, key: RecordKey, feed: Feed, message: Message) -> None:
        if self._is_handled(key, message):
            return
        work = self._work_on(key, feed)
        if message.sequence > work.sequence:
            is_recent = abs(self._clock.now() - message.stored_at) < self._trust
            self._set_event(work, message, keep_body=is_recent and self._has_room_for(key, message))
            is_listed = LISTED_HEADER in (message.headers or ())
            work.is_first_run = is_listed or (self._is_loading and not is_recent)
        self._schedule(work)

    def on_record(self, key: RecordKey, feed: Feed, known: Known, emitted: Message | None = None) -> None:
        """`emitted` is the event that a receipt is about, if it is at hand."""
        if known.revision <= self.known(key).revision:
            return
        if key in self._work or (known.record and not known.record.done):
            self.set_record(work := self._work_on(key, feed), known)
            if emitted:
                self._set_event(work, emitted, keep_body=self._has_room_for(key, emitted))
            self._schedule(work)
        elif feed.watch_id:
            self._keep_finished(key, feed, known)

    def _has_room_for(self, key: RecordKey, message: Message) -> bool:
        return self._body_bytes + len(message.data) <= _BODY_BYTES_KEPT and self._owns(key)

    def known(self, key: RecordKey) -> Known:
        work = self._work.get(key)
        return work.known if work else self._finished.get(key) or self._superseded.get(key, NO_RECORD)

    def set_record(self, work: Work, known: Known) -> None:
        work.known, work.known_since, work.checked = known, self._clock.monotonic(), False

    async def reread(self, work: Work) -> None:
        """Unlike a follower, a read can show that the record is gone."""
        before = work.known
        known = await work.feed.records.read(work.key)
        if work.known is before or known.revision > work.known.revision:
            self.set_record(work, known)

    async def refresh(self, work: Work) -> None:
        known, sequence, asked_at = work.known, work.sequence, self._clock.monotonic()
        message = await work.feed.latest(work.key, known.record)
        if work.sequence == sequence or (message and message.sequence >= work.sequence):
            self._set_event(work, message, keep_body=True)
            work.trusted_until = asked_at + self._settings.lease
            work.checked = work.known is known

    def _work_on(self, key: RecordKey, feed: Feed) -> Work:
        if not (work := self._work.get(key)):
            known = self._finished.pop(key, None) or self._superseded.pop(key, NO_RECORD)
            work = self._work[key] = Work(key, feed, known, self._clock.monotonic())
        return work

    def _set_event(self, work: Work, message: Message | None, *, keep_body: bool) -> None:
        self._drop_body(work)
        if not message:
            work.sequence = work.checksum = work.event_id_hash = work.size = 0
            return
        size = _SIZE_OF_A_REFERENCE if envelope.is_reference(message.data) else len(message.data)
        work.size = size if size > room.LARGE else 0
        work.sequence, work.checksum = message.sequence, checksum_of(message)
        work.event_id_hash = hash(message.event_id)
        work.is_deletion = message.event_header.startswith(envelope.DELETED)
        if keep_body:
            work.message, work.trusted_until = message, self._clock.monotonic() + self._trust
            self._body_bytes += len(message.data)

    def _drop_body(self, work: Work) -> None:
        if work.message:
            self._body_bytes -= len(work.message.data)
            work.message = None

    def next_step(self, work: Work) -> Step | None:
        """None if the event must wait until the bridge has compared it with the cluster."""
        now, moment = self._clock.now(), self._clock.monotonic()
        record = transitions.on_brake(work.known.record, self._brake, now)
        if record and record.echo and hash(record.echo) == work.event_id_hash:
            record = transitions.on_echo(record, work.sequence, work.checksum)
            # The usual case, which needs no look at the body.
            if _is_finished(work.feed, record):
                return Finish()
        body = work.message.data if work.message else None
        step = transitions.next_step(
            record,
            work.feed.arrival(work.sequence, work.checksum, body, record) if work.sequence else None,
            checked=work.checked,
            has_body=body is not None and moment < work.trusted_until,
            silence=moment - work.known_since,
            process=self._process,
            now=now,
            settings=self._settings,
        )
        # A deletion is the last word on its uid, so it cannot be outdated.
        is_live = work.sequence and work.feed.watch_id and not work.is_deletion
        if (
            is_live
            and isinstance(step, Run | Refresh)
            and self._may_be_outdated(work.feed.watch_id, work.sequence)
        ):
            return None
        if isinstance(step, Run) and work.message:
            return work.feed.before_run(record, step.record, work.message, now)
        return step

    def schedule(self, key: RecordKey, not_before: float = 0) -> None:
        if work := self._work.get(key):
            self._schedule(work, not_before)

    async def schedule_all(self) -> None:
        await self._schedule_each(list(self._work))

    async def schedule_outdated(self) -> None:
        keys, self._outdated = self._outdated, {}
        await self._schedule_each(keys)

    async def _schedule_each(self, keys: Iterable[RecordKey]) -> None:
        for count, key in enumerate(keys, 1):
            self.schedule(key)
            # Leases must be renewed meanwhile.
            if not count % _SCHEDULED_AT_ONCE:
                await asyncio.sleep(0)

    def _schedule(self, work: Work, not_before: float = 0) -> None:
        key = work.key
        if key in self._busy:
            return
        step = self.next_step(work)
        queue, other = (self._large, self._queue) if work.size else (self._queue, self._large)
        other.discard(key)
        if step is None or isinstance(step, Finish):
            self._drop_body(work)
            queue.discard(key)
            if step is None:
                self._outdated[key] = None
            else:
                self._keep_finished(key, work.feed, self._work.pop(key).known)
            return
        due, work_class = not_before, _class_of(work)
        if isinstance(step, Sleep | WaitForHolder):
            self._drop_body(work)
            due = max(due, step.until)
        elif work.size and self._body_bytes > _BODY_BYTES_KEPT:
            self._drop_body(work)
        record = work.known.record
        if not self._owns(key) and not (record and record.holder == self._process):
            due = max(due, self._clock.now()) + _BEATS_LEFT_TO_THE_OWNER * self._settings.heartbeat
            work_class = WorkClass.SPARE
        if due:
            queue.add_at(due, key, work_class, work.feed.lane(key))
        else:
            queue.add(key, work_class, work.feed.lane(key))
        self._on_change()

    def _queues(self, with_large: bool) -> tuple[WorkQueue[RecordKey], ...]:
        if not with_large:
            return (self._queue,)
        return (self._large, self._queue) if self._is_turn_of_large else (self._queue, self._large)

    @property
    def is_empty(self) -> bool:
        return not (self._queue or self._large)

    def pop(self, *, with_large: bool) -> Work | None:
        for queue in self._queues(with_large):
            if key := queue.pop(self._clock.now()):
                self._is_turn_of_large = queue is self._queue
                return self._work[key]
        return None

    def next_due(self, *, with_large: bool) -> float | None:
        times = (queue.next_due() for queue in self._queues(with_large))
        return min((due for due in times if due is not None), default=None)

    def changes_waiting(self, *lane: str) -> int:
        return sum(queue.length(WorkClass.CHANGE, lane) for queue in (self._queue, self._large))


def _is_finished(feed: Feed, record: Record) -> bool:
    """Whether nothing is left to do about the event that it names."""
    its_event = feed.arrival(record.sequence, record.checksum, None, record)
    return record.format <= FORMAT and transitions.on_arrival(record, its_event).done


def _class_of(work: Work) -> WorkClass:
    record = work.known.record
    if record and not record.done:
        if record.woken and not record.outcome:
            return WorkClass.WAKE
        if record.next_tick and record.due >= record.next_tick and work.sequence in (0, record.sequence):
            return WorkClass.TIMER
        if work.sequence in (0, record.sequence) and (record.outcome or record.deaths):
            return WorkClass.TIMER if record.outcome == Outcome.AGAIN else WorkClass.RETRY
    if work.is_deletion:
        return WorkClass.DELETION
    if record and record.wrote and work.message and resource_version_in(work.message.data) == record.wrote:
        return WorkClass.ECHO
    return WorkClass.FIRST_RUN if work.is_first_run else WorkClass.CHANGE
