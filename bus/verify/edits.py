"""A story's objects as writes to the cluster. As with `kubectl apply`, what others have set stays."""

from typing import Any

from bus.model.applied import with_plain_data
from bus.model.objects import Object, Ref, copied, merged
from bus.verify.cluster import Cluster

_OF_THE_SERVER = {"metadata": dict.fromkeys(("uid", "resourceVersion", "generation", "managedFields"))}


class Editor:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._applied: dict[Ref, Object] = {}
        """The fields that the story has given each object."""
        self._given_uids: dict[Ref, str | None] = {}
        self._read: dict[tuple[Ref, str], Object] = {}
        self.created: set[Ref] = set()

    def note_read(self, obj: Object) -> Object:
        """So that an edited copy of it changes only what the story has edited."""
        self._read[Ref.of(obj), obj["metadata"]["resourceVersion"]] = copied(obj)
        return obj

    def apply(self, given: Object, *, admitted: bool = True) -> Object:
        """Unless `admitted`, it is taken to have been there before the reactor's `validate` handlers."""
        cluster = self._cluster
        require = cluster.require_admitted if admitted else cluster.require_valid
        ref, uid = cluster.ref_of(given), given["metadata"].get("uid")
        live = cluster.objects.get(ref)
        if live and uid not in (None, live["metadata"]["uid"], self._given_uids.get(ref), *cluster.gone):
            cluster.delete(ref, force=True)
            live = None
        wanted = merged(with_plain_data(copied(given)), _OF_THE_SERVER)
        if not live:
            require(wanted)
            self._applied[ref], self._given_uids[ref] = wanted, uid
            self.created.add(ref)
            return cluster.write(merged(wanted, {"metadata": {"uid": uid}}))
        applied = self._applied.get(ref, {})
        if read := self._read.get((ref, given["metadata"].get("resourceVersion"))):
            patch = _patch(merged(read, _OF_THE_SERVER), wanted, only_changes=True)
        else:
            patch = _patch(applied, wanted, only_changes=False)
        require(result := merged(live, patch))
        self._applied[ref] = merged(applied, patch)
        return cluster.write(result) if result != live else copied(live)

    def delete(self, given: Object, finalizers: list[str], *, force: bool) -> None:
        """An object that the story never made is taken to have been there, with these finalizers."""
        cluster = self._cluster
        ref = cluster.ref_of(given)
        if ref not in cluster.objects and ref not in self.created:
            names = list(dict.fromkeys([*(given["metadata"].get("finalizers") or ()), *finalizers]))
            self.apply(merged(given, {"metadata": {"finalizers": names or None}}), admitted=False)
        if ref in cluster.objects:
            cluster.delete(ref, force=force)


def _patch(old: Any, new: Object, *, only_changes: bool) -> Object:
    """A merge patch that sets the fields of `new`, and removes those that only `old` has."""
    old = old if isinstance(old, dict) else {}
    patch: Object = {key: None for key in old if key not in new}
    for key, value in new.items():
        if not only_changes or old.get(key) != value:
            is_nested = isinstance(value, dict)
            patch[key] = _patch(old.get(key), value, only_changes=only_changes) if is_nested else value
    if isinstance(patch.get("metadata"), dict) and "kind" in new:
        metadata = patch["metadata"]
        for key in ("namespace", "creationTimestamp"):
            metadata.pop(key, None)
        for key in ("labels", "annotations"):
            # Others have keys of their own in these.
            if key in metadata and metadata[key] is None:
                metadata[key] = dict.fromkeys(old["metadata"][key])
    return patch
