"""What happened in one run. The faults to try are derived from it, and a report shows it."""

import dataclasses
from typing import Any

from bus.model.effects import Effect
from bus.model.objects import Ref


@dataclasses.dataclass
class Step:
    """One thing that the story did."""

    action: str
    """`create`, `edit`, `delete`, `send`, `trigger` or `advance`."""
    subject: Ref | str
    needs_reactor: bool = False
    """It is about an object that the reactor made, so it cannot come before the reactor has worked."""
    looked_at: set[Ref | None] = dataclasses.field(default_factory=set)
    """What the story read before its next step. None stands for anything that is not an object."""
    written_kinds: dict[str, None] = dataclasses.field(default_factory=dict)
    """The watched kinds that the reactor wrote in this step."""
    unfinished: set[str] = dataclasses.field(default_factory=set)
    """The work that was left waiting for a timer or a retry."""
    seconds: float = 0
    is_idle: bool = False
    """It only lets time pass in which the reactor does nothing, so a fault can last through it."""
    can_wipe: bool = False
    result: Any = None


@dataclasses.dataclass
class Performed:
    """One effect. They are numbered from 1 through the run."""

    number: int
    step: int
    effect: Effect[Any]
    place: str
    """The line of the reactor's code that asked for it. Empty if the framework did."""
    attempt: "Attempted"
    has_rivals: bool
    """Other handlers could have run at this moment."""
    is_watched: bool = False
    """It is a write to a kind that the reactor watches."""
    was_made: bool = False
    answer: Any = None
    """What a call that writes returned."""
    error: str = ""
    fault: str = ""


@dataclasses.dataclass
class Attempted:
    """One run of a handler."""

    label: str
    place: str
    """Where the handler is defined. Empty for the framework's own work."""
    is_late: bool
    """It ran so long after the story that a fault in it would have no time to heal."""
    effects: list[Performed] = dataclasses.field(default_factory=list)
    outcome: str = ""


@dataclasses.dataclass
class Disturbance:
    """A fault that is not of one effect."""

    text: str


@dataclasses.dataclass
class Trace:
    lines: list[Step | Attempted | Performed | Disturbance] = dataclasses.field(default_factory=list)
    steps: list[Step] = dataclasses.field(default_factory=list)
    effects: list[Performed] = dataclasses.field(default_factory=list)
    reads_state: bool = False
    """The story looked at `world.state`."""
