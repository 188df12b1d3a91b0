"""`ctx.throttle`: a rate limit that the replicas of a reactor share.

Whoever finds room may pass, so a limit is never wasted on work that no longer needs its turn. The line only
tells each waiting handler when to come back, or a storm of them would all run again for every free place.
"""

import math
from typing import Any

from bus.ctx import state
from bus.ctx.pipeline import Pipeline
from bus.model.effects import GetState, SetState
from bus.model.errors import Held, Reject
from bus.model.keys import THROTTLE, StateKey, digest
from bus.model.stored import StateValue

_HIGHEST_LIMIT = 1000
_FIRST_LOOK = 2.5
"""In periods. The half keeps those who look early out of the way of those whose turn it is."""


async def throttle(pipeline: Pipeline, name: str, limit: int, per: float) -> None:
    if not isinstance(name, str) or not name:
        raise Reject('name what is throttled, as in ctx.throttle("slack", limit=3, per=60)')
    if type(limit) is not int or not 0 < limit <= _HIGHEST_LIMIT:
        raise Reject(f"the limit of a throttle is a whole number from 1 to {_HIGHEST_LIMIT}, not {limit!r}")
    if type(per) not in (int, float) or not 0 < per < math.inf:
        raise Reject(f"per is a number of seconds above zero, not {per!r}")
    # The ticket's key has the handler's name, since a capture is replayed under other routes.
    ticket_key = _key(name, pipeline.route.handler, pipeline.record_tail)
    ticket, revision = await pipeline.perform(GetState(ticket_key))
    place = ticket.value if ticket and not ticket.expired(pipeline.backend.now()) else None
    room_at = turn = now = 0.0

    def pass_or_queue(line: Any) -> StateValue | None:
        nonlocal room_at, turn, now
        now = pipeline.backend.now()
        passed = [each for each in line["passed"] if each + per > now][-limit:] if line else []
        # After a period in which nobody passed, those in line evidently did not need their turns.
        last_turn = line["last_turn"] if passed else 0
        room_at = passed[0] + per if len(passed) == limit else 0
        if not room_at:
            passed = sorted([*passed, now])
        elif place:
            return None
        else:
            last_turn = turn = max(last_turn + per / limit, room_at)
        return StateValue(value={"passed": passed, "last_turn": last_turn}, expires=passed[-1] + per)

    await state.change(pipeline, _key(name), pass_or_queue)
    if not room_at:
        return
    if not place:
        place = {"since": now, "turn": turn}
        ticket = StateValue(value=place, expires=turn + _FIRST_LOOK * per)
        await pipeline.perform(SetState(ticket_key, ticket, revision))
    # Those ahead may never come back, so it also looks before its turn, at growing pauses.
    look_at = now + max(_FIRST_LOOK * per, 2 * (now - place["since"]))
    raise Held(
        f"the throttle {name!r} allows {limit} in {per:g}s",
        reason="Throttled",
        retry_after=max(room_at, min(place["turn"], look_at)) - now,
    )


def _key(*parts: str) -> StateKey:
    return StateKey(THROTTLE, digest("\n".join(parts).encode(errors="replace"), 32))
