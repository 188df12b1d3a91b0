"""Closes the open steps of finished TaskRuns, and stops the pods that outlive them."""

import contextlib
from typing import Any

from bus import Again, ApiError, Conflict, Context, Event, Forbidden, Held, Reactor, Refused, Reject
from reactors.termination.decision import decide, hands_off, is_history
from reactors.termination.models import STOP_DEADLINE, Pod, TaskRun
from reactors.termination.plan import Lists, Plan, PodAction
from reactors.termination.settings import TerminationSettings

Object = dict[str, Any]
Ctx = Context[TerminationSettings]

# Only v1: a write through v1beta1 resets every step's terminationReason.
TASKRUN = ("tekton.dev/v1", "TaskRun")
RUN_LABEL = "tekton.dev/taskRun"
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
    names = await _pod_names(run, event, ctx) if run.finished else []
    pods = {name: pod for name in names if (pod := await ctx.get("v1", "Pod", name, event.namespace))}
    plan = decide(run, [Pod.model_validate(pod) for pod in pods.values()], ctx.now(), ctx.settings)
    again = _conclude(plan, ctx)
    await _carry_out(plan, live_run, pods, ctx)
    return again


async def _pod_names(run: TaskRun, event: Event[TaskRun], ctx: Ctx) -> list[str]:
    """Only hints: each pod is then read live, and judged by its owner.

    A list by label would make the API server go through every pod of the namespace, and Tekton keeps
    thousands there for their logs. The bus has just the live ones.
    """
    on_bus = await ctx.list("v1", "Pod", event.namespace, labels=f"{RUN_LABEL}={event.name}", cached=True)
    owned = (pod.metadata.name for pod in map(Pod.model_validate, on_bus) if pod.belongs_to(run))
    # The last is what Tekton calls a first attempt's pod, which may have exited before its name was saved.
    return [name for name in dict.fromkeys([*run.attempts, *owned, f"{event.name}-pod"]) if name]


# Exited pods stay off the bus, so history costs nothing; a pod that exits arrives once, as `left`.
# A deploy has each run handled again anyway.
@reactor.on(
    "v1",
    "Pod",
    labels=RUN_LABEL,
    fields="status.phase!=Succeeded,status.phase!=Failed",
    only=[],
    after_deploy=False,
)
async def wake_run(event: Event[Pod], ctx: Ctx) -> Again | None:
    owner, is_alive = event.object.owner, not (event.deleted or event.left)
    if owner is None:
        return None
    await ctx.wake(*TASKRUN, owner.name, event.namespace, uid=owner.uid)
    # An idle pod causes no further event, yet a hold may be lifted or a dead letter's cause removed.
    return Again(after=ctx.settings.recheck) if is_alive else None


def _conclude(plan: Plan, ctx: Ctx) -> Again | None:
    ctx.explain(plan.explanation)
    return None if plan.look_again is None else Again(after=plan.look_again)


async def _carry_out(plan: Plan, run: Object, pods: dict[str, Object], ctx: Ctx) -> None:
    """Tries every write, then raises what failed, so that the next attempt does what is left."""
    failures: list[ApiError | Reject] = []

    async def record(status: Lists) -> None:
        nonlocal run
        try:
            run = await ctx.update_status(run, status) if status else run
        except Conflict:
            # The run changed, so the plan for its pods may be wrong too.
            raise
        except (ApiError, Reject) as error:
            failures.append(error)

    async def act(action: PodAction) -> None:
        try:
            await _end_pod(action, run, pods[action.pod], ctx)
        except ApiError as error:
            failures.append(error)
            if action.if_refused and isinstance(error, Forbidden | Refused):
                await act(action.if_refused)
        else:
            await record(action.status_after)

    await record(plan.status)
    for action in plan.actions:
        # What holds one pod back holds the next too.
        if not any(isinstance(error, Held) for error in failures):
            await act(action)
    if failures:
        raise min(failures, key=_rank)
    for notice in plan.notices:
        await ctx.report(run, notice.reason, notice.message, warning=True)


def _rank(error: Exception) -> tuple[bool, bool, bool]:
    """A dead letter must not take along a write that is only waiting, and held work keeps its turn."""
    return isinstance(error, Reject), isinstance(error, Refused), not isinstance(error, Held)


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
            key = f"{uid} {action.verb} {type(error).__name__}"
            await ctx.report(run, "PodNotStopped", message, warning=True, key=key)
        raise
