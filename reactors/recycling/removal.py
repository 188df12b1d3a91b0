"""The three destructive steps. Each acts on a survey taken a moment before, and is reported once."""

from collections.abc import Awaitable, Callable

from bus import Conflict, Context, Forbidden, Held, Refused
from reactors.recycling import objects
from reactors.recycling.memory import Removal, Store
from reactors.recycling.objects import Object
from reactors.recycling.settings import RecyclingSettings
from reactors.recycling.survey import Instance, Survey, entry_identity


class Remover:
    """Each step returns a line that says what it did."""

    def __init__(self, ctx: Context[RecyclingSettings], store: Store) -> None:
        self._ctx, self._store = ctx, store
        self.steps = 0

    async def report_interrupted(self, survey: Survey) -> None:
        """Reports the removals whose write got through before the process died."""
        present = _targets(survey)
        memory = self._store.memory
        for target, removal in memory.unreported.items():
            if target not in present:
                await self._ctx.report(survey.resource, removal.reason, removal.message, key=removal.key)
        memory.unreported = {}

    async def unlist(self, survey: Survey, instance: Instance, why: str) -> str:
        """Comes first because the operator recreates the ReplicaSet of any instance in status."""
        others = [
            entry for entry in survey.entries if entry_identity(entry) != (instance.hash, instance.revision)
        ]
        then = f"If it stays idle for {self._ctx.settings.wait:g}s, what is left of it is deleted."
        removal = Removal(
            reason="InstanceRetired",
            message=f"Instance {instance} is taken out of status: {why}. {then}",
            key=f"{instance.key}/{self._store.memory.unrouted_since[instance.key]}",
        )
        reason = f"instance {instance} is obsolete: {why}"
        return await self._carry_out(
            survey,
            instance.key,
            removal,
            lambda: self._ctx.update_status(survey.resource, {"instances": others}, destructive=reason),
        )

    async def delete(self, survey: Survey, obj: Object, kind: str, why: str) -> str:
        message = f"{kind} {objects.name(obj)} is deleted: {why}. Nothing needs doing."
        removal = Removal(reason=f"{kind}Deleted", message=message, key=objects.uid(obj))
        return await self._carry_out(
            survey, objects.uid(obj), removal, lambda: self._ctx.delete(obj, reason=why)
        )

    async def _carry_out(
        self, survey: Survey, target: str, removal: Removal, write: Callable[[], Awaitable[object]]
    ) -> str:
        memory = self._store.memory
        if self._ctx.dry_run:
            await write()
            await self._ctx.report(survey.resource, removal.reason, removal.message, key=removal.key)
            return f"If this were no dry run: {removal.message}"
        memory.unreported[target] = removal
        await self._store.save()
        try:
            await write()
        except (Conflict, Forbidden, Held, Refused):
            # It surely did not happen, so if the target goes now, somebody else removed it.
            del memory.unreported[target]
            await self._store.save()
            raise
        self.steps += 1
        await self._ctx.report(survey.resource, removal.reason, removal.message, key=removal.key)
        del memory.unreported[target]
        return removal.message


def _targets(survey: Survey) -> set[str]:
    replica_sets = [replica_set for instance in survey.instances for replica_set in instance.replica_sets]
    entries = {instance.key for instance in survey.instances if instance.listed}
    return entries | set(map(objects.uid, replica_sets + survey.config_maps))
