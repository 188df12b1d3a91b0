"""What a write changed, going by the object that the server answered with and not by what was sent."""

from bus.model import diff
from bus.model.applied import STAMP_PREFIX
from bus.model.masking import Scrubber
from bus.model.objects import Object

_NO_CHANGE = "(the server stored no change)"
_BOOKKEEPING = ("uid", "resourceVersion", "generation", "creationTimestamp", "managedFields")


def of_create(stored: Object, scrub: Scrubber) -> str:
    return diff.describe(None, _without_bookkeeping(stored), scrub)


def of_patch(before: Object, stored: Object, scrub: Scrubber) -> str:
    old, new = _without_bookkeeping(before), _without_bookkeeping(stored)
    # The diff skips what both sides share, which spares it a walk through the whole object.
    new = {key: old[key] if key in old and old[key] == value else value for key, value in new.items()}
    return diff.describe(old, new, scrub) or _NO_CHANGE


def _without_bookkeeping(obj: Object) -> Object:
    metadata = {key: value for key, value in obj["metadata"].items() if key not in _BOOKKEEPING}
    if annotations := metadata.get("annotations"):
        metadata["annotations"] = {
            k: v for k, v in annotations.items() if not k.startswith(STAMP_PREFIX)
        } or None
    return obj | {"metadata": metadata}
