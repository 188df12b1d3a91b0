"""Masks what earlier releases left in clear on the bus: in events, `event.previous`, dead letters and plans.

It runs once, before the watches start. They would replace the events of living objects too, but as changes,
and every handler would run again. The journal and the audit are never rewritten: their entries expire.
"""

import contextlib
import functools
import re
import zlib
from typing import Any

import msgspec

from bus.bridge.pacing import WatchPacer
from bus.bridge.publisher import Publisher
from bus.jetstream.connection import Unsendable
from bus.model import envelope, environment, keys
from bus.model.declarations import Watch
from bus.model.errors import ApiError, Conflict
from bus.model.keys import EventKey
from bus.model.masking import MASK, Scrubber, masked
from bus.model.objects import decode_json, identity_problem
from bus.model.stored import DeadLetter, Flag, PlannedWrite
from bus.process.clock import Clock
from bus.store.migrations import wait_for_old_replicas
from bus.store.streams import Store
from bus.telemetry.log import log

_RULES = "2"
"""Raise it whenever the bus is to hold less."""
_VARIABLE_IN_DIFF = re.compile(r"^([-+] \S*[eE]nv\w*\[\d+\]\.value): .*", re.MULTILINE)


async def remask(store: Store, publisher: Publisher, clock: Clock) -> None:
    done = store.control.migration("masking")
    if (reading := await done.read()).value and reading.value.value == _RULES:
        return
    watches = {
        (instance, route.id): route.watch
        for instance, each in (await store.control.registrations()).items()
        for route in each.declaration.routes
        if route.watch
    }
    pacer = WatchPacer(clock)
    try:
        # First, since a handler may run as soon as its event has been replaced.
        await _remask_previous(store, pacer, watches)
        await _remask_events(store, publisher, pacer, {watch.id: watch for watch in watches.values()})
        await _remask_letters(store, pacer, watches)
        await _remask_plans(store)
        await done.write(Flag(value=_RULES))
    except ApiError as error:
        # A full store, for one, must not keep the watches from starting.
        log.warning(
            "cannot mask all that an earlier release stored; the next leader tries again", cause=str(error)
        )


async def _remask_events(
    store: Store, publisher: Publisher, pacer: WatchPacer, watches: dict[str, Watch]
) -> None:
    """Those of a watch that nobody asks for are about to be purged."""
    has_waited = False
    async for message in store.streams["event"].scan():
        watch = watches.get((key := EventKey.parse(message.key)).source)
        if not watch or message.is_revived or message.sequence > publisher.fenced_at:
            continue
        with contextlib.suppress(ValueError, envelope.NewerFormat, Unsendable):
            sent = envelope.decode(message.data)
            if sent.reference or identity_problem(obj := sent.payload()):
                continue
            content = await pacer.run(functools.partial(publisher.content, watch, sent.type, obj))
            if content.data != bytes(sent.data):
                if not has_waited:
                    # They would take the masked event for a change, and run their handlers on the mask.
                    await wait_for_old_replicas(store)
                    has_waited = True
                await publisher.room()
                await publisher.publish(
                    watch,
                    content._replace(key=key.tail),
                    fresh=False,
                    inferred=sent.finalstateunknown,
                    restates=f"{message.sequence} {zlib.crc32(message.data)}",
                )
    await publisher.flush()


async def _remask_previous(store: Store, pacer: WatchPacer, watches: dict[tuple[str, str], Watch]) -> None:
    """Otherwise a handler would also take each variable for changed."""
    for key in [key async for key, _ in store.state.previous_objects()]:
        its_key = keys.previous_key(key.route, key.tail)
        held, revision = await store.state.load(key.instance, its_key)
        if not held:
            continue
        value = await pacer.run(functools.partial(_public, watches.get(key[:2]), held.value))
        if value != held.value:
            with contextlib.suppress(Conflict):
                await store.state.save(
                    key.instance, its_key, msgspec.structs.replace(held, value=value), revision
                )


async def _remask_letters(store: Store, pacer: WatchPacer, watches: dict[tuple[str, str], Watch]) -> None:
    async for key, sequence, letter in store.dead.whole(list(map(str, (await store.dead.census()).keys))):
        new = await pacer.run(functools.partial(_remasked_letter, letter, watches.get(key[:2])))
        if new != letter:
            await store.dead.put(key, new, functools.partial(store.dead.holds, sequence))


async def _remask_plans(store: Store) -> None:
    def remasked(planned: PlannedWrite) -> PlannedWrite:
        diff = Scrubber()(_VARIABLE_IN_DIFF.sub(rf'\1: "{MASK}"', planned.write.diff))
        return msgspec.structs.replace(planned, write=msgspec.structs.replace(planned.write, diff=diff))

    async for key, plan, revision in store.plans.scan():
        if plan and (writes := list(map(remasked, plan.writes))) != plan.writes:
            with contextlib.suppress(Conflict):
                await store.plans.write(key, msgspec.structs.replace(plan, writes=writes), revision)


def _remasked_letter(letter: DeadLetter, watch: Watch | None) -> DeadLetter:
    event, scrub = letter.event, Scrubber()
    if isinstance(event, str):
        event = scrub(environment.in_text(event, lambda *_: MASK))
    elif isinstance(event, dict) and event.get("type") in envelope.OBJECT_TYPES:
        scrub.saw(event.get("data"))
        event = event | {"data": _public(watch, event.get("data"))}
    return msgspec.structs.replace(
        letter, event=event, cause=scrub(letter.cause), traceback=scrub(letter.traceback)
    )


def _public(watch: Watch | None, obj: Any) -> Any:
    return (
        decode_json(envelope.public_json(watch, obj)) if watch and not identity_problem(obj) else masked(obj)
    )
