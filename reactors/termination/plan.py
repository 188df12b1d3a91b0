"""What the decision asks the handler to do."""

from dataclasses import dataclass, field
from typing import Literal

from reactors.termination.models import Entry

# Whole lists of the status, and only those that changed: the API server replaces each as one value.
Lists = dict[str, list[Entry]]


@dataclass(frozen=True)
class Notice:
    """A warning on the TaskRun, about something that we leave alone."""

    reason: str
    message: str


@dataclass(frozen=True)
class PodAction:
    verb: Literal["delete", "stop"]
    pod: str
    why: str
    if_refused: "PodAction | None" = None
    status_after: Lists = field(default_factory=dict)
    """What becomes true only once this action has succeeded."""


@dataclass(frozen=True)
class Plan:
    explanation: str
    status: Lists = field(default_factory=dict)
    actions: tuple[PodAction, ...] = ()
    notices: tuple[Notice, ...] = ()
    look_again: float | None = None
