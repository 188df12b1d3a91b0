"""Lets a signed body make one event. A signature covers no header, so whoever saw it can change those."""

from collections.abc import Awaitable, Callable, Mapping
from http import HTTPStatus

import msgspec

from bus.gateway.events import has_own_id, shaping_headers
from bus.gateway.refusal import Refusal
from bus.model import keys
from bus.model.envelope import Envelope
from bus.model.stored import SignedBody
from bus.store.signed_bodies import SignedBodies

_ADVICE = (
    "A signature covers only the body, so each event needs a body of its own: put an id or a time in it, "
    "or send the secret as Authorization: Bearer"
)


async def add_once(
    bodies: SignedBodies,
    hook: str,
    headers: Mapping[str, str],
    body: bytes,
    event: Envelope,
    add: Callable[[Envelope], Awaitable[bool]],
) -> bool:
    """Returns False for a redelivery of the same request, and raises Refusal for any other second use.

    The body is claimed before its event is stored, so of two requests that race only one gets through.
    """
    ours = SignedBody(event.id, keys.digest(msgspec.json.encode(shaping_headers(headers)), 32))
    first = await bodies.claim(hook, body, ours)
    if first.headers != ours.headers:
        text = f"this signed body came before with another id, type or other attribute. {_ADVICE}"
        raise Refusal(HTTPStatus.CONFLICT, text)
    # Without an id from the sender, a second try must not store the event under another random one.
    event.id = first.event_id
    is_new = not first.is_stored and await add(event)
    if not first.is_stored:
        await bodies.mark_stored(hook, body, first)
    if not is_new and not has_own_id(headers):
        # The sender may mean a new event, and a 202 would hide that it gets none.
        raise Refusal(
            HTTPStatus.CONFLICT, f"this signed body is already stored as the event {event.id}. {_ADVICE}"
        )
    return is_new
