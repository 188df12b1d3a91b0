"""Asks a running replica to look at one event: to run its handler once, and change nothing."""

import asyncio

import msgspec

from bus.jetstream.connection import NoResponders
from bus.model import keys, stored
from bus.model.captures import Look, Question
from bus.model.declarations import Declaration
from bus.model.errors import UserError
from bus.store import parts
from bus.store.streams import Store

_TIME_BESIDE_THE_HANDLER = 30


class NobodyLooks(UserError):
    """No replica of the registered version listens."""


def subject(store: Store, declaration: Declaration) -> str:
    """Under `fresh`, where the first release's NATS users let a reactor listen and no tester publish.

    It names the version and routes, so that a replica which stands by for another version is not asked.
    """
    revision = [declaration.revision] if declaration.revision else []
    ids = sorted(route.id for route in declaration.routes)
    version = msgspec.json.encode([declaration.version, ids, *revision])
    return store.subject("fresh", f"{declaration.instance}_look-{keys.digest(version)}")


async def ask(store: Store, declaration: Declaration, question: Question) -> Look:
    """Raises NobodyLooks, UserError if no usable answer comes, or Unavailable."""
    route = next(each for each in declaration.routes if each.id == question.route)
    patience = (route.deadline or store.settings.deadline) + _TIME_BESIDE_THE_HANDLER
    try:
        async with asyncio.timeout(patience):
            data = await parts.ask(
                store.connection, subject(store, declaration), msgspec.json.encode(question)
            )
    except NoResponders as error:
        raise NobodyLooks(f"no replica of {declaration.name} is running") from error
    except TimeoutError as error:
        raise UserError(f"{declaration.name} did not answer within {patience:g}s") from error
    if (look := stored.decode(data, Look)) is None:
        raise UserError(f"what answers as {declaration.name} is not a reactor of this release")
    return look
