"""`ctx.state`, and `ctx.once` on top of the same store."""

import asyncio
import builtins
import contextlib
import dataclasses
import inspect
import itertools
import random
from collections.abc import Awaitable, Callable, Iterable
from typing import Any

import msgspec

from bus.ctx.pipeline import Pipeline
from bus.model.effects import GetState, ListState, SetState
from bus.model.errors import ApiError, Conflict, Held, LostRace, Reject
from bus.model.keys import StateKey, digest, text_of, token
from bus.model.stored import REMOVED, StateValue
from bus.process.queueing import waiting_for_turn

VALUES = "value"
_LONGEST_KEY = 200
_LARGEST_VALUE = 64 * 1024
_PAUSE_AFTER_A_RACE, _MOST_DOUBLINGS = 0.002, 7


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
        self._pipeline = pipeline
        self._perform, self._now, self._scrub = pipeline.perform, pipeline.backend.now, pipeline.scrub
        self._known: dict[str, Entry | None] = {}
        """What this attempt last read or wrote under each key."""
        self._listed: builtins.list[str] = []
        self._writing = asyncio.Lock()

    async def get(self, key: str) -> Entry | None:
        held, revision = await self._perform(GetState(_stored_key(key)))
        entry = Entry(key, held.value, revision) if held and not held.expired(self._now()) else None
        self._known[key] = entry
        return entry

    async def set(self, key: str, value: Any, *, replaces: Entry | None, ttl: float | None = None) -> Entry:
        """Raises Conflict unless the key still holds `replaces`, or nothing if that is None."""
        new = self._checked(key, value, ttl)
        async with self._writing:
            entry = self._known[key] = Entry(key, new.value, await self._replace(key, replaces, new))
        return entry

    async def update(self, key: str, function: Callable[[Any], Any], *, ttl: float | None = None) -> Any:
        """Stores and returns `function(value)`, which gets None for a new key. A race calls it again."""
        if not callable(function) or inspect.iscoroutinefunction(function):
            raise Reject("ctx.state.update takes a plain function, such as lambda count: (count or 0) + 1")
        async with self._writing:
            new, revision = await change(
                self._pipeline, _stored_key(key), lambda value: self._checked(key, function(value), ttl)
            )
            assert new
            self._known[key] = Entry(key, new.value, revision)
        return new.value

    def _checked(self, key: str, value: Any, ttl: float | None) -> StateValue:
        data = msgspec.json.encode(value)
        if len(data) > _LARGEST_VALUE:
            raise Reject(f"the value for {key!r} has {len(data)} bytes; the limit is {_LARGEST_VALUE}")
        new = StateValue(value=msgspec.json.decode(data), expires=None if ttl is None else self._now() + ttl)
        if self._scrub.finds_secret([key, new.value]):
            raise Reject(
                f"the state {key!r} would hold a secret that this attempt has read, and the bus is no place "
                "for one: store a hash of it, or the Secret's name"
            )
        return new

    async def delete(self, entry: Entry) -> None:
        async with self._writing:
            await self._replace(entry.key, entry, REMOVED)
            self._known[entry.key] = None

    async def _replace(self, key: str, old: Entry | None, new: StateValue) -> int:
        stored_key, was_current = _stored_key(key), self._was_last_seen(key, old)
        held, revision = (None, old.revision) if old else await self._perform(GetState(stored_key))
        if not held or held.expired(self._now()):
            with contextlib.suppress(Conflict):
                return await self._perform(SetState(stored_key, new, revision))
        if was_current:
            raise LostRace(f"another handler changed the state {key!r} after it was read")
        # The handler passed something else than it had read, and would do so again in every attempt.
        problem = "has changed since that entry was read" if old else "exists already"
        raise Conflict(f"the state {key!r} {problem}", status=409, reason="Conflict")

    def _was_last_seen(self, key: str, entry: Entry | None) -> bool:
        if key not in self._known:
            return entry is None and key.startswith(tuple(self._listed))
        known = self._known[key]
        return (known and known.revision) == (entry and entry.revision)

    async def list(self, prefix: str = "") -> list[Entry]:
        found = entries(await self._perform(ListState(VALUES)), prefix, self._now())
        self._known = {key: each for key, each in self._known.items() if not key.startswith(prefix)}
        self._known |= {entry.key: entry for entry in found}
        self._listed.append(prefix)
        return found


def _stored_key(key: str) -> StateKey:
    if not 0 < len(key) <= _LONGEST_KEY:
        raise Reject(f"a state key has 1 to {_LONGEST_KEY} characters, not {len(key)}")
    return StateKey(VALUES, token(key))


async def change(
    pipeline: Pipeline, key: StateKey, function: Callable[[Any], StateValue | None]
) -> tuple[StateValue | None, int]:
    """Stores what `function` makes of the value, unless that is None, and returns it with its revision.

    A race is settled here, since running the handler again would repeat its earlier effects.
    """
    races = itertools.count()
    while True:
        held, revision = await pipeline.perform(GetState(key))
        if not (new := function(held.value if held and not held.expired(pipeline.backend.now()) else None)):
            return None, revision
        with contextlib.suppress(Conflict):
            return new, await pipeline.perform(SetState(key, new, revision))
        if lost := min(next(races), _MOST_DOUBLINGS):
            with waiting_for_turn():
                await asyncio.sleep(random.uniform(0, _PAUSE_AFTER_A_RACE * 2**lost))


async def once(
    pipeline: Pipeline, key: str, effect: Callable[[], Awaitable[object]], ttl: float | None
) -> bool:
    """The key is claimed first, since handlers of different objects may share it and run together."""
    backend, core, route = pipeline.backend, pipeline.bound.core, pipeline.route
    stored_key = StateKey("once", digest(key.encode(errors="replace"), 32))
    claimant = f"{route.id} {pipeline.record_tail}"
    held, revision = await pipeline.perform(GetState(stored_key))
    if held and not held.expired(backend.now()):
        if held.value is True:
            return False
        # We hold the claimant's lease, so a claim in our own name was left by an attempt that is over.
        if held.value != claimant:
            raise Held(f"another handler is running the effect {key!r}")
    expires = backend.now() + (route.deadline or core.deadline) + core.lease
    claim = StateValue(value=claimant, expires=expires)
    try:
        revision = await pipeline.perform(SetState(stored_key, claim, revision))
    except Conflict as error:
        raise LostRace(f"another handler has just claimed the effect {key!r}") from error
    unapproved_before, writing = len(pipeline.unapproved), asyncio.Lock()

    async def extend_claim(until: float) -> None:
        """Before a command starts, so that it also holds after a crash or the deadline."""
        nonlocal expires, revision
        async with writing:
            if until > expires and extend_claim in pipeline.claim_extenders:
                longer = StateValue(value=claimant, expires=until)
                revision, expires = await pipeline.perform(SetState(stored_key, longer, revision)), until

    async def end_claim(value: StateValue) -> None:
        # Past the pipeline's check of the lease: an effect that has run must be noted, or it would repeat.
        async with writing:
            await backend.perform(SetState(stored_key, value, revision))

    pipeline.claim_extenders.append(extend_claim)
    try:
        pipeline.require_lease()
        await effect()
    except Exception:
        # Other objects' handlers must not start the effect beside a command that may still be running.
        if not pipeline.command_until:
            with contextlib.suppress(ApiError):
                await end_claim(REMOVED)
        raise
    finally:
        pipeline.claim_extenders.remove(extend_claim)
    done = StateValue(value=True, expires=None if ttl is None else backend.now() + ttl)
    # An effect that went on past a write which waits for a person has to run again once that is answered.
    await end_claim(done if len(pipeline.unapproved) == unapproved_before else REMOVED)
    return True
