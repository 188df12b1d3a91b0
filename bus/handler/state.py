"""`ctx.state`, and `ctx.once` on top of the same store."""

import contextlib
import dataclasses
from collections.abc import Awaitable, Callable, Iterable
from typing import Any

import msgspec

from bus.handler.pipeline import Pipeline
from bus.model.effects import GetState, ListState, SetState
from bus.model.errors import ApiError, Conflict, Held, Reject
from bus.model.keys import StateKey, digest, text_of, token
from bus.model.stored import REMOVED, StateValue

VALUES = "value"
_LONGEST_KEY = 200
_LARGEST_VALUE = 64 * 1024


@dataclasses.dataclass(frozen=True)
class Entry:
    key: str
    value: Any
    revision: int


def entries(found: Iterable[tuple[StateKey, StateValue, int]], prefix: str, now: float) -> list[Entry]:
    current = (
        Entry(text_of(key.name), held.value, revision)
        for key, held, revision in found
        if not held.expired(now)
    )
    return sorted((entry for entry in current if entry.key.startswith(prefix)), key=lambda entry: entry.key)


class State:
    """A small store on the bus, shared by the replicas of one reactor."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._perform, self._now = pipeline.perform, pipeline.backend.now

    async def get(self, key: str) -> Entry | None:
        held, revision = await self._perform(GetState(_stored_key(key)))
        return Entry(key, held.value, revision) if held and not held.expired(self._now()) else None

    async def set(self, key: str, value: Any, *, replaces: Entry | None, ttl: float | None = None) -> Entry:
        """Raises Conflict unless the key still holds `replaces`, or nothing if that is None."""
        data = msgspec.json.encode(value)
        if len(data) > _LARGEST_VALUE:
            raise Reject(f"the value for {key!r} has {len(data)} bytes; the limit is {_LARGEST_VALUE}")
        now = self._now()
        if replaces:
            revision = replaces.revision
        else:
            held, revision = await self._perform(GetState(_stored_key(key)))
            if held and not held.expired(now):
                raise Conflict(f"the state already has {key!r}", status=409, reason="Conflict")
        new = StateValue(value=msgspec.json.decode(data), expires=None if ttl is None else now + ttl)
        return Entry(key, new.value, await self._perform(SetState(_stored_key(key), new, revision)))

    async def delete(self, entry: Entry) -> None:
        await self._perform(SetState(_stored_key(entry.key), REMOVED, entry.revision))

    async def list(self, prefix: str = "") -> list[Entry]:
        return entries(await self._perform(ListState(VALUES)), prefix, self._now())


def _stored_key(key: str) -> StateKey:
    if not 0 < len(key) <= _LONGEST_KEY:
        raise Reject(f"a state key has 1 to {_LONGEST_KEY} characters, not {len(key)}")
    return StateKey(VALUES, token(key))


async def once(
    pipeline: Pipeline, key: str, effect: Callable[[], Awaitable[object]], ttl: float | None
) -> bool:
    """The key is claimed first, since handlers of different objects may share it and run together."""
    backend, core, route = pipeline.backend, pipeline.bound.core, pipeline.route
    stored_key = StateKey("once", digest(key.encode(errors="replace"), 32))
    claimant = f"{route.id} {pipeline.event.uid or pipeline.event.id}"
    held, revision = await pipeline.perform(GetState(stored_key))
    if held and not held.expired(backend.now()):
        if held.value is True:
            return False
        # We hold the claimant's lease, so a claim in our own name was left by an attempt that is over.
        if held.value != claimant:
            raise Held("another handler is running this effect")
    claim = StateValue(value=claimant, expires=backend.now() + (route.deadline or core.deadline) + core.lease)
    revision = await pipeline.perform(SetState(stored_key, claim, revision))
    unapproved_before = len(pipeline.unapproved)

    async def end_claim(value: StateValue) -> None:
        # Past the pipeline's check of the lease: an effect that has run must be noted, or it would repeat.
        await backend.perform(SetState(stored_key, value, revision))

    try:
        pipeline.require_lease()
        await effect()
    except Exception:
        with contextlib.suppress(ApiError):
            await end_claim(REMOVED)
        raise
    done = StateValue(value=True, expires=None if ttl is None else backend.now() + ttl)
    # An effect that went on past a write which waits for a person has to run again once that is answered.
    await end_claim(done if len(pipeline.unapproved) == unapproved_before else REMOVED)
    return True
