"""Asks a running replica for a preview of one event: to run its handler once, and change nothing."""

import asyncio

import msgspec

from bus.jetstream.connection import NoResponders
from bus.model import keys, stored
from bus.model.captures import PreviewAnswer, PreviewRequest
from bus.model.declarations import Declaration
from bus.model.errors import UserError
from bus.rpc import protocol
from bus.store.streams import Store

_TIME_BESIDE_THE_HANDLER = 30


class NoReplica(UserError):
    """No replica of the registered version listens."""


def subject(store: Store, declaration: Declaration) -> str:
    """It names the version and routes, so that a replica which stands by for another is not asked."""
    ids = sorted(route.id for route in declaration.routes)
    version = msgspec.json.encode([declaration.version, declaration.revision, ids])
    return store.subject("preview", declaration.instance, keys.digest(version))


async def ask(store: Store, declaration: Declaration, question: PreviewRequest) -> PreviewAnswer:
    """Raises NoReplica, UserError if no usable answer comes, or Unavailable."""
    deadline = next((each.deadline for each in declaration.routes if each.id == question.route), None)
    patience = (deadline or store.settings.deadline) + _TIME_BESIDE_THE_HANDLER
    try:
        async with asyncio.timeout(patience):
            data = await protocol.ask(
                store.connection, subject(store, declaration), msgspec.json.encode(question)
            )
    except NoResponders as error:
        raise NoReplica(f"no replica of {declaration.name} is running") from error
    except TimeoutError as error:
        raise UserError(f"{declaration.name} did not answer within {patience:g}s") from error
    if (answer := stored.decode(data, PreviewAnswer)) is None:
        raise UserError(f"the answer of {declaration.name} cannot be read")
    return answer
