"""What `ctx.exec` runs, and what it gives back."""

import dataclasses

from bus.model.errors import Reject
from bus.model.objects import Object, Ref, at_path

_DEFAULT_CONTAINER = "kubectl.kubernetes.io/default-container"


@dataclasses.dataclass(frozen=True)
class ExecResult:
    code: int = 0
    stdout: str = ""
    stderr: str = ""
    truncated: bool = False
    """The start of `stdout` or `stderr` was dropped."""


def result_of(code: int, stdout: bytes, stderr: bytes, max_bytes: int) -> ExecResult:
    """It keeps the end of each stream, where a program says why it failed."""
    out, err = (each[-max_bytes:].decode(errors="replace") for each in (stdout, stderr))
    return ExecResult(code, out, err, max(len(stdout), len(stderr)) > max_bytes)


def container_of(pod: Object, wanted: str | None) -> str:
    """Unlike kubectl, it does not take the first of several, which may be an injected sidecar."""
    regular, *others = (
        [each["name"] for each in at_path(pod, f"spec.{field}") or ()]
        for field in ("containers", "initContainers", "ephemeralContainers")
    )
    names = [name for group in (regular, *others) for name in group]
    default = (pod["metadata"].get("annotations") or {}).get(_DEFAULT_CONTAINER)
    chosen = wanted or default or (regular[0] if len(regular) == 1 else "")
    # A test's pod need not have a spec.
    if names and chosen not in names:
        problem = f"has no container {chosen!r}" if chosen else "has several containers"
        raise Reject(f"{Ref.of(pod)} {problem}: give one of {', '.join(names)} as container=")
    return str(chosen)
