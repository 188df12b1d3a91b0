"""Judges one obsolete instance from the evidence: idle, busy or unknown."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Literal

from reactors._shared.conventions import IGNORE
from reactors._shared.shinyproxy import actuator
from reactors._shared.shinyproxy.spring import UndecidableError
from reactors.recycling import objects
from reactors.recycling.answers import Answer, Said
from reactors.recycling.objects import Object
from reactors.recycling.profile import Profile, namespaces_of, profile_of
from reactors.recycling.survey import Instance, Survey

_BY_HAND = "If you know that it can stop, scale its ReplicaSet to 0 and the rest is cleaned up."


@dataclass(frozen=True)
class Verdict:
    state: Literal["idle", "busy", "unknown"]
    cause: str
    """The same for as long as the instance is kept for the same reason, so that it is reported once."""
    why: str
    advice: str = ""


@dataclass(frozen=True)
class Apps:
    """App pods, by each namespace that could be listed completely."""

    by_namespace: Mapping[str, list[Object]]
    realm_namespaces: Collection[str] = ()
    """Where any instance can launch apps, or the realm was seen to have some."""
    doubt: UndecidableError | None = None
    """Why the realm may have apps elsewhere too."""


def judge(
    survey: Survey, instance: Instance, answers: Sequence[Answer], apps: Apps, cutoff: datetime
) -> Verdict:
    """`answers` has one for each pod that may be serving. Apps created after `cutoff` never used it."""
    if any(map(objects.ignored, instance.replica_sets)):
        advice = "Remove the annotation to have it recycled."
        return Verdict("unknown", "ignored", f"its ReplicaSet is annotated {IGNORE}", advice)
    if not answers:
        return Verdict("idle", "stopped", "no server of it is running")
    said = {answer.said: answer.text for answer in answers}
    if Said.BUSY in said:
        return Verdict("busy", "connections", said[Said.BUSY], "It is asked again until it is idle.")
    if Said.UNCLEAR in said:
        advice = f"Check the pod, and that this reactor can reach its port {actuator.PORT}. {_BY_HAND}"
        return Verdict("unknown", "answer", said[Said.UNCLEAR], advice)
    try:
        profile = profile_of(instance)
    except UndecidableError as error:
        return Verdict("unknown", "configuration", f"its shutdown may stop apps, since {error}", _BY_HAND)
    if Said.NOT_FOUND in said and not profile.hidden_by:
        why = f"{said[Said.NOT_FOUND]}, and its configuration does not hide {actuator.PATH}"
        return Verdict("unknown", "not-found", why, f"Check that it runs ShinyProxy 3 or later. {_BY_HAND}")
    if Said.NOT_FOUND not in said and profile.shares_apps and not profile.needs_empty_realm:
        return Verdict("idle", "answer", "every server is idle, and its shutdown stops no app")
    found = _live_apps(survey, instance, profile, apps)
    if isinstance(found, Verdict):
        return found
    return _judge_by_apps(survey, instance, profile, found, cutoff, Said.NOT_FOUND in said)


def _live_apps(survey: Survey, instance: Instance, profile: Profile, apps: Apps) -> list[Object] | Verdict:
    """Every live app pod that may be of the instance's realm, or why some may be out of sight."""
    try:
        needed = namespaces_of(instance) | {survey.resource["metadata"]["namespace"]}
        if profile.shares_apps:
            if apps.doubt:
                raise apps.doubt
            needed |= set(apps.realm_namespaces)
    except UndecidableError as error:
        return Verdict("unknown", "namespaces", f"its app pods cannot all be found, since {error}", _BY_HAND)
    if refused := sorted(needed - apps.by_namespace.keys()):
        why = f"it may have apps in namespace {', '.join(refused)}, where pods may not be listed"
        return Verdict("unknown", "forbidden", why, "Allow this reactor to list pods there.")
    return [
        pod
        for pods in apps.by_namespace.values()
        for pod in pods
        if not objects.finished(pod) and _may_be_of(pod, profile.realms)
    ]


def _may_be_of(pod: Object, realms: Collection[str]) -> bool:
    realm = objects.annotations(pod).get(objects.REALM)
    return not realm or not realms or realm in realms


def _judge_by_apps(
    survey: Survey, instance: Instance, profile: Profile, live: list[Object], cutoff: datetime, hidden: bool
) -> Verdict:
    lead = f"{profile.hidden_by} hides {actuator.PATH}, and " if hidden else "every server is idle, and "
    if profile.needs_empty_realm:
        if live:
            why = f"its shutdown would stop or strand all the realm's apps ({objects.some_names(live)})"
            advice = (
                "It goes when the realm has no apps; do not stop it by hand before. To spare later "
                "instances this, use the Redis store with proxy.stop-proxies-on-shutdown: false."
            )
            return Verdict("busy", "shutdown", why, advice)
        return Verdict("idle", "apps", f"{lead}the realm has no apps")
    if profile.shares_apps:
        # A later app with its hash shows that it still had traffic, unless another revision launched that.
        alone = sum(other.hash == instance.hash for other in survey.instances) == 1
        blocking = [
            pod
            for pod in live
            if (objects.created(pod) or cutoff) <= cutoff or (alone and _launched(instance, pod))
        ]
        if blocking:
            why = f"{lead}users may reach older apps through it ({objects.some_names(blocking)})"
            advice = "It goes when those apps end. Expose the endpoint so that later instances can be asked."
            return Verdict("busy", "older-apps", why, advice)
        return Verdict("idle", "apps", f"{lead}no app is left from when it had traffic")
    if own := [pod for pod in live if _launched(instance, pod)]:
        why = f"it has no Redis store, so its apps would be lost with it ({objects.some_names(own)})"
        return Verdict("busy", "own-apps", why, "It goes when those apps end.")
    return Verdict("idle", "apps", f"{lead}none of its apps is left")


def _launched(instance: Instance, pod: Object) -> bool:
    return objects.labels(pod).get(objects.HASH, instance.hash) == instance.hash
