"""Finds the names of a run's pods without listing any.

A list by label makes the API server go through every pod of the namespace, and Tekton keeps thousands there
for their logs. So each live pod leaves its name in the reactor's state, under its owner's uid. The names are
only hints: every pod is read live, and judged by its owner.
"""

import contextlib

from bus import Conflict, Context
from reactors.termination.models import Owner, Pod, TaskRun
from reactors.termination.settings import TerminationSettings

Ctx = Context[TerminationSettings]

# Further pods are noted at a later recheck, once some of these have ended.
MOST_NOTED = 100
# In case a pod's end is never seen. A pod that outlives its note writes another at its next recheck.
_KEPT = 86400
_LONGEST_UNHASHED = 63


async def of_run(run: TaskRun, ctx: Ctx) -> list[str]:
    noted = await ctx.state.get(_key(run.metadata.uid))
    names = [*run.attempts, _usual_name(run.metadata.name), *(noted.value.values() if noted else ())]
    return [name for name in dict.fromkeys(names) if name]


async def note(pod: Pod, owner: Owner, ctx: Ctx, *, is_alive: bool) -> None:
    if pod.metadata.name == _usual_name(owner.name):
        return
    key, uid = _key(owner.uid), pod.metadata.uid
    while True:
        entry = await ctx.state.get(key)
        names = dict(entry.value) if entry else {}
        if (uid in names) == is_alive or (is_alive and len(names) >= MOST_NOTED):
            return
        if is_alive:
            names[uid] = pod.metadata.name
        else:
            del names[uid]
        # Another pod of this run was first.
        with contextlib.suppress(Conflict):
            if entry and not names:
                await ctx.state.delete(entry)
            else:
                await ctx.state.set(key, names, replaces=entry, ttl=_KEPT + ctx.settings.recheck)
            return


def _usual_name(run_name: str) -> str | None:
    """What Tekton calls a first attempt's pod. It is always looked for, so most pods need no note."""
    name = f"{run_name}-pod"
    return name if len(name) <= _LONGEST_UNHASHED else None


def _key(uid: str) -> str:
    # The API server accepts any text as an owner's uid, but a real one has 36 characters.
    return f"pods/{uid:.100}"
