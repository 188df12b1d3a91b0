"""Sends one wake to many records."""

import asyncio
from collections.abc import Sequence

from bus.admin.lookup import OnProgress
from bus.model.keys import RecordKey
from bus.model.stored import Wake
from bus.process.tasks import end_all
from bus.store.streams import Store

_IN_FLIGHT = 256


async def send(store: Store, keys: Sequence[RecordKey], wake: Wake, on_progress: OnProgress) -> None:
    """Returns once all are stored. After an error some may have been, and it is safe to send all again."""
    left, sent = iter(keys), 0

    async def keep_sending() -> None:
        nonlocal sent
        for key in left:
            await store.inbox.put(key, wake)
            sent += 1
            on_progress(sent, len(keys))

    senders = [asyncio.create_task(keep_sending()) for _ in keys[:_IN_FLIGHT]]
    try:
        await asyncio.gather(*senders)
    finally:
        await end_all(senders)
