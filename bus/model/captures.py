"""A preview is one run of a handler that changes nothing. A capture is one with all that it read."""

import collections
import re
import zlib
from typing import Annotated, Any

import msgspec

from bus.model import diff, failures, verbs
from bus.model.declarations import FORMAT
from bus.model.envelope import Envelope
from bus.model.masking import MASK, fits_masked
from bus.model.objects import Object
from bus.model.stored import Write
from bus.model.text import TIME, seconds_of

HEADING = {"apiVersion": "kubereactor/v1", "kind": "Capture"}
EVENT_TYPE = "kubereactor.capture"
"""Of the test event that carries a capture."""
LARGEST = 4 * 2**20
"""Of what a captured handler reads, as JSON."""
_LARGEST_UNPACKED = 4 * LARGEST
_SLACK = 1.0

Moment = Annotated[float, msgspec.Meta(ge=0, lt=2**36)]


class Failure(msgspec.Struct, omit_defaults=True):
    type: str
    message: str
    status: int = 0
    reason: str = ""
    passing: bool = False
    retry_after: float = 0


class Read(msgspec.Struct, omit_defaults=True):
    source: str
    """The name of the verb that asked."""
    of: str
    """What was asked for. Except in a URL, a mask in it stands for any text."""
    answer: Any = None
    """None for what does not exist."""
    error: Failure | None = None

    def __post_init__(self) -> None:
        if self.source not in verbs.BY_NAME:
            raise ValueError(f"{self.source!r} is not a kind of read")


class Reply(msgspec.Struct, omit_defaults=True):
    status: int
    headers: dict[str, str] = {}
    json: Any = None
    body: str = ""


class Decision(msgspec.Struct, kw_only=True, omit_defaults=True):
    outcome: str
    after: float | None = None
    explanation: str = ""
    error: str = ""
    writes: list[Write] = []
    present: list[tuple[float, float]] = []
    """The spans of time that a handler may have taken for now: by `ctx.now()`, and by its own clock."""

    def changes(self) -> list[str]:
        """For each write, a text that is equal for the same change. A reason often holds an age."""
        parts = (
            [each.verb, each.kind, each.namespace, each.name, _changed(each), each.body, each.reason is None]
            for each in self.writes
        )
        return [
            TIME.sub(self._timeless, msgspec.json.encode(each, order="sorted").decode()) for each in parts
        ]

    def _timeless(self, match: re.Match[str]) -> str:
        moment = seconds_of(match[0])
        is_present = any(began - _SLACK <= moment <= ended + _SLACK for began, ended in self.present)
        return "now" if moment and is_present else match[0]

    def is_same_as(self, other: "Decision") -> bool:
        """A masked value stands for any, since a capture may show what a replay of it masks."""
        if self.outcome != other.outcome or len(self.writes) != len(other.writes):
            return False
        # A replay that trips over a mask fails too, but for another cause.
        if not _is_alike(failures.pattern(self.error), failures.pattern(other.error)):
            return False
        ours, theirs = collections.Counter(self.changes()), collections.Counter(other.changes())
        pairs = zip((ours - theirs).elements(), (theirs - ours).elements(), strict=True)
        return all(_is_alike(*map(msgspec.json.decode, pair)) for pair in pairs)


def _changed(write: Write) -> list[str]:
    """A mask is quoted, also where it stands for a number. A diff that was cut short comes with its body."""
    if write.body is not None:
        return []
    lines = (line for line in diff.by_line(write.diff) if not line.startswith(diff.CONTEXT))
    return [line.replace(f': "{MASK}"', f": {MASK}") for line in lines]


def _is_alike(ours: Any, theirs: Any) -> bool:
    if isinstance(ours, dict) and isinstance(theirs, dict):
        return ours.keys() == theirs.keys() and all(
            _is_alike(item, theirs[key]) for key, item in ours.items()
        )
    if isinstance(ours, list) and isinstance(theirs, list):
        return len(ours) == len(theirs) and all(map(_is_alike, ours, theirs))
    if isinstance(ours, str) and isinstance(theirs, str):
        return fits_masked(ours, theirs) or fits_masked(theirs, ours)
    return bool(ours == theirs) or MASK in (ours, theirs)


class Capture(msgspec.Struct, kw_only=True, omit_defaults=True):
    format: int
    reactor: Annotated[str, msgspec.Meta(pattern=r"\A[a-z0-9-]{1,63}\Z")]
    version: str = ""
    handler: str
    object: str
    reproduces: bool
    """Whether the replica that made it came to the same decision from this alone."""
    notes: list[str] = []
    decision: Decision
    now: Moment
    installed_at: Moment
    woken: bool = False
    namespaces: tuple[str, ...] = ()
    settings: dict[str, Any] = {}
    """Those that were set and are not text."""
    event: Object
    reads: list[Read] = []


class PreviewRequest(msgspec.Struct, kw_only=True):
    """It names an event and does not carry one, so nobody can show a handler what is not on the bus."""

    route: str
    tail: str
    sequence: int = 0
    """Of an emitted event."""
    dead: bool = False
    """The event is that of the dead letter."""
    capture: bool = False
    now: Moment | None = None


class PreviewAnswer(msgspec.Struct, kw_only=True, omit_defaults=True):
    refusal: str = ""
    decision: Decision | None = None
    resource_version: str = ""
    capture: Capture | None = None


def is_capture(document: Object) -> bool:
    return all(document.get(key) == value for key, value in HEADING.items())


def from_document(document: Any) -> Capture:
    """Raises ValueError."""
    if not isinstance(document, dict) or not is_capture(document):
        raise ValueError("not a file that `kubereactor capture` wrote")
    if isinstance(version := document.get("format"), int) and version > FORMAT:
        raise ValueError(f"the capture has format {version} and this release reads {FORMAT}: upgrade")
    try:
        return msgspec.convert(document, Capture)
    except msgspec.ValidationError as error:
        raise ValueError(f"not a whole capture: {error}") from error


def as_document(capture: Capture) -> Object:
    return {**HEADING, **msgspec.json.decode(msgspec.json.encode(capture))}


def packed(capture: Capture) -> Envelope:
    """As a test event. It is compressed, since that must fit one message."""
    data = zlib.compress(msgspec.json.encode(as_document(capture)))
    return Envelope(
        specversion="1.0", id="capture", source="/kubereactor/publish", type=EVENT_TYPE, data_base64=data
    )


def unpacked(event: Envelope) -> Capture:
    """Raises ValueError."""
    try:
        data = zlib.decompressobj().decompress(event.data_base64 or b"", _LARGEST_UNPACKED)
        return from_document(msgspec.json.decode(data))
    except (zlib.error, msgspec.DecodeError) as error:
        raise ValueError(f"not a capture of at most {_LARGEST_UNPACKED >> 20} MiB: {error}") from error
