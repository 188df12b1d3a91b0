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
from bus.process import health
from bus.store.streams import Store

_PATIENCE = 1.0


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
                ours = Presence(
                    process=process, declaration=declaration, state=state(), problems=health.problems()
                )
                with contextlib.suppress(Unavailable, Unsendable):
                    await store.connection.publish(reply, msgspec.json.encode(ours))
