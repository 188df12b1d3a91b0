"""Spaces out the tries. Writing a status causes an event, which must not cause another try at once."""

from reactors.registration.discovery import Ctx
from reactors.registration.problems import Outage, Problem
from reactors.registration.record import Object

_KEY = "pace"
_FIRST_WAIT = 2.0


async def next_wait(problem: Problem, read: Object, written: Object, ctx: Ctx) -> float:
    """Seconds until the next try. They double while an outage lasts, up to the `recheck` setting."""
    entry = await ctx.state.get(_KEY)
    wait = ctx.settings.recheck
    if isinstance(problem, Outage):
        continues = (
            entry is not None and entry.value["outage"] and entry.value["inputs"] == _inputs(read, ctx)
        )
        wait = min(wait, 2 * entry.value["wait"] if entry and continues else _FIRST_WAIT)
    pace = {
        "inputs": _inputs(written, ctx),
        "echo_expected": _inputs(written, ctx) != _inputs(read, ctx),
        "outage": isinstance(problem, Outage),
        "wait": wait,
        "due": ctx.now().timestamp() + wait,
    }
    await ctx.state.set(_KEY, pace, replaces=entry)
    return wait


async def wait_after_own_write(config_map: Object, ctx: Ctx) -> float:
    """What is left of the wait if this look comes from our own status, else zero."""
    entry = await ctx.state.get(_KEY)
    if entry is None or not entry.value["echo_expected"] or entry.value["inputs"] != _inputs(config_map, ctx):
        return 0
    # Only once, so that `trigger` does try again.
    await ctx.state.set(_KEY, entry.value | {"echo_expected": False}, replaces=entry)
    return max(0, float(entry.value["due"]) - ctx.now().timestamp())


def _inputs(config_map: Object, ctx: Ctx) -> str:
    """With the settings, since a restarted process may be the one that gets the event of our write."""
    metadata = config_map["metadata"]
    return f"{metadata['uid']}/{metadata['resourceVersion']}/{ctx.settings.digest()}"
