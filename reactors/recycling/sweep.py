"""One look at one ShinyProxy: judge each obsolete instance, and take the steps that are due."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from datetime import UTC, datetime

from bus import ApiError, Context, Forbidden, Held, Refused
from reactors._shared.conventions import IGNORE
from reactors._shared.shinyproxy.spring import UndecidableError
from reactors.recycling import cluster, objects
from reactors.recycling.answers import Answer, ask, may_be_serving
from reactors.recycling.lingering import find_lingering, of_realms, realms_of
from reactors.recycling.memory import Store
from reactors.recycling.objects import Object, dig
from reactors.recycling.profile import profile_of, realm_namespaces
from reactors.recycling.removal import Remover
from reactors.recycling.settings import RecyclingSettings
from reactors.recycling.survey import Instance, Protection, Survey
from reactors.recycling.verdict import Apps, Verdict, judge

_QUIET_RECHECKS = 10
_SOON = 1.0
_STEPS_PER_LOOK = 5  # each gathers its evidence afresh, and a pile of them would pass the handler's deadline


class Sweep:
    def __init__(self, ctx: Context[RecyclingSettings], survey: Survey, store: Store) -> None:
        self._ctx, self._survey, self._store = ctx, survey, store
        self._settings, self._memory = ctx.settings, store.memory
        self._namespace: str = survey.resource["metadata"]["namespace"]
        self._remover = Remover(ctx, store)
        self._lines: list[str] = []
        # Leaks and lingering apps cause no event on the ShinyProxy, so a quiet one is looked at too.
        self._delays = [_QUIET_RECHECKS * self._settings.recheck]
        self._postponed: ApiError | None = None
        self._apps = Apps({})

    async def run(self) -> float:
        """Returns the seconds until the next look."""
        await self._remover.report_interrupted(self._survey)
        self._memory.observe(self._survey, self._now())
        await self._store.save()
        if self._survey.legacy or self._survey.unsettled:
            await self._stand_back()
            await self._list_apps()
        else:
            await self._recycle()
        await self._report_lingering()
        await self._store.save()
        self._ctx.explain("\n".join(self._lines) or "No instance is obsolete.")
        if self._postponed:
            raise self._postponed
        return min(self._delays)

    async def _stand_back(self) -> None:
        survey = self._survey
        if len(survey.instances) < 2 and not survey.spare_config_maps:
            return
        if survey.legacy:
            message = "Operator 1.x runs this ShinyProxy, so old instances are left to it. Upgrade to 2.x."
            await self._report("RecyclingUnsupported", message, warning=True)
            return
        message = f"Nothing is removed while {survey.unsettled}. If this lasts, check the operator's log."
        # Every rollout passes through this state, and only one that stays in it is news.
        remaining = (self._memory.unsettled_since or 0) + self._settings.wait - self._now()
        if remaining > 0:
            self._lines.append(message)
            self._delays.append(remaining)
        else:
            await self._report("RecyclingPaused", message, warning=True)
        self._delays.append(self._settings.recheck)

    async def _recycle(self) -> None:
        survey = self._survey
        for instance in survey.instances:
            if not instance.latest and (protection := survey.protection(instance)):
                await self._protect(instance, protection)
        answers = await asyncio.gather(*map(self._ask, survey.obsolete))
        await self._list_apps(anywhere=self._ctx.dry_run and bool(survey.obsolete))
        for instance, said in zip(survey.obsolete, answers, strict=True):
            async with self._alone(f"instance {instance}"):
                await self._advance(instance, self._judge(survey, instance, said))
        if survey.spare_config_maps:
            users = await cluster.config_map_users(self._ctx, self._namespace)
            for config_map in survey.spare_config_maps:
                name = objects.name(config_map)
                async with self._alone(f"ConfigMap {name}"):
                    await self._delete_if_unused(config_map, users.get(name, []))

    async def _protect(self, instance: Instance, protection: Protection) -> None:
        message = f"Instance {instance} stays: {protection.why}."
        if protection.advice:
            await self._report("InstanceKept", f"{message} {protection.advice}", warning=True)
        else:
            self._lines.append(message)
        self._delays.append(self._settings.recheck)

    async def _advance(self, instance: Instance, verdict: Verdict) -> None:
        self._delays.append(self._settings.recheck)
        if (remaining := self._due(instance) - self._now()) > 0:
            self._delays.append(remaining)
        if verdict.state != "idle":
            await self._keep(instance, verdict)
        elif remaining > 0:
            step = "It leaves status" if instance.listed else "Its ReplicaSet is deleted"
            then = f"{step} in {remaining:.0f}s if it stays so."
            self._lines.append(f"Instance {instance} is idle: {verdict.why}. {then}")
        elif self._ctx.dry_run:
            # The cluster stays as it is, so every look plans the same steps, and none needs a last check.
            if instance.listed:
                self._lines.append(await self._remover.unlist(self._survey, instance, verdict.why))
            await self._delete_replica_sets(self._survey, instance, verdict)
        elif self._may_take_a_step():
            await self._remove_if_still_idle(instance, by_apps=verdict.cause == "apps")

    def _may_take_a_step(self) -> bool:
        if self._remover.steps >= _STEPS_PER_LOOK:
            self._delays.append(_SOON)
            return False
        return not isinstance(self._postponed, Held)

    async def _remove_if_still_idle(self, seen: Instance, *, by_apps: bool) -> None:
        """Gathers all evidence afresh, the slow part first, to leave a rollback the least time to slip in."""
        answers = await self._ask(seen)
        await self._list_apps(anywhere=by_apps)
        survey = await self._survey_again()
        instance = next((i for i in survey.obsolete if i.key == seen.key), None) if survey else None
        if (
            not survey
            or not instance
            or (instance.listed, _servers(instance)) != (seen.listed, _servers(seen))
        ):
            self._lines.append(f"Instance {seen} stays for now: things changed while it was checked.")
            self._delays.append(_SOON)
            return
        verdict = self._judge(survey, instance, answers)
        if verdict.state != "idle":
            await self._keep(instance, verdict)
            return
        if instance.listed:
            self._lines.append(await self._remover.unlist(survey, instance, verdict.why))
        else:
            await self._delete_replica_sets(survey, instance, verdict)
        self._delays.append(_SOON)

    async def _delete_replica_sets(self, survey: Survey, instance: Instance, verdict: Verdict) -> None:
        why = f"instance {instance} is out of status, and {verdict.why}"
        for replica_set in instance.replica_sets:
            self._lines.append(await self._remover.delete(survey, replica_set, "ReplicaSet", why))

    async def _delete_if_unused(self, seen: Object, users: list[Object]) -> None:
        name = objects.name(seen)
        if objects.ignored(seen):
            message = f"ConfigMap {name} is of no instance, and goes once its {IGNORE} is removed."
            await self._report("ConfigMapKept", message)
        elif users:
            self._delays.append(self._settings.recheck)
            # Every removal waits a moment for the instance's own pods to stop, which is no news.
            if staying := [user for user in users if not objects.leaving(user, self._ctx.now())]:
                user = f"{staying[0]['kind']} {objects.name(staying[0])}"
                message = f"ConfigMap {name} goes once {user} no longer refers to it."
                await self._report("ConfigMapKept", message, key=objects.uid(seen))
            else:
                self._lines.append(f"ConfigMap {name} goes once its pods have stopped.")
        elif self._may_take_a_step() and (survey := await self._survey_again()):
            for config_map in survey.spare_config_maps:
                if objects.uid(config_map) == objects.uid(seen):
                    why = "no instance, ReplicaSet or pod uses it"
                    self._lines.append(await self._remover.delete(survey, config_map, "ConfigMap", why))

    async def _survey_again(self) -> Survey | None:
        """None if the spec or the traffic has changed since this sweep began."""
        before, after = self._survey, await cluster.take_survey(self._ctx, self._namespace)
        if after and not after.unsettled and _footing(after) == _footing(before):
            return after
        self._delays.append(_SOON)
        return None

    @contextlib.asynccontextmanager
    async def _alone(self, what: str) -> AsyncIterator[None]:
        """Keeps a write that does not get through from blocking the others."""
        planned_looks = len(self._delays)
        try:
            yield
        except (Held, Forbidden) as error:
            self._lines.append(f"The removal of {what} waits: {error}")
            if error.reason in ("Approval", "Denied"):
                # An answer brings the next look, and the other removals need not wait for it.
                del self._delays[planned_looks:]
            else:
                self._postponed = error
        except Refused as error:
            # Its message is left out, since an admission webhook may quote the spec.
            message = f"The removal of {what} is refused ({error.status}). Check your admission rules."
            await self._report("RemovalRefused", message, warning=True)
            self._delays.append(self._settings.recheck)

    async def _keep(self, instance: Instance, verdict: Verdict) -> None:
        unknown = verdict.state == "unknown"
        await self._report(
            "InstanceUnknown" if unknown else "InstanceBusy",
            f"Instance {instance} is kept: {verdict.why}. {verdict.advice}",
            warning=unknown or verdict.cause == "shutdown",
            key=f"{instance.key}/{verdict.cause}",
        )

    async def _report_lingering(self) -> None:
        realms = self._realms()
        ours = {namespace: of_realms(pods, realms) for namespace, pods in self._apps.by_namespace.items()}
        self._memory.observe_apps({namespace: bool(pods) for namespace, pods in ours.items()}, realms)
        for found in find_lingering(
            self._survey, [pod for pods in ours.values() for pod in pods], self._ctx.now()
        ):
            await self._report("AppsLingering", found.message, warning=found.warning, key=found.key)

    async def _report(
        self, reason: str, message: str, *, warning: bool = False, key: str | None = None
    ) -> None:
        self._lines.append(message)
        await self._ctx.report(self._survey.resource, reason, message, warning=warning, key=key)

    async def _ask(self, instance: Instance) -> list[Answer]:
        serving = filter(may_be_serving, instance.pods)
        return await asyncio.gather(*(ask(self._ctx, pod, self._settings.timeout) for pod in serving))

    async def _list_apps(self, *, anywhere: bool = False) -> None:
        """`anywhere` also finds apps in a namespace that only an instance long gone named. It costs more."""
        namespaces, doubt = realm_namespaces(self._survey)
        namespaces |= {*self._memory.apps_seen_on, *self._apps.realm_namespaces}
        if anywhere:
            found = of_realms(await cluster.apps_anywhere(self._ctx), self._realms())
            namespaces |= {pod["metadata"]["namespace"] for pod in found}
        self._apps = Apps(await cluster.list_apps(self._ctx, namespaces), namespaces, doubt)

    def _realms(self) -> set[str]:
        return {*self._memory.realms, *realms_of(self._survey)}

    def _judge(self, survey: Survey, instance: Instance, answers: list[Answer]) -> Verdict:
        return judge(survey, instance, answers, self._apps, self._cutoff(instance))

    def _cutoff(self, instance: Instance) -> datetime:
        """The end of the first wait, by when an app that was requested through the instance has its pod."""
        wait = self._settings.wait
        with contextlib.suppress(UndecidableError):
            wait = max(wait, profile_of(instance).settle)
        return datetime.fromtimestamp(self._memory.unrouted_since[instance.key] + wait, UTC)

    def _due(self, instance: Instance) -> float:
        unlisted = self._memory.unlisted_since.get(instance.key)
        return max(self._cutoff(instance).timestamp(), unlisted + self._settings.wait if unlisted else 0)

    def _now(self) -> float:
        return self._ctx.now().timestamp()


def _servers(instance: Instance) -> set[tuple[str, str | None]]:
    return {(objects.uid(pod), dig(pod, "status", "podIP")) for pod in instance.pods if may_be_serving(pod)}


def _footing(survey: Survey) -> tuple[object, str]:
    return survey.resource.get("spec"), survey.routing
