"""Closes the open steps of finished TaskRuns, and stops the pods that outlive them."""

import contextlib
from typing import Any

from bus import Again, ApiError, Conflict, Context, Event, Forbidden, Held, Reactor, Refused, Reject
from reactors.termination.decision import STOP_DEADLINE, decide, hands_off, is_history
from reactors.termination.models import Pod, TaskRun
from reactors.termination.plan import Plan, PodAction
from reactors.termination.settings import TerminationSettings

Object = dict[str, Any]
Ctx = Context[TerminationSettings]

# Only v1: a write through v1beta1 resets every step's terminationReason.
TASKRUN = ("tekton.dev/v1", "TaskRun")
TASKRUN_FIELDS = [
    *(f"spec.{name}" for name in ("managedBy", "timeout", "debug")),
    *(f"status.{name}" for name in ("conditions", "startTime", "completionTime", "steps", "sidecars")),
]

# Tekton's webhooks guard the status and fail closed, so the attempts must outlast their restart.
reactor = Reactor("termination", attempts=10, settings=TerminationSettings)
reactor.writes(*TASKRUN, "status")
reactor.writes("v1", "Pod", "update", "delete")
reactor.writes("v1", "Event", "create")


@reactor.on(*TASKRUN, only=TASKRUN_FIELDS, namespaced=True)
async def finish_run(event: Event[TaskRun], ctx: Ctx) -> Again | None:
    if event.deleted:
        return None
    plan = hands_off(event.object, ctx.now(), ctx.settings)
    if plan and not plan.notices:
        return _conclude(plan, ctx)
    if not plan and not event.woken and is_history(event.object, ctx.installed_at):
        return _conclude(Plan("ended cleanly before this reactor was installed"), ctx)

    live_run = await ctx.live()
    if live_run is None:
        return None
    run = TaskRun.model_validate(live_run)
    live_pod = None
    if run.finished and run.status.pod_name:
        live_pod = await ctx.get("v1", "Pod", run.status.pod_name, event.namespace)
    plan = decide(run, Pod.model_validate(live_pod) if live_pod else None, ctx.now(), ctx.settings)
    again = _conclude(plan, ctx)
    await _carry_out(plan, live_run, live_pod, ctx)
    return again


# Exited pods stay off the bus, so history costs nothing; a pod that exits arrives once, as `left`.
@reactor.on(
    "v1", "Pod", labels="tekton.dev/taskRun", fields="status.phase!=Succeeded,status.phase!=Failed", only=[]
)
async def wake_run(event: Event[Pod], ctx: Ctx) -> Again | None:
    owner = event.object.owner
    if owner is None:
        return None
    await ctx.wake(*TASKRUN, owner.name, event.namespace, uid=owner.uid)
    # An idle pod causes no further event, yet a hold may be lifted or a dead letter's cause removed.
    return None if event.deleted or event.left else Again(after=ctx.settings.recheck)


def _conclude(plan: Plan, ctx: Ctx) -> Again | None:
    ctx.explain(plan.explanation)
    return None if plan.look_again is None else Again(after=plan.look_again)


async def _carry_out(plan: Plan, run: Object, pod: Object | None, ctx: Ctx) -> None:
    """Tries both halves, then raises what failed, so that the next attempt does what is left."""
    failures: list[ApiError | Reject] = []
    if plan.status:
        try:
            await ctx.update_status(run, plan.status)
        except Conflict:
            # The run changed, so the plan for its pod may be wrong too.
            raise
        except (ApiError, Reject) as error:
            failures.append(error)
    if plan.action and pod:
        try:
            await _end_pod(plan.action, run, pod, ctx)
        except ApiError as error:
            failures.append(error)
    if failures:
        # A refusal leads to a dead letter, which must not take along a half that is only waiting.
        raise min(failures, key=lambda error: (isinstance(error, Reject), isinstance(error, Refused)))
    for notice in plan.notices:
        await ctx.report(run, notice.reason, notice.message, warning=True)


async def _end_pod(action: PodAction, run: Object, pod: Object, ctx: Ctx) -> None:
    name, uid = pod["metadata"]["name"], pod["metadata"]["uid"]
    doing = "Deleting" if action.verb == "delete" else "Stopping"
    # The Event goes first: after a crash, nothing else would show who deleted the pod.
    with contextlib.suppress(Refused):
        await ctx.report(run, f"{doing}Pod", f"{doing} pod {name}: {action.why}.", key=uid)
    try:
        if action.verb == "delete":
            await ctx.delete(pod, reason=action.why)
        else:
            await ctx.update(pod, {"spec": {"activeDeadlineSeconds": STOP_DEADLINE}}, destructive=action.why)
    except (Forbidden, Held, Refused) as error:
        with contextlib.suppress(Refused):
            message = f"Could not {action.verb} pod {name} yet: {error}"
            await ctx.report(run, "PodNotStopped", message, warning=True, key=f"{uid} {type(error).__name__}")
        raise
