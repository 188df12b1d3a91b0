"""Whether an edit concerns a handler that has named the fields whose changes it wants."""

import msgspec

from bus.model import envelope, fields
from bus.model.declarations import Route
from bus.model.keys import digest
from bus.model.masking import MASK
from bus.model.objects import Object, identity_problem, is_deleting, is_ignored


def fingerprint(route: Route, public: Object) -> str:
    """Of an object as the bus shows it. Versions that share one, unless it is empty, are the same news."""
    metadata = public["metadata"]
    if route.finalizer and is_deleting(public):
        # Any edit may be what lets a refused clean-up succeed.
        return ""
    parts = [route.changes, is_deleting(public), is_ignored(public)]
    for path in route.changes:
        parts.append(part := msgspec.json.encode(fields.part_at(public, path), order="sorted").decode())
        if MASK in part and not _is_fixed(public, path):
            # The mask hides an edit, so the nearest thing that counts edits stands in for the value.
            is_counted = path.partition(".")[0] not in ("metadata", "status") and metadata.get("generation")
            parts.append(str(is_counted or metadata.get("resourceVersion")))
    return digest(msgspec.json.encode(parts), 20)


def _is_fixed(obj: Object, path: str) -> bool:
    """Whatever is masked in a pod's spec, such as its variables, cannot be edited."""
    return (obj["apiVersion"], obj["kind"]) == ("v1", "Pod") and fields.covers("spec", path)


def fingerprint_of_event(route: Route, body: bytes) -> str:
    """Empty for a deletion, and for whatever cannot be judged: the handler then runs."""
    try:
        sent = envelope.decode(body)
        if sent.type != envelope.CHANGED or sent.reference or identity_problem(public := sent.payload()):
            return ""
        return fingerprint(route, public)
    except (ValueError, RecursionError, envelope.NewerFormat):
        return ""
