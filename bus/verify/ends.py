"""How a run ended, as plain data without what the API server numbers and dates."""

import dataclasses
import re
from collections.abc import Mapping
from typing import Any

from bus.model import applied
from bus.model.objects import Object, Ref, is_deleting, merged
from bus.model.outcomes import SUCCESSES, Result
from bus.verify.queue import Queue

RESULT = "the story's result"
_OF_THE_SERVER = ("uid", "resourceVersion", "generation", "managedFields", "creationTimestamp")
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+>$")
_UID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def end_of(objects: list[Object], returned: object) -> dict[str, Any]:
    """The objects by kind, then by namespace and name, and the result under `RESULT`."""
    uids = {obj["metadata"]["uid"]: f"<the uid of {Ref.of(obj)}>" for obj in objects}
    end: dict[str, Any] = {}
    for obj in objects:
        ref = Ref.of(obj)
        if ref.kind != "Event" or ref.api_version not in ("v1", "events.k8s.io/v1"):
            end.setdefault(f"{ref.kind} {ref.api_version}", {})[ref.path] = _plain(obj, uids)
    return end | {RESULT: _plain(returned, uids)}


def troubles_of(queue: Queue) -> dict[str, str]:
    return {
        work.label: f"{'is dead' if work.record.done else 'is still failing'}: {work.record.explanation}"
        for work in queue.all.values()
        if work.record.outcome and work.record.outcome not in SUCCESSES
    }


def _plain(value: Any, uids: dict[str, str]) -> Any:
    if isinstance(value, str):
        return _UID.sub(lambda found: uids.get(found[0], found[0]), value) if len(value) > 35 else value
    if value is None or isinstance(value, int | float):
        return value
    if isinstance(value, Mapping):
        if isinstance(metadata := value.get("metadata"), dict) and "resourceVersion" in metadata:
            value = _without_bookkeeping(dict(value))
        return {str(_plain(key, uids)): _plain(item, uids) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item, uids) for item in value]
    if isinstance(value, set | frozenset):
        return sorted((_plain(item, uids) for item in value), key=repr)
    if isinstance(value, Result):
        return None
    if dataclasses.is_dataclass(value):
        return {each.name: _plain(getattr(value, each.name), uids) for each in dataclasses.fields(value)}
    if hasattr(value, "model_dump"):
        return _plain(value.model_dump(), uids)
    if _ADDRESS.search(repr(value)) and not isinstance(value, Exception):
        # Its text would be an address, which differs in every run and so would never be compared.
        return _plain(list(value) if hasattr(value, "__iter__") else getattr(value, "__dict__", {}), uids)
    return _plain(repr(value), uids)


def _without_bookkeeping(obj: Object) -> Object:
    metadata = obj["metadata"]
    change: Object = dict.fromkeys(_OF_THE_SERVER) | {
        "deletionTimestamp": "<set>" if is_deleting(obj) else None,
        "finalizers": sorted(metadata.get("finalizers") or ()) or None,
    }
    stamps = [key for key in metadata.get("annotations") or () if key.startswith(applied.STAMP_PREFIX)]
    obj = dict(merged(obj, {"metadata": change | {"annotations": dict.fromkeys(stamps)}}))
    obj["metadata"] = {key: value for key, value in obj["metadata"].items() if value != {}}
    if isinstance(status := obj.get("status"), dict):
        generation = metadata.get("generation")
        obj["status"] = status = _observed(status, generation)
        if isinstance(found := status.get("conditions"), list) and all(isinstance(c, dict) for c in found):
            # Their order only tells which was set first.
            ordered = sorted(found, key=lambda each: str(each.get("type")))
            status["conditions"] = [_observed(each, generation) for each in ordered]
    return obj


def _observed(fields: Object, generation: int | None) -> Object:
    is_current = generation and fields.get("observedGeneration") == generation
    return fields | ({"observedGeneration": "<the current one>"} if is_current else {})
