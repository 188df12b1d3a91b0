"""Finding, replaying and removing dead letters."""

from typing import NamedTuple

from bus.admin.lookup import declarations, split_path
from bus.model import stored
from bus.model.errors import UserError
from bus.model.stored import DeadLetter, Wake
from bus.store.streams import Store


class Stored(NamedTuple):
    key: str
    sequence: int
    letter: DeadLetter


async def find(store: Store, ids: list[str], reactor: str | None, path: str | None) -> list[Stored]:
    namespace, name = split_path(path) if path is not None else (None, None)
    by_key = {message.key: message async for message in store.dead.scan()}
    every = [
        Stored(key, message.sequence, letter)
        for key, message in by_key.items()
        if (letter := stored.decode(message.data, DeadLetter))
    ]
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


async def replay(store: Store, chosen: list[Stored]) -> list[DeadLetter]:
    """Returns the letters that have no handler any more. A letter stays until its handler succeeds."""
    routes = {(each.instance, route.id) for each in await declarations(store) for route in each.routes}
    orphans = []
    for key, _, letter in chosen:
        if tuple(key.split(".")[:2]) in routes:
            event = letter.event if isinstance(letter.event, dict) else None
            await store.wake(key, Wake(replay=True, sequence=letter.sequence, event=event))
        else:
            orphans.append(letter)
    return orphans


async def purge(store: Store, chosen: list[Stored]) -> None:
    for each in chosen:
        await store.dead.delete(each.sequence)
