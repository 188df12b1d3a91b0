"""Puts on the bus what a bridge and reactors would, in whatever amount."""

import asyncio
import contextlib
import os
import time
from unittest import mock

from bus.model import keys
from bus.model.declarations import Declaration, Registration, Route, Watch
from bus.model.keys import RecordKey
from bus.model.stored import JournalEntry, Plan, PlannedWrite, Write
from bus.store.streams import opened

WATCH = Watch("v1", "ConfigMap")
ROUTE = Route("handle", WATCH)
_BEGUN_AT = time.time() - 200


@contextlib.asynccontextmanager
async def store_of(env):
    """With a reactor `big` and its dry run."""
    with mock.patch.dict(os.environ, env):
        async with opened("test") as store:
            await store.ready()
            for dry_run in (False, True):
                declaration = Declaration(
                    name="big", version="1", dry_run=dry_run, routes=(ROUTE,), access=(), bridge_access=()
                )
                registration = Registration(declaration=declaration, installed_at=1, seen_at=time.time())
                await store.control.registration(declaration.instance).write(registration)
            yield store


def place_of(number):
    return f"team-{number % 200}", f"settings-of-service-{number}"


def key_of(number, dry_run=False):
    tail = keys.object_key(*place_of(number), f"{number:08x}-1111-2222-3333-444444444444")
    return RecordKey(keys.instance_name("big", dry_run), ROUTE.id, tail)


def plan_of(number):
    """Even numbers are deletions."""
    if number % 2:
        write = Write("update", "ConfigMap", *place_of(number), diff=f'+ data.size: "{number}"\n' * 10)
    else:
        write = Write(
            "delete", "ConfigMap", *place_of(number), reason=f"nobody has used it for {number} days"
        )
    title = f"ConfigMap {'/'.join(place_of(number))}"
    return Plan("handle", title, time.time(), "it is out of date", [PlannedWrite(f"{number:016x}", write)])


async def add_to_journal(store, number, reactor="big", dry_run=False):
    """Their times are those of a thousand entries a second, and the dry run's come later."""
    plan = plan_of(number)
    entry = JournalEntry(
        at=_BEGUN_AT + number / 1000 + 100 * dry_run,
        reactor=reactor,
        dry_run=dry_run,
        handler=plan.handler,
        object=plan.object,
        outcome="done",
        explanation="",
        writes=[plan.writes[0].write],
        trace_id=f"{number:032x}",
    )
    await store.journal.add(("ConfigMap", *place_of(number)), entry)


async def for_each(numbers, put):
    for start in range(0, len(numbers), 200):
        await asyncio.gather(*map(put, numbers[start : start + 200]))
