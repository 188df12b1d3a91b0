"""`ctx.apply` and `ctx.prune`."""

import contextlib
from collections.abc import Iterable
from typing import Any

from bus.api.bound import BoundReactor
from bus.ctx.cluster import Cluster
from bus.ctx.pipeline import Pipeline
from bus.model import applied
from bus.model.effects import Apply, Delete, Get, ListCached
from bus.model.errors import Conflict, Refused, Reject, Unapproved
from bus.model.kinds import group_of
from bus.model.objects import (
    IGNORE_ANNOTATION,
    Object,
    Ref,
    identity_problem,
    is_deleting,
    is_ignored,
    merged,
)
from bus.model.references import Lookup, controller_of, owners_of

_SET_BY_THE_SERVER = ("resourceVersion", "uid", "managedFields")


async def apply(cluster: Cluster, given: Object, owner: Any, adopt: bool, reason: str | None) -> Object:
    pipeline, reactor = cluster.pipeline, cluster.pipeline.bound.name
    parent = None if owner is None else await cluster.original(owner)
    wanted = _wanted(pipeline.bound, given, parent)
    pipeline.require_declared(as_new := Apply(wanted, None))
    pipeline.scrub.saw(wanted)
    if parent and is_deleting(parent):
        return await _leave_to_the_collector(pipeline, wanted)
    # The bus may be behind. But whatever it has yet to show will wake this very owner again.
    ref, is_own = Ref.of(wanted), parent and parent["metadata"]["uid"] == pipeline.event.uid
    if is_own and not pipeline.reads.has(ref) and (watch := pipeline.bound.owned_watch(ref)):
        seen = await pipeline.perform(ListCached(watch, Lookup(ref.namespace, ref.name), pipeline.began))
        if not seen and not pipeline.backend.dry_run:
            with contextlib.suppress(Conflict):
                return await pipeline.perform(as_new, reason)
        elif (
            seen
            and not watch.metadata_only
            and (same := applied.intact_on_the_bus(seen[-1], wanted, reactor))
        ):
            pipeline.reads.add_from_the_bus(same)
            return same
    if live := await pipeline.perform(Get(ref)):
        _require_ours(live, parent, applied.manager_of(reactor), adopt)
        if applied.is_intact(live, wanted, reactor):
            return live
        live = await cluster.original(live)
        if parent and not controller_of(live) and not await _is_still_living(pipeline, parent):
            # It may have just been orphaned on purpose, and as a child again would be deleted.
            return await _leave_to_the_collector(pipeline, wanted)
    return await pipeline.perform(Apply(wanted, live), reason)


async def _leave_to_the_collector(pipeline: Pipeline, wanted: Object) -> Object:
    """The garbage collector is removing or releasing the owner's children, and would be fought."""
    pipeline.explanations.append(f"{Ref.of(wanted)} is not applied, since its owner is being deleted")
    return await pipeline.perform(Get(Ref.of(wanted))) or wanted


async def _is_still_living(pipeline: Pipeline, parent: Object) -> bool:
    now = await pipeline.perform(Get(Ref.of(parent)))
    return now is not None and now["metadata"]["uid"] == parent["metadata"]["uid"] and not is_deleting(now)


def _wanted(bound: BoundReactor, given: Object, parent: Object | None) -> Object:
    if problem := identity_problem(given):
        raise Reject(f"cannot apply this: {problem}")
    if field := next((each for each in _SET_BY_THE_SERVER if given["metadata"].get(each)), None):
        raise Reject(
            f"cannot apply {Ref.of(given)} with a metadata.{field}: give only the fields that you want"
        )
    wanted = applied.with_plain_data(_without_nulls(given | {"status": None}))
    ref, metadata = Ref.of(wanted), wanted["metadata"]
    if bound.is_namespaced(ref.api_version, ref.kind) is False:
        metadata.pop("namespace", None)
    elif parent and not ref.namespace and (namespace := Ref.of(parent).namespace):
        metadata["namespace"] = namespace
    return applied.stamped(_as_child(wanted, parent, bound.name) if parent else wanted, bound.name)


def _without_nulls(value: Any) -> Any:
    """In an apply, null would claim the field. Python code means by None that it has no opinion."""
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return [_without_nulls(item) for item in value] if isinstance(value, list) else value


def _as_child(wanted: Object, parent: Object, reactor: str) -> Object:
    ref, owner = Ref.of(wanted), Ref.of(parent)
    if owner.namespace and ref.namespace != owner.namespace:
        # The garbage collector would find no such owner, and delete the child at once.
        raise Reject(f"{owner} cannot own {ref}: a child must be in its owner's namespace")
    reference = {
        "apiVersion": owner.api_version,
        "kind": owner.kind,
        "name": owner.name,
        "uid": parent["metadata"]["uid"],
        "controller": True,
        "blockOwnerDeletion": True,
    }
    others = [each for each in owners_of(wanted) if each.get("uid") != reference["uid"]]
    marks = {
        "labels": {applied.APPLIER_LABEL: reactor},
        "annotations": {applied.OWNER_ANNOTATION: f"{owner.kind}/{owner.name}"},
        "ownerReferences": [*others, reference],
    }
    return dict(merged(wanted, {"metadata": marks}))


def _require_ours(live: Object, parent: Object | None, manager: str, adopt: bool) -> None:
    ref, uid = Ref.of(live), parent and parent["metadata"]["uid"]
    if (controller := controller_of(live)) and controller.get("uid") != uid:
        other = f"{controller.get('kind')} {controller.get('name')} (uid {controller.get('uid')})"
        raise Refused(f"{ref} is controlled by another owner, {other}", status=409, reason="OtherOwner")
    if parent and not controller and not adopt and not applied.entries_of(live, manager):
        raise Refused(
            f"{ref} exists and was made by someone else. As a child it would be deleted with its owner: "
            "remove it, or apply it with adopt=True",
            status=409,
            reason="NotOurs",
        )


async def prune(cluster: Cluster, owner: Any, keep: Iterable[Object | None], reason: str) -> None:
    parent, pipeline, bound = await cluster.original(owner), cluster.pipeline, cluster.pipeline.bound
    if not (watches := bound.owned_watches(Ref.of(parent).namespace)):
        raise Reject(
            f"cannot prune the children of {Ref.of(parent)}: name their kinds with reactor.owns(...)"
        )
    kept = {_identity(bound, each, parent) for each in keep if each is not None}
    if is_deleting(parent):
        # Whoever deleted it has chosen whether its children go too.
        return
    uid, manager = parent["metadata"]["uid"], applied.manager_of(bound.name)
    unapproved = None
    for watch in watches:
        # A child that has yet to reach the bus will wake its owner when it does.
        for seen in await pipeline.perform(ListCached(watch, Lookup(owner=uid), pipeline.began)):
            if _identity(bound, seen, parent) in kept or is_deleting(seen):
                continue
            live = await pipeline.perform(Get(Ref.of(seen)))
            if (
                not live
                or (controller_of(live) or {}).get("uid") != uid
                or not applied.entries_of(live, manager)
            ):
                continue
            if is_ignored(live):
                pipeline.explanations.append(
                    f"{Ref.of(live)} is not pruned: it is annotated {IGNORE_ANNOTATION}"
                )
            else:
                try:
                    await cluster.remove(Delete(live), reason)
                except Unapproved as error:
                    # So that a person sees all of them at once.
                    unapproved = error
    if unapproved:
        raise unapproved


def _identity(bound: BoundReactor, obj: Object, parent: Object) -> tuple[str, str, str | None, str]:
    """By name, so that the objects which were given to `apply` can be kept as well as those it returned."""
    if problem := identity_problem(obj):
        raise Reject(f"keep is a list of objects, and of this one {problem}")
    ref = Ref.of(obj)
    is_wide = bound.is_namespaced(ref.api_version, ref.kind) is False
    return (
        group_of(ref.api_version),
        ref.kind,
        None if is_wide else ref.namespace or Ref.of(parent).namespace,
        ref.name,
    )
