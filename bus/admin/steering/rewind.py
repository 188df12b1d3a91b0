"""Has a reactor handle past webhooks and emitted events again, on purpose (P15)."""

import asyncio
import contextlib
from collections.abc import Sequence
from typing import NamedTuple

from bus.admin.lookup import OnProgress, declarations, unobserved
from bus.model import envelope, transitions
from bus.model.declarations import FORMAT, Route
from bus.model.errors import Conflict, UserError
from bus.model.keys import RecordKey
from bus.model.stored import Record
from bus.model.text import title
from bus.store.events import types_of_emitted
from bus.store.streams import Store

_AT_ONCE = 64


class PastEvent(NamedTuple):
    route: Route
    key: RecordKey
    sequence: int
    revision: int
    """Of its receipt, or 0 if it was passed over."""


async def choose(
    store: Store, reactor: str, since: float, *, handler: str | None = None, dry_run: bool = False
) -> list[PastEvent]:
    """What was stored from `since` on, and would not run by itself. An event comes once for each handler."""
    if not (found := [each for each in await declarations(store, reactor) if each.dry_run == dry_run]):
        advice = "leave out --of-dry-run" if dry_run else "add --of-dry-run"
        raise UserError(f"{reactor} has {'no' if dry_run else 'only a'} dry run on this bus: {advice}")
    instance, readers = found[0].instance, [each for each in found[0].routes if each.source.in_log]
    if not (routes := [each for each in readers if handler in (None, each.handler)]):
        if not readers:
            raise UserError(f"{title(reactor, dry_run)} takes no webhooks or emitted events; see `trigger`")
        known = ", ".join(dict.fromkeys(each.handler for each in readers))
        raise UserError(f"no handler of webhooks or emitted events is named {handler!r}; there are: {known}")
    cursors, sources = await store.cursors.read(instance), {each: each.source.key for each in routes}
    events: dict[RecordKey, tuple[Route, int, float]] = {}
    async for message in store.emitted.since(1):
        types = types_of_emitted(message) if message.stored_at >= since else set()
        for route in (each for each in routes if sources[each] in types):
            key = RecordKey(instance, route.id, envelope.receipt_key(message.data))
            events[key] = (route, message.sequence, message.stored_at)
    receipts = {}
    for route in routes:
        async for key, (receipt, revision), _ in store.receipts.scan(instance, route.id):
            if key in events:
                receipts[key] = (not receipt or receipt.done, revision)
    chosen = []
    for key, (route, sequence, stored_at) in events.items():
        is_passed = route.id in cursors and cursors[route.id].covers(sequence, stored_at)
        is_over, revision = receipts.get(key, (is_passed, 0))
        if is_over:
            chosen.append(PastEvent(route, key, sequence, revision))
    return chosen


async def run_again(store: Store, chosen: Sequence[PastEvent], on_progress: OnProgress = unobserved) -> int:
    """Returns how many are due now. One that has run since it was chosen is left alone."""

    async def reopen(event: PastEvent) -> bool:
        before, revision = await store.receipts.read(event.key)
        record = Record(format=FORMAT, sequence=event.sequence, cause="a person rewound the reactor")
        with contextlib.suppress(Conflict):
            if revision == event.revision:
                await store.receipts.write(event.key, transitions.replacing(before, record), revision)
                return True
        return False

    due = 0
    for start in range(0, len(chosen), _AT_ONCE):
        due += sum(await asyncio.gather(*map(reopen, chosen[start : start + _AT_ONCE])))
        on_progress(min(start + _AT_ONCE, len(chosen)), len(chosen))
    return due
