"""An apply that ends with the object as given, whatever was done to it before."""

import collections

from bus.backends import ownership
from bus.backends.applied_fields import applied
from bus.kube.client import Kube
from bus.model.effects import Apply
from bus.model.errors import AlreadyExists, Refused
from bus.model.objects import Object, Ref, patch_between
from bus.model.references import controller_of

_MOST_TRIALS = 30


async def apply(kube: Kube, effect: Apply, manager: str) -> Object:
    wanted, live = effect.wanted, effect.live
    if not live:
        return await kube.apply(wanted, None, warnings=effect.warnings)
    live = await _store_owners(kube, live, ownership.reclaimed(live, wanted, manager))
    try:
        return await _apply_over(kube, effect, live, manager)
    except Refused as error:
        if not error.fields:
            raise
        if not (obstacles := await _obstacles(kube, live, wanted, manager, error.fields)):
            if await _is_valid_if_new(kube, wanted):
                raise _immutable(wanted, error) from error
            raise
        if others := _who_keeps(live, wanted, obstacles, manager):
            cause = f"{Ref.of(wanted)} cannot be applied beside fields that {', '.join(others)} set: {error}"
            raise Refused(cause, status=error.status, reason=error.reason) from error
    live = await _store_owners(kube, live, ownership.taken(live, obstacles, manager))
    return await _apply_over(kube, effect, live, manager)


async def _apply_over(kube: Kube, effect: Apply, live: Object, manager: str) -> Object:
    if kube.is_dry_run and live is not effect.live:
        # The new owners were not stored, so an apply would keep the fields that they let go.
        patch = patch_between(live, applied(live, effect.wanted, manager, lists_all_owners=True))
        return await kube.patch(live, patch, status=False, warnings=effect.warnings)
    return await kube.apply(effect.wanted, live, warnings=effect.warnings)


async def _store_owners(kube: Kube, live: Object, changed: Object) -> Object:
    if changed == live:
        return live
    entries = [each for each in changed["metadata"]["managedFields"] if each.get("fieldsV1")]
    return await kube.patch(live, {"metadata": {"managedFields": entries}}, status=False)


async def _obstacles(
    kube: Kube, live: Object, wanted: Object, manager: str, refused: tuple[str, ...]
) -> list[ownership.Field]:
    """The fields that `wanted` does not give and cannot stand beside. Empty unless it is valid without them.

    The server judges each in a dry run.
    """
    found: list[ownership.Field] = []
    tried: list[ownership.Field] = []

    def result_without(fields: list[ownership.Field]) -> Object:
        return applied(ownership.taken(live, fields, manager), wanted, manager, lists_all_owners=True)

    while refused and len(tried) < _MOST_TRIALS:
        result = result_without(found)
        suspects = (each for path in refused for each in ownership.suspects(result, wanted, path))
        if not (suspect := next((each for each in suspects if each not in tried), None)):
            break
        tried.append(suspect)
        try:
            await kube.try_patch(live, patch_between(live, result_without([*found, suspect])))
            return [*found, suspect]
        except Refused as error:
            if error.fields and collections.Counter(refused) - collections.Counter(error.fields):
                found, refused = [*found, suspect], error.fields
    return []


def _who_keeps(live: Object, wanted: Object, fields: list[ownership.Field], manager: str) -> list[str]:
    """Another applier keeps its fields. On an object that is no child, so does everyone else."""
    owners = (entry for field in fields for entry in ownership.owners_of(live, field))
    keeping = (each for each in owners if each["operation"] == "Apply" or not controller_of(wanted))
    return sorted({each["manager"] for each in keeping} - {manager})


async def _is_valid_if_new(kube: Kube, wanted: Object) -> bool:
    """The server validates an object before it finds that the name is taken."""
    try:
        await kube.try_create(wanted)
    except Refused as error:
        return isinstance(error, AlreadyExists)
    return True


def _immutable(wanted: Object, error: Refused) -> Refused:
    return Refused(
        f"{Ref.of(wanted)} cannot be changed in place, since {', '.join(dict.fromkeys(error.fields))} is "
        f"immutable. Delete it so that it is made anew, give it a new name, or keep the old value: {error}",
        status=error.status,
        reason="Immutable",
    )
