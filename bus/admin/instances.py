"""A reactor's dry run and its armed instance share a name, so an action must know which of them is meant.

`of_dry_run` is True for dry runs, False for armed instances, and None if the person has not said.
"""

import time
from collections.abc import Collection

from bus.admin.lookup import declarations
from bus.model.declarations import Declaration
from bus.model.errors import UserError
from bus.model.text import title
from bus.rpc import presence
from bus.store.streams import Store


async def meant(store: Store, reactor: str | None, of_dry_run: bool | None) -> list[Declaration]:
    """As `declarations`, without the other kind of instance. Raises UserError if that leaves none."""
    found = await declarations(store, reactor)
    chosen = [each for each in found if of_dry_run in (None, each.dry_run)]
    if found and not chosen:
        wanted = "dry run" if of_dry_run else "armed instance"
        raise UserError(f"{f'{reactor} has no' if reactor else 'no reactor has any'} {wanted} on this bus")
    return chosen


async def is_working(store: Store, instance: str) -> bool:
    """By its heartbeat, which is quicker than a ping. A replica that is paused or starting has none."""
    working, _, at = await store.control.replicas(instance).read()
    return bool(working and working.beats) and time.time() - at < store.settings.lease


async def delays(store: Store, titles: Collection[str]) -> list[str]:
    """For whoever has just given these instances work: a sentence on each that will not begin it now."""
    found = [each for each in await declarations(store) if title(each.name, each.dry_run) in titles]
    silent = [each for each in found if not await is_working(store, each.instance)]
    alive = {each.instance for each in (await presence.census(store, silent)).alive} if silent else set()
    sentences = []
    for each in found:
        causes = {}
        if await store.control.is_paused(each.name, each.dry_run):
            causes["is paused"] = "it is resumed"
        if each in silent and each.instance not in alive:
            causes["has no replica"] = "a replica starts"
        if causes:
            cause, end = " and ".join(causes), " and ".join(causes.values())
            sentences.append(f"{title(each.name, each.dry_run)} {cause}, so nothing runs until {end}")
    return sentences


def require_one_each(reached: set[tuple[str, bool]], how: str = "--of-dry-run or --of-armed") -> None:
    """Takes pairs of a name and `dry_run`. Raises UserError if both instances of a reactor are among them."""
    if both := sorted(name for name, dry_run in reached if dry_run and (name, False) in reached):
        raise UserError(
            f"this would reach both the dry run and the armed instance of {', '.join(both)}: "
            f"say which with {how}"
        )
