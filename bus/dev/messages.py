"""What `dev` and the reactor's process tell each other."""

from typing import NamedTuple

import msgspec

from bus.dev.changes import Stamp
from bus.model.objects import Object
from bus.model.stored import Write


class Load(NamedTuple):
    spec: str
    number: int
    dry_run: bool


class Importing(NamedTuple):
    """A file of the user's is about to be read, or was looked for in vain."""

    path: str
    stamp: Stamp


class Loaded(NamedTuple):
    """The process then waits for `Start`."""

    name: str
    definitions: list[Object]
    webhooks: list[str]
    admission: list[Object]
    validates: bool


class NotLoaded(NamedTuple):
    cause: str


class Start(NamedTuple):
    """The CRDs are in, and the bus is ready for the new code."""

    settings: dict[str, str]


class Attempted(msgspec.Struct, tag_field="kubereactor", tag="attempt"):
    """A line of the process's output, so that it keeps its place among what the handler prints."""

    handler: str
    object: str
    outcome: str
    again_in: float | None
    explanation: str
    error: str
    place: str
    writes: list[Write]
