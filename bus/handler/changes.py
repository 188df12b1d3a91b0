"""What a write changed, going by the object that the server answered with and not by what was sent."""

from bus.model import diff
from bus.model.applied import CONTENT_ANNOTATION
from bus.model.masking import Scrubber
from bus.model.objects import Object, merged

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
    if CONTENT_ANNOTATION in (metadata.get("annotations") or ()):
        others = merged(metadata["annotations"], {CONTENT_ANNOTATION: None})
        metadata["annotations"] = others or None
    return obj | {"metadata": metadata}
