"""What the decision asks the handler to do."""

from dataclasses import dataclass, field
from typing import Literal

from reactors.termination.models import Entry


@dataclass(frozen=True)
class Notice:
    """A warning on the TaskRun, about something that we leave alone."""

    reason: str
    message: str


@dataclass(frozen=True)
class PodAction:
    verb: Literal["delete", "stop"]
    why: str


@dataclass(frozen=True)
class Plan:
    explanation: str
    # Whole lists, and only those that changed: the API server replaces them as one value.
    status: dict[str, list[Entry]] = field(default_factory=dict)
    action: PodAction | None = None
    notices: tuple[Notice, ...] = ()
    look_again: float | None = None
