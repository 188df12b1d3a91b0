"""Finds app pods that look left behind. Kubernetes cannot prove that one is unwanted, so none is deleted."""

import contextlib
from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from datetime import datetime

from reactors._shared.shinyproxy.spring import UndecidableError
from reactors.recycling import objects
from reactors.recycling.objects import Object
from reactors.recycling.profile import profile_of
from reactors.recycling.survey import Survey

_LIFETIME_GRACE_MINUTES = 15  # ShinyProxy checks every five
_MESSAGES = {
    "finished": "have ended but are still there. Delete them once you need their logs no more.",
    "lifetime": "are well past their maximum lifetime. The latest instance should stop them: check its log.",
    "orphaned": "have no server left that knows them. Delete them once their work is saved.",
    "outlived": "outlive it, which is normal with Redis. ShinyProxy's admin page shows if they are in use.",
}


@dataclass(frozen=True)
class Lingering:
    key: str
    message: str
    warning: bool


def realms_of(survey: Survey) -> set[str]:
    realms = {objects.labels(rs).get(objects.REALM, "") for i in survey.instances for rs in i.replica_sets}
    for instance in survey.instances:
        with contextlib.suppress(UndecidableError):
            realms |= profile_of(instance).realms
    return realms - {""}


def of_realms(pods: Iterable[Object], realms: Collection[str]) -> list[Object]:
    return [pod for pod in pods if objects.annotations(pod).get(objects.REALM) in realms]


def find_lingering(survey: Survey, pods: Iterable[Object], now: datetime) -> list[Lingering]:
    """One for each cause and launching instance."""
    serving = {instance.hash for instance in survey.instances}
    inherited = "outlived" if _apps_are_shared(survey) else "orphaned"
    groups = defaultdict(list)
    for pod in pods:
        launcher = objects.labels(pod).get(objects.HASH, "")
        if objects.terminating(pod):
            continue
        if objects.finished(pod):
            groups["finished", launcher].append(pod)
        elif _past_lifetime(pod, now):
            groups["lifetime", launcher].append(pod)
        elif launcher not in serving:
            groups[inherited, launcher].append(pod)
    return [_describe(cause, launcher, group) for (cause, launcher), group in groups.items()]


def _describe(cause: str, launcher: str, pods: list[Object]) -> Lingering:
    message = f"App pods of instance {launcher[:12]} ({objects.some_names(pods)}) {_MESSAGES[cause]}"
    if any(objects.labels(pod).get(objects.SHARED_APP) == "true" for pod in pods):
        message += " Leave shared pods to ShinyProxy: deleting one leaves dead seats in its store."
    return Lingering(f"{cause}/{launcher}", message, warning=cause != "outlived")


def _apps_are_shared(survey: Survey) -> bool:
    try:
        return all(profile_of(instance).shares_apps for instance in survey.instances if instance.latest)
    except UndecidableError:
        return True  # the message for this case does not suggest deleting anything


def _past_lifetime(pod: Object, now: datetime) -> bool:
    minutes, created = objects.annotations(pod).get(objects.MAX_LIFETIME, ""), objects.created(pod)
    if not created or not minutes.isdecimal() or objects.labels(pod).get(objects.SHARED_APP) == "true":
        return False
    return 0 < float(minutes) < (now - created).total_seconds() / 60 - _LIFETIME_GRACE_MINUTES
