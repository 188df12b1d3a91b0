"""Reads and clears a reactor's `ctx.state`. A dry run has its own."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator, Collection
from typing import Any

import msgspec

from bus.admin.lookup import OnProgress, declarations, unobserved
from bus.ctx import state
from bus.model.errors import Conflict
from bus.model.keys import StateKey, instance_name, text_of, token
from bus.model.masking import Scrubber
from bus.model.stored import REMOVED, StateValue
from bus.model.text import clip, timestamp
from bus.store.streams import Store

_PREVIEW = 120
_CLEARED_AT_ONCE = 64
_LAST_DATE = 2.5e11


class StateRow(msgspec.Struct, kw_only=True):
    key: str
    revision: int
    expires: str | None
    preview: str
    """The value as JSON, masked and clipped."""


class StatePage(msgspec.Struct, kw_only=True):
    total: int
    """With this prefix, on all pages."""
    entries: list[StateRow]
    next: str | None
    """The `after` of the next page."""
    revision: int
    """Pass it to `clear`, which then leaves what was written after this count."""


async def owner(store: Store, reactor: str, dry_run: bool) -> str:
    """The instance to give the other functions. Raises UserError for a name that the bus does not know."""
    instance = instance_name(token(reactor), dry_run)
    # State outlives `forget`.
    if not await store.state.has_any(instance):
        await declarations(store, reactor)
    return instance


async def entries(store: Store, instance: str, prefix: str = "") -> list[state.Entry]:
    """All at once, so only for a caller that needs them so."""
    found = {key: (key, held, revision) async for key, held, revision in current(store, instance, prefix)}
    return state.entries(found.values(), prefix, time.time())


async def entry(store: Store, instance: str, key: str) -> state.Entry | None:
    held, revision = await store.state.load(instance, StateKey(state.VALUES, token(key)))
    return state.Entry(key, held.value, revision) if held and not held.expired(time.time()) else None


def masked(key: str, value: Any) -> Any:
    """For showing. The key counts as the value's name, so that of `api-token` is masked whole."""
    scrub = Scrubber()
    scrub.saw_in_payload({key: value})
    return next(iter(scrub.data({key: value}).values()))


async def page(
    store: Store,
    instance: str,
    prefix: str = "",
    *,
    after: str = "",
    limit: int = 100,
    raw: bool = False,
    on_progress: OnProgress = unobserved,
) -> StatePage:
    """In the order of the keys. It reads all of the reactor's values, and keeps only the page."""
    last, total = await store.state.last_sequence(), 0
    rows: dict[str, StateRow] = {}
    beyond: str | None = None
    async for stored_key, held, revision in current(store, instance, prefix, on_progress):
        total += 1
        if (key := text_of(stored_key.name)) > after and (beyond is None or key < beyond):
            preview = clip(
                msgspec.json.encode(held.value if raw else masked(key, held.value)).decode(), _PREVIEW
            )
            expires = None if held.expires is None else timestamp(min(held.expires, _LAST_DATE))
            rows[key] = StateRow(key=key, revision=revision, expires=expires, preview=preview)
            if len(rows) > 2 * limit + 2:
                *kept, beyond = sorted(rows)[: limit + 2]
                rows = {each: rows[each] for each in kept}
    shown = [rows[key] for key in sorted(rows)[:limit]]
    following = shown[-1].key if shown and len(rows) > limit else None
    return StatePage(total=total, entries=shown, next=following, revision=last)


async def clear(
    store: Store, instance: str, prefix: str, revision: int, on_progress: OnProgress = unobserved
) -> int:
    """Removes the keys with this prefix that have not changed after `revision`. Returns how many."""
    removed, batch = 0, list[state.Entry]()
    async for key, _, its_revision in current(store, instance, prefix, on_progress):
        if its_revision <= revision:
            batch.append(state.Entry(text_of(key.name), None, its_revision))
        if len(batch) >= _CLEARED_AT_ONCE:
            removed += await remove(store, instance, batch)
            batch.clear()
    return removed + await remove(store, instance, batch)


async def remove(store: Store, instance: str, chosen: Collection[state.Entry]) -> int:
    """Returns how many were removed: one that has changed since it was read stays."""

    async def remove_one(each: state.Entry) -> bool:
        with contextlib.suppress(Conflict):
            await store.state.save(instance, StateKey(state.VALUES, token(each.key)), REMOVED, each.revision)
            return True
        return False

    return sum(await asyncio.gather(*map(remove_one, chosen)))


async def current(
    store: Store, instance: str, prefix: str, on_progress: OnProgress = unobserved
) -> AsyncIterator[tuple[StateKey, StateValue, int]]:
    extent, now = await store.state.extent(), time.time()
    async for key, held, revision in store.state.each(instance, state.VALUES):
        on_progress(revision - extent.first, extent.last - extent.first)
        if not held.expired(now) and text_of(key.name).startswith(prefix):
            yield key, held, revision
