"""Which processes are alive now. They answer a ping, so nothing has to expire."""

import asyncio
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import msgspec

from bus.jetstream.connection import Msg, NotPermitted
from bus.model import stored
from bus.model.declarations import Declaration
from bus.model.messages import Presence, ProcessState
from bus.model.text import clip
from bus.process import health
from bus.rpc import protocol
from bus.store.control import ControlRow
from bus.store.streams import Store

_PATIENCE = 1.0
_MOST_PROBLEMS = 10
_BEATS_AWAITED = 3


class LiveProcesses(NamedTuple):
    alive: list[Presence]
    refusal: str = ""
    """Why we could not ping. Then `alive` has only those that store heartbeats, without their problems."""


async def ping(store: Store) -> list[Presence]:
    """Raises NotPermitted or Unavailable, rather than take either for nobody being there."""
    answers = await protocol.ask_all(store.connection, store.subject("ping"), _PATIENCE)
    return [found for answer in answers if (found := stored.decode(answer, Presence))]


async def census(store: Store, declarations: Iterable[Declaration]) -> LiveProcesses:
    """For showing: where a ping is refused, heartbeats have to do."""
    try:
        return LiveProcesses(await ping(store))
    except NotPermitted as error:
        return LiveProcesses(await _beating(store, declarations), str(error))


async def everyone(store: Store, declarations: Iterable[Declaration]) -> list[Presence]:
    """Before something is dropped: also finds a working process that may not hear or answer a ping."""
    answered = await ping(store)
    heard = {each.instance for each in answered}
    silent = [each for each in declarations if each.instance not in heard]
    return answered + await _beating(store, silent, with_bridge="" not in heard)


async def _beating(
    store: Store, declarations: Iterable[Declaration], *, with_bridge: bool = True
) -> list[Presence]:
    """The leading bridge and the working replicas."""

    async def of(declaration: Declaration | None) -> list[Presence]:
        control = store.control
        document = control.replicas(declaration.instance) if declaration else control.leader
        state = ProcessState.WORKING if declaration else ProcessState.LEADING
        return [
            Presence(process=process, declaration=declaration, state=state, problems=[])
            for process in await _renewing(document, store.settings.heartbeat)
        ]

    found = await asyncio.gather(*map(of, [None] * with_bridge + [*declarations]))
    return [each for some in found for each in some]


async def _renewing(document: ControlRow[Any], heartbeat: float) -> list[str]:
    """The processes that it names, if it is stored again soon. So no clocks are compared."""
    value, first_revision, _ = await document.read()
    for _ in range(_BEATS_AWAITED * 4):
        if not _named_in(value):
            break
        await asyncio.sleep(heartbeat / 4)
        value, revision, _ = await document.read()
        if revision != first_revision:
            return _named_in(value)
    return []


def _named_in(value: stored.Leader | stored.Replicas | None) -> list[str]:
    if isinstance(value, stored.Replicas):
        return list(value.beats)
    return [value.value] if value and value.value else []


async def answer_pings(
    store: Store, process: str, declaration: Declaration | None, state: Callable[[], ProcessState]
) -> None:
    async def answer(_: Msg) -> bytes:
        room = store.connection.largest_body // 2
        known = health.problems() + [str(NotPermitted(each)) for each in store.connection.refusals]
        problems = [clip(each, room // _MOST_PROBLEMS // 2) for each in known[:_MOST_PROBLEMS]]
        shown = declaration and _fitting(declaration, room)
        return msgspec.json.encode(
            Presence(
                process=process,
                declaration=shown,
                state=state(),
                problems=problems,
                autoscaled=health.autoscaled(),
            )
        )

    await protocol.serve(store.connection, store.subject("ping"), answer)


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
