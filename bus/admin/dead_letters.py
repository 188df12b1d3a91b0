"""Finding, replaying and removing dead letters."""

from bus.admin.lookup import declarations, split_path
from bus.model.errors import UserError
from bus.model.stored import DeadLetter, Wake
from bus.store.dead_letters import StoredLetter
from bus.store.streams import Store


async def find(store: Store, ids: list[str], reactor: str | None, path: str | None) -> list[StoredLetter]:
    namespace, name = split_path(path) if path is not None else (None, None)
    every = await store.dead.every()
    if unknown := set(ids) - {each.letter.id for each in every}:
        raise UserError(f"no dead letter has the id {min(unknown)}; `kubereactor dead list` shows the ids")
    if reactor is not None and not any(each.letter.reactor == reactor for each in every):
        await declarations(store, reactor)
    return [
        each
        for each in every
        if (not ids or each.letter.id in ids)
        and reactor in (None, each.letter.reactor)
        and name in (None, each.letter.name)
        and namespace in (None, each.letter.namespace)
    ]


async def replay(store: Store, chosen: list[StoredLetter]) -> list[DeadLetter]:
    """Returns the letters that have no handler any more. A letter stays until its handler succeeds."""
    routes = {(each.instance, route.id) for each in await declarations(store) for route in each.routes}
    orphans = []
    for key, _, letter in chosen:
        if (key.instance, key.route) in routes:
            event = letter.event if isinstance(letter.event, dict) else None
            await store.inbox.put(key, Wake(replay=True, sequence=letter.sequence, event=event))
        else:
            orphans.append(letter)
    return orphans


async def purge(store: Store, chosen: list[StoredLetter]) -> None:
    for each in chosen:
        await store.dead.delete(each.sequence)
