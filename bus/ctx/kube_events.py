"""Kubernetes Events. Their names follow from their cause, so a redelivery finds the earlier one."""

from bus.model.keys import digest
from bus.model.objects import Object, Ref
from bus.model.text import clip, timestamp

_LONGEST_MESSAGE = 4096


def notice(
    about: Object, *, reactor: str, reason: str, message: str, key: str, warning: bool, now: float
) -> Object:
    ref, uid = Ref.of(about), about["metadata"].get("uid", "")
    cause = "\n".join((reactor, ref.kind, uid, reason, key)).encode(errors="replace")
    stamp = timestamp(now)
    involved = {"apiVersion": ref.api_version, "kind": ref.kind, "name": ref.name, "uid": uid}
    return {
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {
            "name": f"{ref.name[:200]}.{digest(cause, 16)}",
            "namespace": ref.namespace or "default",
        },
        "involvedObject": involved | ({"namespace": ref.namespace} if ref.namespace else {}),
        "reason": reason,
        "message": clip(message, _LONGEST_MESSAGE),
        "type": "Warning" if warning else "Normal",
        "source": {"component": f"kubereactor-{reactor}"},
        "firstTimestamp": stamp,
        "lastTimestamp": stamp,
        "count": 1,
    }
