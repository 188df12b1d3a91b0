"""What must be stored before a deploy is registered, so that it repeats nothing and loses nothing (P15)."""

from collections.abc import Callable

from msgspec.structs import replace

from bus.model import deploys, former_finalizers, keys
from bus.model.declarations import Declaration, Registration
from bus.model.errors import Conflict
from bus.store.control import Reading
from bus.store.handover import Handing
from bus.store.streams import Store
from bus.telemetry.log import log


async def prepare(
    store: Store,
    ours: Registration,
    earlier: Reading[Registration],
    now: float,
    on_progress: Callable[[], None] = lambda: None,
) -> Registration:
    """Returns what is to be registered. Raises Conflict if `earlier` has been replaced meanwhile."""
    found, name, instance = earlier.value, ours.declaration.name, ours.declaration.instance
    if any(each.releases for each in ours.declaration.routes):
        everyone = (await store.control.registrations()).values()
        ours = former_finalizers.freed(ours, former_finalizers.taken_over(ours, everyone))
    dry = await _dry_run_of(store, ours.declaration)
    if not found:
        await _resume_forgotten(store, ours.declaration, has_dry_run=dry is not None)
    arming, alone_since = False, 0.0
    if dry:
        armed = await _presence(store, found) if found else None
        arming = deploys.is_arming(armed, await _presence(store, dry), store.settings.abandoned_after)
        alone_since = max(dry.installed_at, armed.last_seen) if armed else 0
    handovers = deploys.handovers(ours, found, dry, arming=arming)
    has_other_watches = ours.predecessors and found and ours.predecessors != found.predecessors
    if not (handovers or has_other_watches):
        return ours
    # Read before anybody has registered, so that no event of the new replicas' own time is passed over.
    up_to = await store.emitted.last_sequence()
    if (await store.control.registration(instance).read()).revision != earlier.revision:
        raise Conflict("another replica has registered")
    handing, cursors, since = Handing(store, ours.declaration, now, up_to, on_progress), {}, {}
    await handing.take_letters_of_deletions(ours.predecessors)
    for each in handovers:
        cursors[each.route.id] = await handing.carry_out(each, alone_since)
        if dry and each.dry_run and each.route.schedule:
            since[each.route.id] = dry.scheduled_at.get(each.dry_run[0].id, now)
    in_use = {each.id for each in (*ours.declaration.routes, *(each.route for each in ours.retired))}
    await store.cursors.advance(instance, cursors, keeping=in_use)
    for route in (each.route for each in handovers if cursors[each.route.id].sequence):
        await store.emitted.remove_consumer(instance, route)
        log.info(
            "passing over the events that the reactor or its dry run has dealt with",
            handler=route.handler,
            to_run_them=f"kubereactor rewind {name} --handler {route.handler} --since 7d",
        )
    return replace(ours, scheduled_at=ours.scheduled_at | since, armed_at=now if arming else ours.armed_at)


async def before_forgetting_dry_run(store: Store, reactor: str, now: float) -> None:
    """If it has stood in for the armed reactor, that takes over now, while the records are there."""
    document = store.control.registration(reactor)
    while (earlier := await document.read()).value:
        try:
            if (ours := await prepare(store, earlier.value, earlier, now)) != earlier.value:
                await document.write(ours, replaces=earlier.revision)
        except Conflict:
            continue
        return


async def _dry_run_of(store: Store, declaration: Declaration) -> Registration | None:
    """None too if only watched objects are handled, which an armed reactor looks at afresh."""
    if declaration.dry_run or all(each.source.changes_of for each in declaration.routes):
        return None
    return (await store.control.registration(keys.instance_name(declaration.name, dry_run=True)).read()).value


async def _resume_forgotten(store: Store, declaration: Declaration, *, has_dry_run: bool) -> None:
    forgotten = [declaration.instance]
    if not (has_dry_run or declaration.dry_run):
        forgotten.append(keys.instance_name(declaration.name, dry_run=True))
    if readers := [each for each in declaration.routes if each.source.in_log]:
        for each in forgotten:
            await store.cursors.resume(declaration.instance, readers, each)


async def _presence(store: Store, found: Registration) -> deploys.SeenRegistration:
    beaten_at = (await store.control.replicas(found.declaration.instance).read()).stored_at
    return deploys.SeenRegistration(found, max(found.seen_at, beaten_at))
