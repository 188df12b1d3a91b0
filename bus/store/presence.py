"""Which processes are alive now. They answer a ping, so nothing has to expire."""

import asyncio
import contextlib
from collections.abc import Callable

import msgspec

from bus.jetstream.connection import Msg, Unsendable
from bus.model import stored
from bus.model.declarations import Declaration
from bus.model.errors import Unavailable
from bus.model.messages import Presence, ProcessState
from bus.model.text import clip
from bus.process import health
from bus.store.streams import Store

_PATIENCE = 1.0
_MOST_PROBLEMS = 10


async def ping(store: Store) -> list[Presence]:
    inbox, answers = store.connection.new_inbox(), list[Msg]()
    async with store.connection.listening(inbox, answers.append):
        await store.connection.publish(store.subject("ping"), b"", reply=inbox)
        await asyncio.sleep(_PATIENCE)
    return [found for answer in answers if (found := stored.decode(answer.data, Presence))]


async def answer_pings(
    store: Store, process: str, declaration: Declaration | None, state: Callable[[], ProcessState]
) -> None:
    pings: asyncio.Queue[Msg] = asyncio.Queue()
    async with store.connection.listening(store.subject("ping"), pings.put_nowait):
        while True:
            if (reply := (await pings.get()).reply).startswith("_INBOX"):
                room = store.connection.largest_body // 2
                problems = [
                    clip(each, room // _MOST_PROBLEMS // 2) for each in health.problems()[:_MOST_PROBLEMS]
                ]
                ours = Presence(
                    process=process,
                    declaration=declaration and _fitting(declaration, room),
                    state=state(),
                    problems=problems,
                )
                with contextlib.suppress(Unavailable, Unsendable):
                    await store.connection.publish(reply, msgspec.json.encode(ours))


def _fitting(declaration: Declaration, room: int) -> Declaration:
    """A large one says which kinds it watches but not where, and if need be only what it is called."""
    if len(msgspec.json.encode(declaration)) <= room:
        return declaration
    replace = msgspec.structs.replace
    routes = dict.fromkeys(
        replace(each, watch=each.watch and replace(each.watch, namespace=None)) for each in declaration.routes
    )
    shorter = replace(declaration, routes=tuple(routes), access=(), bridge_access=(), namespaces=())
    return shorter if len(msgspec.json.encode(shorter)) <= room else replace(shorter, routes=())
