"""The status patch behind `ctx.condition`."""

from bus.model import kinds
from bus.model.errors import Reject
from bus.model.objects import Object, at_path
from bus.model.text import clip, timestamp

_LONGEST_MESSAGE = 4096


def status_with(
    live: Object, type: str, status: bool | None, reason: str, message: str, *, now: float, is_ours: bool
) -> Object:
    """Other conditions stay, in their order. `is_ours` means that the reactor defines the kind."""
    if not (type and reason and isinstance(type, str) and isinstance(reason, str)):
        raise Reject("a condition needs a type, such as Ready, and a reason, such as Available")
    if status is not None and not isinstance(status, bool):
        raise Reject(f"the status of the condition {type} is True, False or None for unknown, not {status!r}")
    found = at_path(live, "status.conditions")
    conditions = list(found) if isinstance(found, list) else []
    place = next((i for i, each in enumerate(conditions) if at_path(each, "type") == type), len(conditions))
    before = conditions[place] if place < len(conditions) else {}
    after = before | {
        "type": type,
        "status": "Unknown" if status is None else str(status),
        "reason": reason,
        "message": clip(message, _LONGEST_MESSAGE),
    }
    if after["status"] != before.get("status") or not before.get("lastTransitionTime"):
        after["lastTransitionTime"] = timestamp(now)
    generation = live["metadata"].get("generation")
    # Most built-in kinds drop an empty message and the generation, which must not look like a change.
    is_built_in = kinds.is_namespaced(live["apiVersion"], live["kind"]) is not None
    if is_built_in and "observedGeneration" not in before and after == {"message": ""} | before:
        return {"conditions": conditions}
    observed = {"observedGeneration": generation} if generation else {}
    conditions[place : place + 1] = [after | observed]
    return {"conditions": conditions} | (observed if is_ours else {})
