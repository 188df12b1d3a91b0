"""Gives the prefix to another cluster, on purpose (P11)."""

import time

import msgspec

from bus.admin.lookup import declarations
from bus.kube.client import Kube
from bus.model.errors import ApiError, UserError
from bus.rpc import presence
from bus.store.streams import Store


async def move_cluster(store: Store, *, keep_work: bool, confirmed: bool) -> str:
    """Moves to the kubeconfig's cluster, and says what happened. An interrupted move can be repeated."""
    kube, prefix = Kube(store.settings, "kubereactor-move"), f"the prefix {store.settings.prefix!r}"
    try:
        ours = await kube.identity()
    except ApiError as error:
        raise UserError(str(error)) from error
    finally:
        await kube.transport.close()
    if not ours.marks:
        raise UserError(f"the cluster at {ours.server} does not say which it is; use other credentials")
    owner = (await store.control.cluster.read()).value
    if owner and owner.is_same_as(ours):
        return f"{prefix} already belongs to the cluster at {ours.server}; nothing was changed"
    move = f"from {owner.shown_beside(ours)} to {ours.shown_beside(owner)}" if owner else f"to {ours.server}"
    if not confirmed:
        effect = (
            "Objects on the bus that the new cluster lacks would reach handlers as deletions"
            if keep_work
            else "The objects, emitted events, timers and retries on the bus would be dropped"
        )
        raise UserError(f"this would move {prefix} {move}. {effect}. Add --yes to do it")
    alive = await presence.everyone(store, await declarations(store))
    if running := sorted(each.process for each in alive):
        raise UserError(f"stop every bridge and reactor first; still running: {', '.join(running)}")
    if not keep_work:
        await store.drop_work()
        await _restart_schedules(store)
    # Last, so that the new cluster's processes are refused until the old work is gone.
    await store.control.cluster.write(ours)
    return f"moved {prefix} {move}"


async def _restart_schedules(store: Store) -> None:
    for instance, found in (await store.control.registrations()).items():
        # Without its record, a schedule would run its last tick again, or report it as missed.
        if since := dict.fromkeys(found.scheduled_at, time.time()):
            await store.control.registration(instance).write(
                msgspec.structs.replace(found, scheduled_at=since)
            )
