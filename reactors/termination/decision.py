"""Decides what a TaskRun needs, with no I/O."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime

from reactors._shared.conventions import IGNORE
from reactors.termination.closing import close_sidecars, close_steps
from reactors.termination.models import KILL_REASONS, TIMEOUT_OR_CANCEL, Entry, Pod, TaskRun, is_open
from reactors.termination.plan import Lists, Notice, Plan, PodAction
from reactors.termination.settings import TerminationSettings
from reactors.termination.unfinished import watch_over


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


def decide(run: TaskRun, pods: Sequence[Pod], now: datetime, settings: TerminationSettings) -> Plan:
    """Pods that do not belong to the run count as gone."""
    if plan := hands_off(run, now, settings):
        return plan
    owned = {pod.metadata.name: pod for pod in pods if pod.belongs_to(run)}
    # A retry clears podName, but the steps and sidecars go on describing the attempt before it.
    current = owned.pop(run.status.pod_name or next(reversed(run.attempts), ""), None)
    others = [pod for pod in owned.values() if pod.live]

    if run.ended_at and (wait := settings.grace - (now - run.ended_at).total_seconds()) > 0:
        if (others or (current and current.live)) and not run.has_breakpoints:
            return Plan("a pod is alive, and may yet exit by itself", look_again=wait)
        if current and not current.live and _tekton_will_close_a_sidecar(run):
            return Plan("Tekton may yet record how the sidecars ended", look_again=wait)

    parts = [_repair(run, current, settings), *(_judge(run, pod, settings) for pod in others)]
    return Plan(
        "; ".join(part.explanation for part in parts),
        parts[0].status,
        tuple(action for part in parts for action in part.actions),
        tuple(notice for part in parts for notice in part.notices),
    )


def _tekton_will_close_a_sidecar(run: TaskRun) -> bool:
    return run.verdict.reason not in TIMEOUT_OR_CANCEL and any(map(is_open, run.status.sidecars))


def _repair(run: TaskRun, pod: Pod | None, settings: TerminationSettings) -> Plan:
    """Judges the last attempt's pod, which is the one that the steps and sidecars describe."""
    plan = (
        _judge(run, pod, settings) if pod else Plan("its pod is gone" if run.attempts else "it names no pod")
    )
    if pod and pod.live and _reason_to_wait(run):
        return plan
    steps = close_steps(run, pod, may_infer=not plan.notices)
    is_over = pod is None or not pod.live or pod.metadata.deletion_timestamp is not None
    sidecars = close_sidecars(run, pod, pod_is_over=is_over)
    status = _changed("steps", run.status.steps, steps) | _changed("sidecars", run.status.sidecars, sidecars)

    # A deletion may be refused, and a stopped pod stays, so its sidecars can wait for their real exit.
    after = _changed("sidecars", sidecars, close_sidecars(run, pod, pod_is_over=True))
    actions = tuple(replace(a, status_after=after) if a.verb == "delete" else a for a in plan.actions)

    notices = plan.notices
    left_open = [str(step.get("name")) for step in steps if is_open(step)]
    if run.succeeded and left_open:
        message = f"The run succeeded, but no container tells how these steps ended: {', '.join(left_open)}."
        notices += (Notice("StepsLeftOpen", message),)
    closing = f"closing open {' and '.join(status)}" if status else "nothing to close"
    return Plan(f"{closing}; {plan.explanation}", status, actions, notices)


def _changed(name: str, old: tuple[Entry, ...], new: tuple[Entry, ...]) -> Lists:
    return {} if new == old else {name: list(new)}


def _judge(run: TaskRun, pod: Pod, settings: TerminationSettings) -> Plan:
    """The plan for one pod. It has a notice only if the pod is left alive."""
    name = pod.metadata.name
    if not pod.live:
        return Plan(f"pod {name} has exited, and is kept for its logs")
    if why := _reason_to_wait(run):
        return _left_running(pod, why)
    if pod.metadata.deletion_timestamp:
        return Plan(f"pod {name} is being deleted")

    action = _choose_action(run, pod)
    if obstacle := _obstacle(action, pod, settings):
        return _left_running(pod, obstacle)
    if action.verb == "stop":
        if pod.told_to_stop:
            return Plan(f"the kubelet has been told to stop pod {name}")
        return Plan(f"stopping the pod {name}: {action.why}", actions=(action,))
    if settings.stop_pods and not pod.told_to_stop:
        stop = PodAction("stop", name, "the run has ended, and the pod's deletion was refused")
        action = replace(action, if_refused=stop)
    return Plan(f"deleting the pod {name}: {action.why}", actions=(action,))


def _reason_to_wait(run: TaskRun) -> str | None:
    if run.has_breakpoints:
        return "it has debug breakpoints; delete it when you are done"
    return None if run.ended_at else "the run does not say when it ended"


def _choose_action(run: TaskRun, pod: Pod) -> PodAction:
    """An earlier attempt's pod goes by that attempt's verdict: a later time-out must not cost its logs."""
    name = pod.metadata.name
    attempt = run.attempts.get(name, run.status)
    reason = attempt.verdict.reason
    ended = (
        f"{'the run' if attempt is run.status else 'its attempt'} has ended ({reason or 'no reason given'})"
    )
    if pod.status.start_time is None:
        return PodAction("delete", name, f"{ended} and the pod never started, so it has no logs")
    keeps_pods = attempt.provenance.feature_flags.enable_keep_pod_on_cancel or pod.listens_for_cancel
    was_killed = attempt.verdict.status == "False" and reason in KILL_REASONS
    if was_killed and not (reason in TIMEOUT_OR_CANCEL and keeps_pods):
        return PodAction("delete", name, f"{ended} and Tekton meant to delete the pod, but it is still alive")
    return PodAction("stop", name, f"{ended} but the pod is still alive; it is kept for its logs")


def _obstacle(action: PodAction, pod: Pod, settings: TerminationSettings) -> str | None:
    if IGNORE in pod.metadata.annotations:
        return f"it is annotated {IGNORE}"
    allowed = settings.delete_pods if action.verb == "delete" else settings.stop_pods
    return None if allowed else f"KUBEREACTOR_TERMINATION_{action.verb.upper()}_PODS is off"


def _left_running(pod: Pod, why: str) -> Plan:
    message = f"The run has ended, but pod {pod.metadata.name} is left alive: {why}."
    return Plan(message, notices=(Notice("PodLeftRunning", message),))
