"""Readies `dev`'s own bus for new code. Only for a reactor whose one process is known to be dead."""

import contextlib
import time

from bus.model.errors import Conflict
from bus.model.transitions import on_reload
from bus.store.streams import opened


async def take_over(old_instance: str, new_instance: str) -> None:
    """Spares the new process the wait for the old one's leases, share and back-offs."""
    async with opened("kubereactor dev") as store:
        await store.ready()
        if new_instance != old_instance:
            await store.forget(old_instance)
            return
        await store.control.replicas(old_instance).remove()
        for table in (store.records, store.receipts):
            for key, known, _ in [each async for each in table.scan(old_instance)]:
                if known.record and (record := on_reload(known.record, time.time())) is not known.record:
                    with contextlib.suppress(Conflict):
                        await table.write(key, record, known.revision)
