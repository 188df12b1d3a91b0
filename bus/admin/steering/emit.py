"""Sends real emitted events, as `ctx.emit` does."""

import uuid
from typing import Any, NamedTuple

import msgspec

from bus.admin.lookup import declarations
from bus.model import envelope
from bus.model.errors import UserError
from bus.model.text import title
from bus.store.streams import Store

SOURCE = "/kubereactor/emit"


class EmitResult(NamedTuple):
    id: str
    is_new: bool
    takers: list[str]


async def emit(
    store: Store, event_type: str, payload: Any, event_id: str | None, *, force: bool
) -> EmitResult:
    """Unless `force`, a type that no reactor takes is refused: it is more often a typo than meant."""
    if not 0 < len(event_type) <= 200 or event_id == "":
        raise UserError("an event has a type of 1 to 200 characters, and an id that is not empty")
    if len(data := msgspec.json.encode(payload)) > envelope.LARGEST_EMITTED:
        raise UserError(f"the payload has {len(data)} bytes; the limit is {envelope.LARGEST_EMITTED}")
    found = await declarations(store)
    takers = [
        title(each.name, each.dry_run)
        for each in found
        if any(route.source.takes(event_type, "") for route in each.routes)
    ]
    if not takers and not force:
        known = ", ".join(sorted({route.emitted_type for each in found for route in each.routes} - {""}))
        raise UserError(
            f"no reactor takes the type {event_type!r}; taken are: {known or 'none'}. "
            "Add --force to store it for a reactor that comes later"
        )
    event = envelope.new(event_type, event_id or uuid.uuid4().hex, SOURCE, data)
    return EmitResult(event.id, await store.emitted.add(event), takers)
