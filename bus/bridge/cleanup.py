"""Bounds storage by removing what is no longer needed. It deletes by sequence, so news survives."""

from bus.model.declarations import Registration
from bus.model.keys import EventKey
from bus.process.clock import Clock
from bus.store.backlog import Backlog
from bus.store.streams import Store
from bus.telemetry.log import log


class Cleanup:
    def __init__(self, store: Store, clock: Clock) -> None:
        self._store, self._settings, self._clock = store, store.settings, clock
        self._swept_at = self._swept_thoroughly_at = clock.monotonic()

    async def sweep_if_due(self, backlog: Backlog, registrations: dict[str, Registration]) -> None:
        store = self._store
        if self._clock.monotonic() - self._swept_at <= self._settings.sweep:
            return
        await self._sweep_tombstones(backlog)
        while backlog.cleared_letters:
            await store.dead.delete(backlog.cleared_letters.pop())
        await store.remove_unused_consumers(backlog.declarations.values())
        for instance, dry in registrations.items():
            armed = registrations.get(dry.declaration.name)
            if armed and armed.seen_at - dry.seen_at > self._settings.abandoned_after:
                log.info("forgetting a dry run whose reactor is armed", reactor=dry.declaration.name)
                await store.forget(instance)
        self._swept_at = self._clock.monotonic()

    async def _sweep_tombstones(self, backlog: Backlog) -> None:
        store, settings, now = self._store, self._settings, self._clock.now()
        for event_key, (sequence, stored_at) in list(backlog.tombstones.items()):
            record_keys = backlog.record_keys(event_key)
            unhandled = [str(key) for key in record_keys if backlog.is_open(key)]
            if now - stored_at < (settings.tombstone_ttl if unhandled else settings.sweep):
                continue
            if unhandled:
                log.warning("a deletion expired before it was handled", records=unhandled)
            await store.events.delete(sequence)
            backlog.drop(event_key)
            for key in record_keys:
                record, revision = await store.records.read(key)
                if record and record.sequence <= sequence and (record.done or unhandled):
                    await store.records.delete(revision)

    async def sweep_thoroughly_if_due(self) -> bool:
        """Reads whole streams, for what no event points to. Returns whether it did."""
        store, settings, now = self._store, self._settings, self._clock.now()
        if self._clock.monotonic() - self._swept_thoroughly_at <= settings.resync:
            return False
        async for sequence in store.state.expired(now):
            await store.state.delete(sequence)
        # Newer records may belong to events or routes that the readings below miss.
        last_record = await store.records.last_sequence()
        on_bus = {hash(key) async for key, _ in store.events.headers()}
        watch_of = {
            (instance, route.id): route.watch.id
            for instance, registration in (await store.control.registrations()).items()
            for route in registration.declaration.routes
            if route.watch
        }
        async for key, (record, revision), stored_at in store.records.scan():
            watch_id = watch_of.get(key[:2], "")
            if revision > last_record or (watch_id and hash(EventKey(watch_id, key.tail)) in on_bus):
                continue
            # An unfinished one without an event is the replay of a deletion, or a wake that came early.
            is_awaited = watch_id and record and not record.done
            if now - stored_at > (settings.tombstone_ttl if is_awaited else settings.sweep):
                await store.records.delete(revision)
        self._swept_thoroughly_at = self._clock.monotonic()
        return True
