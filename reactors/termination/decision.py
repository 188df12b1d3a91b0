"""Decides what a TaskRun needs, with no I/O."""

from datetime import datetime

from reactors._shared.conventions import IGNORE
from reactors.termination.closing import close_sidecars, close_steps
from reactors.termination.models import KILL_REASONS, TIMEOUT_OR_CANCEL, Pod, TaskRun, is_open
from reactors.termination.plan import Notice, Plan, PodAction
from reactors.termination.settings import TerminationSettings
from reactors.termination.unfinished import watch_over

# The lowest deadline that Kubernetes accepts. It counts from the pod's start, so it has always passed.
STOP_DEADLINE = 1


def hands_off(run: TaskRun, now: datetime, settings: TerminationSettings) -> Plan | None:
    """The plan for a run that must not be changed, whatever its pod does."""
    if run.metadata.deletion_timestamp:
        return Plan("being deleted")
    if IGNORE in run.metadata.annotations:
        return Plan(f"annotated {IGNORE}")
    if run.spec.managed_by not in ("", "tekton.dev/pipeline"):
        return Plan(f"managed by {run.spec.managed_by}")
    if not run.finished:
        return watch_over(run, now, settings.grace)
    if run.will_retry:
        return Plan("failed with retries left, so Tekton runs it again")
    return None


def is_history(run: TaskRun, installed_at: datetime) -> bool:
    """It ended cleanly before we came. Should its pod be alive, that pod wakes it."""
    moments = (run.ended_at, run.metadata.creation_timestamp)
    # Kubernetes rounds its times down to seconds.
    installed_at = installed_at.replace(microsecond=0)
    return not run.has_open_entries and all(moment < installed_at for moment in moments if moment)


def decide(run: TaskRun, pod: Pod | None, now: datetime, settings: TerminationSettings) -> Plan:
    if plan := hands_off(run, now, settings):
        return plan
    if pod is None or pod.owner is None or pod.owner.uid != run.metadata.uid:
        return _repair(run, None, "the pod is gone")
    if not pod.live:
        return _repair(run, pod, "the pod has exited, and is kept for its logs")

    if run.has_breakpoints:
        notice = _left_running(pod, "it has debug breakpoints; delete it when you are done")
        return Plan(notice.message, notices=(notice,))
    if run.ended_at is None:
        notice = _left_running(pod, "the run does not say when it ended")
        return Plan(notice.message, notices=(notice,))
    if (wait := settings.grace - (now - run.ended_at).total_seconds()) > 0:
        return Plan("the pod is alive, and may yet exit by itself", look_again=wait)
    if pod.metadata.deletion_timestamp:
        return _repair(run, pod, "the pod is being deleted")

    action = _choose_action(run, pod)
    if obstacle := _obstacle(action, pod, settings):
        notice = _left_running(pod, obstacle)
        return _repair(run, pod, notice.message, infer_steps=False, infer_sidecars=False, notices=(notice,))
    if action.verb == "delete":
        return _repair(run, pod, f"deleting the pod: {action.why}", action=action)
    # A stopped pod stays, so its sidecars can wait for their real exit.
    if pod.spec.active_deadline_seconds == STOP_DEADLINE:
        return _repair(run, pod, "the kubelet has been told to stop the pod", infer_sidecars=False)
    return _repair(run, pod, f"stopping the pod: {action.why}", action=action, infer_sidecars=False)


def _choose_action(run: TaskRun, pod: Pod) -> PodAction:
    reason = run.verdict.reason
    ended = f"the run has ended ({reason or 'no reason given'})"
    if pod.status.start_time is None:
        return PodAction("delete", f"{ended} and the pod never started, so it has no logs")
    keeps_pods = run.status.provenance.feature_flags.enable_keep_pod_on_cancel or pod.listens_for_cancel
    if not run.succeeded and reason in KILL_REASONS and not (reason in TIMEOUT_OR_CANCEL and keeps_pods):
        return PodAction("delete", f"{ended} and Tekton meant to delete the pod, but it is still alive")
    return PodAction("stop", f"{ended} but the pod is still alive; it is kept for its logs")


def _obstacle(action: PodAction, pod: Pod, settings: TerminationSettings) -> str | None:
    if IGNORE in pod.metadata.annotations:
        return f"it is annotated {IGNORE}"
    allowed = settings.delete_pods if action.verb == "delete" else settings.stop_pods
    return None if allowed else f"KUBEREACTOR_TERMINATION_{action.verb.upper()}_PODS is off"


def _left_running(pod: Pod, why: str) -> Notice:
    return Notice("PodLeftRunning", f"The run has ended, but pod {pod.metadata.name} is left alive: {why}.")


def _repair(
    run: TaskRun,
    pod: Pod | None,
    about_pod: str,
    *,
    action: PodAction | None = None,
    infer_steps: bool = True,
    infer_sidecars: bool = True,
    notices: tuple[Notice, ...] = (),
) -> Plan:
    steps = close_steps(run, pod, may_infer=infer_steps)
    sidecars = close_sidecars(run, pod, may_infer=infer_sidecars)
    lists = (("steps", run.status.steps, steps), ("sidecars", run.status.sidecars, sidecars))
    status = {name: list(new) for name, old, new in lists if new != old}
    left_open = [str(step.get("name")) for step in steps if is_open(step)]
    if run.succeeded and left_open:
        message = f"The run succeeded, but no container tells how these steps ended: {', '.join(left_open)}."
        notices += (Notice("StepsLeftOpen", message),)
    closing = f"closing open {' and '.join(status)}" if status else "nothing to close"
    return Plan(f"{closing}; {about_pod}", status, action, notices)
