"""Bounds storage by removing what is no longer needed. It deletes by sequence, so news survives."""

import re
import time

from bus.model import stored
from bus.model.declarations import Registration
from bus.model.stored import Record, StateValue
from bus.store.backlog import Backlog
from bus.store.streams import Store
from bus.telemetry.log import log

_OUR_CONSUMER = re.compile(r"(?P<instance>[a-z0-9-]+(_dry-run)?)_[0-9a-f]{10}_([0-9a-f]{6}|log)")


async def sweep(store: Store, progress: Backlog, registrations: dict[str, Registration]) -> None:
    await _sweep_tombstones(store, progress)
    while progress.cleared_letters:
        await store.dead.delete(progress.cleared_letters.pop())
    await _sweep_consumers(store, registrations)
    for instance, dry in registrations.items():
        armed = registrations.get(dry.declaration.name)
        if armed and armed.seen_at - dry.seen_at > store.settings.abandoned_after:
            log.info("forgetting a dry run whose reactor is armed", reactor=dry.declaration.name)
            await store.forget(instance)


async def _sweep_tombstones(store: Store, progress: Backlog) -> None:
    now, settings = time.time(), store.settings
    for event_key, (sequence, stored_at) in list(progress.tombstones.items()):
        record_keys = progress.record_keys(event_key)
        unhandled = [key for key in record_keys if progress.is_open(key)]
        if now - stored_at < (settings.tombstone_ttl if unhandled else settings.sweep):
            continue
        if unhandled:
            log.warning("a deletion expired before it was handled", records=unhandled)
        await store.events.delete(sequence)
        progress.drop(event_key)
        for key in record_keys:
            record, revision = await store.records.read(key, Record)
            if record and record.sequence <= sequence and (record.done or unhandled):
                await store.records.delete(revision)


async def _sweep_consumers(store: Store, registrations: dict[str, Registration]) -> None:
    declarations = [each.declaration for each in registrations.values()]
    in_use = {declaration.consumer(route) for declaration in declarations for route in declaration.routes}
    for stream in (store.events, store.emitted):
        for name in await stream.consumer_names():
            ours = _OUR_CONSUMER.fullmatch(name)
            if ours and ours["instance"] in registrations and name not in in_use:
                await stream.delete_consumer(name)


async def sweep_thoroughly(store: Store) -> None:
    """Reads whole streams, for what no event points to: a killed server can bring deleted records back."""
    now = time.time()
    async for message in store.state.scan():
        if (held := stored.decode(message.data, StateValue)) and held.expired(now):
            await store.state.delete(message.sequence)
    # Newer records may belong to events or routes that the readings below miss.
    last_record = (await store.records.state())["last_seq"]
    on_bus = {hash(message.key) async for message in store.events.scan(headers_only=True)}
    watch_of = {
        (instance, route.id): route.watch.id
        for instance, registration in (await store.registrations()).items()
        for route in registration.declaration.routes
        if route.watch
    }
    async for message in store.records.scan():
        instance, route_id, tail = [*message.key.split(".", 2), "", ""][:3]
        watch_id = watch_of.get((instance, route_id))
        if message.sequence > last_record or hash(f"{watch_id}.{tail}") in on_bus:
            continue
        record = stored.decode(message.data, Record)
        # An unfinished one without an event is the replay of a deletion.
        is_replay = watch_id and record and not record.done
        if now - message.stored_at > (store.settings.tombstone_ttl if is_replay else store.settings.sweep):
            await store.records.delete(message.sequence)
