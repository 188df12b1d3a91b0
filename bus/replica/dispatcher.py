"""Takes each delivery to the point where it can be acknowledged or put to sleep."""

import asyncio
import contextlib
import time
from collections.abc import Coroutine
from typing import Any

import msgspec

from bus.model import transitions
from bus.model.declarations import FORMAT, Declaration
from bus.model.errors import Conflict, Postponed, Unavailable
from bus.model.outcomes import died
from bus.model.stored import Record
from bus.process import health
from bus.process.main import NAME
from bus.replica.claim import Runner
from bus.replica.delivery import Delivery
from bus.replica.lease import Known, LeaseLost, Records
from bus.replica.slots import Gate
from bus.store.streams import Store
from bus.telemetry.log import log

_WAKE_WAITS = 300.0


class Worker:
    def __init__(self, store: Store, declaration: Declaration, runner: Runner) -> None:
        self._settings, self._version, self._runner = store.settings, declaration.version, runner
        self._records, self._receipts = Records(store.records), Records(store.receipts)
        self._gate = Gate(store.settings.concurrency)
        self._lanes: dict[str, list[Delivery]] = {}
        """For each record, the delivery in hand and those that wait behind it."""
        self._tasks: set[asyncio.Task[None]] = set()
        self.accepting = False

    def receive(self, delivery: Delivery) -> None:
        lane = self._lanes.setdefault(delivery.key, [])
        outdated = [waiting for waiting in lane[1:] if _replaces(delivery, waiting)]
        lane.append(delivery)
        for waiting in outdated:
            lane.remove(waiting)
            waiting.leave_window()
            if waiting.carrier and delivery.carrier and waiting.carrier.sequence < delivery.carrier.sequence:
                self.start(waiting.finish(None))
        if len(lane) == 1:
            self.start(self._work_through(lane))

    @property
    def nudged(self) -> int:
        return sum(not delivery.carrier for lane in self._lanes.values() for delivery in lane)

    def start(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def keep_alive(self) -> None:
        heartbeat = self._settings.heartbeat
        while True:
            health.beat("worker", next_within=60 + heartbeat)
            await asyncio.sleep(heartbeat)
            self._runner.tick()
            long_ago = time.monotonic() - heartbeat / 2
            for delivery in [each for lane in self._lanes.values() for each in lane]:
                if delivery.received_at < long_ago:
                    await delivery.keep()

    async def drain(self) -> None:
        """Lets running handlers finish, and hands everything else back."""
        self.accepting = False
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=self._settings.drain)
        self._runner.interrupt_all(Unavailable("the process was stopped"))
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=2)

    async def _work_through(self, lane: list[Delivery]) -> None:
        key = lane[0].key
        try:
            while lane:
                await lane[0].finish(await self._outcome_of(lane[0]))
                lane.pop(0)
        finally:
            del self._lanes[key]

    async def _outcome_of(self, delivery: Delivery) -> float | None:
        try:
            return await self._advance(delivery)
        except (Postponed, LeaseLost):
            return self._settings.heartbeat
        except Exception as error:
            # Nothing about one event may stop the others (P4).
            log.error("cannot process an event; it will come again", key=delivery.key, cause=repr(error))
            return self._settings.parked_retry

    async def _advance(self, delivery: Delivery) -> float | None:
        """Returns how long the delivery must sleep, or None if it is finished."""
        if not delivery.event and not await delivery.refresh():
            if delivery.event or not delivery.wake or not delivery.carrier:
                return None
            # A wake can overtake its object, as when the bridge is still listing that kind.
            age = time.time() - delivery.carrier.stored_at
            return max(age / 2, self._settings.heartbeat) if age < _WAKE_WAITS else None
        key, records = delivery.key, self._records if delivery.route.watch else self._receipts
        known, is_guess, has_waited = records.guess(key), True, False
        while self.accepting and delivery.is_current:
            record, arrival = known.record, delivery.arrival(self._version)
            if record and not delivery.route.watch:
                arrival = arrival._replace(sequence=record.sequence)
            wanted = transitions.updated(record, arrival)
            is_doubtful = record is not None and arrival.seems_older_than(record)
            if is_guess and record and (wanted is record or is_doubtful or record.holder):
                known, is_guess = await records.read(key), False
                continue
            if record and record.format > FORMAT:
                return self._settings.parked_retry
            if is_doubtful or has_waited:
                if not await delivery.refresh():
                    return None
                if delivery.route.watch:
                    wanted = transitions.updated(record, delivery.arrival(self._version))
            if record and record.holder not in ("", NAME):
                known, has_waited = await self._outlast(delivery, records, record, known.revision), True
                continue
            if wanted.done:
                await self._note_repeat(delivery, records, wanted, known.revision)
                return None
            if (remaining := wanted.due - time.time()) > 0:
                return remaining
            try:
                async with self._gate.slot(wanted.deaths):
                    if not self.accepting or not delivery.is_current:
                        break
                    # By now the object may be deleted, handled and swept, leaving no record to stop us.
                    if not has_waited and time.monotonic() - delivery.received_at > self._settings.lease:
                        has_waited = True
                        continue
                    settled = (await self._runner.run(delivery, records, wanted, known.revision)).record
            except Conflict:
                known, is_guess = await records.read(key), False
                continue
            assert settled
            return None if settled.done else max(settled.due - time.time(), 0)
        return 0

    async def _outlast(self, delivery: Delivery, records: Records, held: Record, revision: int) -> Known:
        """Waits for the record to change. A holder that stays silent is dead: no clocks are compared."""
        delivery.leave_window()
        silent_since, pause = time.monotonic(), 0.01
        while True:
            await asyncio.sleep(pause := min(pause * 2, self._settings.heartbeat / 2))
            silence = time.monotonic() - silent_since
            latest = await records.read(delivery.key)
            if latest.revision != revision or not self.accepting or not delivery.is_current:
                return latest
            if silence > self._settings.lease:
                with contextlib.suppress(Conflict):
                    latest = await records.write(delivery.key, died(held), revision)
                    log.warning("took over from a replica that died", holder=held.holder, key=delivery.key)
                    return latest

    async def _note_repeat(self, delivery: Delivery, records: Records, done: Record, revision: int) -> None:
        """A repeat of an emitted event would otherwise count as backlog for ever."""
        if not delivery.route.watch and delivery.event and delivery.event.sequence > done.sequence:
            with contextlib.suppress(Conflict):
                repeat = msgspec.structs.replace(done, sequence=delivery.event.sequence)
                await records.write(delivery.key, repeat, revision)


def _replaces(new: Delivery, waiting: Delivery) -> bool:
    if not new.carrier or not waiting.carrier:
        return not waiting.carrier
    return new.feed is waiting.feed and new.carrier.sequence >= waiting.carrier.sequence
