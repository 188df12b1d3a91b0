"""Readies `dev`'s own bus for new code. Only for a reactor whose one process is known to be dead."""

import contextlib
import time

from msgspec.structs import replace

from bus.model.errors import Conflict
from bus.model.stored import Record
from bus.store.streams import opened


def reopened(record: Record, now: float) -> Record:
    """Work that was running, failing or dead-lettered is due at once, with all its attempts."""
    if not (record.holder or record.lettered or record.failures or record.waits or record.deaths):
        return record
    fresh = replace(record, attempts=0, failures=0, first_failure=0, waits=0, conflicts=0, deaths=0)
    return replace(fresh, holder="", done=False, due=now, not_before=0, started_at=0)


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
                if known.record and (record := reopened(known.record, time.time())) is not known.record:
                    with contextlib.suppress(Conflict):
                        await table.write(key, record, known.revision)
