"""What is kept on the bus besides events. Fields may be added; readers ignore those they do not know."""

import enum
from typing import Annotated, Any, TypeVar

import msgspec

from bus.model import verbs
from bus.model.declarations import FORMAT, Watch

T = TypeVar("T")


def decode(data: bytes, shape: type[T]) -> T | None:
    """None for garbage, so that one bad message cannot stop whoever is reading a stream."""
    try:
        return msgspec.json.decode(data, type=shape)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        return None


class Write(msgspec.Struct, frozen=True):
    """One effect of a handler, made or merely planned. `body` is as sent; `diff` is masked."""

    verb: str
    kind: str
    namespace: str | None
    name: str
    body: Any = None
    diff: str = ""
    reason: str | None = None
    warnings: tuple[str, ...] | msgspec.UnsetType = msgspec.UNSET
    """What the API server warned of, masked. Unset if nothing, so that other writes are stored as before."""
    caveat: str | msgspec.UnsetType = msgspec.UNSET
    """Of a write that was not made: that the API server would refuse it, or could not be asked. Masked."""

    def namespace_for(self, handled: str | None) -> str | None:
        """What filters go by. A call, request or emitted event is in that of the object that is handled."""
        return self.namespace if verbs.named(self.verb).has_object else handled


class Record(msgspec.Struct, kw_only=True, omit_defaults=True, gc=False):
    """The truth about one handler's progress on one object. Every write of it is compare-and-set."""

    format: int
    sequence: int = 0
    checksum: int = 0
    """With `sequence`, identifies the event even if the stream was recreated."""
    version: str = ""
    revision: int = 0
    """Of the code and settings that handle it; see `Declaration.revision`."""
    fingerprint: str = ""
    """Of the fields whose changes the handler wants, in that event. Empty if any edit is to run it."""
    holder: str = ""
    """The process that is running the handler."""
    done: bool = False
    due: float = 0
    not_before: float = 0
    """After a failure: until then, not even a change or a wake runs the handler."""
    command_until: float = 0
    """Until then, a command whose end nobody saw may be running, so no attempt starts."""
    is_debounced: bool = False
    """The latest edit or wake has been given its quiet time, which ends at `due`."""
    burst_began: float = 0
    """When the first edit or wake came that a debounced handler has yet to run for."""
    attempts: int = 0
    """Failures on this version of the object."""
    failures: int = 0
    """Failures since the last success, on any version."""
    own_versions: tuple[str, ...] = ()
    """The resourceVersions that the handler's own writes made, in attempts that did not succeed."""
    wrote: str = ""
    """The last such resourceVersion of an attempt that succeeded."""
    echo: str = ""
    """The id of the event which that write causes, if it is no news. That event needs no record."""
    deaths: int = 0
    conflicts: int = 0
    waits: int = 0
    first_failure: float = 0
    wake: int = 0
    """Identifies the last inbox message that was taken."""
    woken: bool = False
    gone: bool = False
    """The event is a tombstone."""
    lettered: bool = False
    """There may be a dead letter to clear."""
    outcome: str = ""
    """An `Outcome`; text, so that a record with a later release's outcome can still be read."""
    explanation: str = ""
    at: float = 0
    trace_id: str = ""
    traceparent: str = ""
    """Of the failed attempt, whose trace its retry continues."""
    planned: str = ""
    """A digest of its stored `Plan`. Empty if it has none."""
    brake: str = ""
    """The setting under which a write waits for approval. Under any other, the handler runs again."""
    started_at: float = 0
    """When the holder took the lease."""
    took: float = 0
    """The seconds that the last attempt took."""
    cause: str = ""
    """Of the last run, or of the wake that is about to cause one."""
    marks: bytes = b""
    """Of the fields of the object that the handler last ran on; see `causes`."""
    written: bytes = b""
    """Of the fields that the handler wrote lately; see `fights`."""
    tick: float = 0
    """Of a schedule: the tick that is running or ran last."""
    next_tick: float = 0
    is_tick_in_doubt: bool = False
    """Nobody saw whether the selectors chose the object before `tick` or after it."""
    resumed_at: float = 0
    """When the tick's latest retry or timer was due, not counting those that wait out an outage."""
    asked_at: float = 0
    """When the run was due in which a tick began to wait for approval."""


class Wake(msgspec.Struct, kw_only=True):
    format: int = FORMAT
    replay: bool = False
    sequence: int = 0
    event: Any = None
    """Sent by earlier releases. A replay takes its event from the letter."""
    cause: str = ""
    tick: bool = False
    """A schedule takes no other plain wake, so that `trigger --all` cannot set it off."""
    answered: bool = False
    """It only ends a wait for approval."""


class DeadLetter(msgspec.Struct, kw_only=True):
    format: int = FORMAT
    id: str
    reactor: str
    dry_run: bool
    handler: str
    kind: str
    namespace: str | None
    name: str
    uid: str
    cause: str
    traceback: str
    attempts: int
    deaths: int
    first_failure: str
    last_failure: str
    trace_id: str
    sequence: int
    event: Any
    """The CloudEvent; text if it was garbage or too big to keep whole."""


class JournalEntry(msgspec.Struct, kw_only=True):
    format: int = FORMAT
    at: float
    reactor: str
    dry_run: bool
    handler: str
    object: str
    outcome: str
    """`intent` for a destructive write that is about to be made."""
    explanation: str
    writes: list[Write]
    trace_id: str
    cause: str = ""
    approved_by: str = ""


class PlannedWrite(msgspec.Struct, frozen=True):
    id: str
    write: Write
    old_denial_key: str = msgspec.field(default="", name="likeness")
    """The key under which ccaecf3 stored a denial of this write."""
    ends_run: bool = False
    """The handler stopped here to wait, so what it wants afterwards is not known."""
    target: str = ""
    """A digest of the object's uid, a call's arguments or a request's URL. Empty if it is not known."""


class Plan(msgspec.Struct):
    """Of one record: what its dry run would write, or its destructive writes that wait for a person."""

    handler: str
    object: str
    at: float
    explanation: str
    writes: list[PlannedWrite]
    left_out: int = 0
    """How many more did not fit into one message."""


class Answer(msgspec.Struct, kw_only=True):
    """A person's approval or denial of one write."""

    format: int = FORMAT
    approved: bool
    by: str
    at: float
    expires: float = 0
    """Of an approval."""
    target: str = ""
    """Of a denial: if it holds only for one uid, the `PlannedWrite.target` of that."""
    spares: tuple[str, ...] = ()
    """Of a denial: the targets or ids of writes for which it does not hold."""

    def allows(self, now: float) -> bool:
        return self.approved and now < self.expires and self.format <= FORMAT


class StateValue(msgspec.Struct, kw_only=True):
    format: int = FORMAT
    value: Any
    expires: float | None

    def expired(self, now: float) -> bool:
        return self.expires is not None and self.expires <= now


REMOVED = StateValue(value=None, expires=0)
"""Reactors may not delete messages, so they expire them and the bridge sweeps up."""


class SpentApproval(StateValue, kw_only=True):
    """Its value is the time at which the approval was given."""

    use: str = ""
    """Identifies the use, so that only its own replica gives it back. Empty once the approval is void."""
    precondition: str = ""

    def allows_retry(self, precondition: str) -> bool:
        """The API server accepts at most one of the writes that share a precondition."""
        return bool(precondition) and precondition == self.precondition


class Budget(msgspec.Struct, kw_only=True):
    format: int = FORMAT
    spent_at: list[float]
    called_at: list[float] = []
    """When held work was called to a free place that it has not taken yet."""
    last_turn: float = 0
    """About when the last of the held work will have its turn. 0 if none is held."""
    this_hour: list[float] = []
    """Under a ceiling, the times of the writes that nobody approved."""
    ceiling_reached_at: float = 0
    """From then on every write needs approval, until a person arms the reactor again."""


class Flag(msgspec.Struct, kw_only=True):
    """Whether a reactor is paused. Empty means that it is not."""

    format: int = FORMAT
    value: str


class Leader(msgspec.Struct, kw_only=True):
    """Who leads the bridges, and how far its term has compared the bus with the cluster."""

    format: int = FORMAT
    value: str
    """The process; empty if nobody leads."""
    fence: int | None = None
    """Events after this sequence are of this term. Unset until it is known."""
    uncompared: list[str] | None = None
    """The watches whose earlier events have not been compared yet. None means all."""


class Replicas(msgspec.Struct, kw_only=True):
    """The replicas of a reactor that are working. Each raises its count with every heartbeat."""

    format: int = FORMAT
    beats: dict[str, int]


class SignedBody(msgspec.Struct, frozen=True):
    """The first use of a webhook's body that came with a signature."""

    event_id: str
    headers: str
    """A digest of the headers that shape the event, which the signature does not cover."""
    is_stored: bool = False
    """Whether the event is known to have reached the log. Until then, the same request may try again."""


class Cursor(msgspec.Struct, frozen=True):
    """A place in the log. Each event up to it has its receipt, or was dealt with before the handler came."""

    sequence: int = 0
    at: float = 0
    """A log that was recreated or restored has later events at the same sequences."""

    def covers(self, sequence: int, stored_at: float) -> bool:
        return sequence <= self.sequence and stored_at <= self.at


class Cursors(msgspec.Struct, kw_only=True):
    format: int = FORMAT
    routes: dict[str, Cursor]
    """By id."""


class SequencePage(msgspec.Struct, kw_only=True):
    """Of a stream's messages in a range of sequences, those that had not been removed at some time."""

    format: int = FORMAT
    after: int
    up_to: int
    stored_by: float
    """It says nothing about messages that were stored later."""
    steps: list[Annotated[int, msgspec.Meta(gt=0, lt=2**48)]]
    """The first sequence, and then the distance to each next one."""


class ReserveSize(msgspec.Struct, kw_only=True):
    format: int = FORMAT
    unit: int
    """In bytes. The reserve is eight of these."""


class Emitters(msgspec.Struct, kw_only=True):
    """How many events each source has in the log. It is kept current only while the log is nearly full."""

    format: int = FORMAT
    events: dict[str, int]


class WatchState(enum.StrEnum):
    STARTING = "starting"
    LISTING = "listing"
    WATCHING = "watching"
    FULL = "full"
    ABSENT = "absent"
    """The cluster does not serve the kind."""
    WAITING = "waiting"
    """Refused or unreachable."""


class WatchReport(msgspec.Struct, kw_only=True):
    id: str
    watch: Watch
    state: WatchState = WatchState.STARTING
    reason: str = ""
    contact_at: float = 0
    current_at: float = 0
    """When the bus last had every object of the watch, under this leader or an earlier one."""
    published: int = 0
    relists: int = 0
    freezes: int = 0


class BridgeReport(msgspec.Struct, kw_only=True):
    format: int = FORMAT
    at: float
    leader: str
    watches: list[WatchReport]
    """If there are many, only some of those that are not watching. The bridge tells all when it is asked."""
    due: dict[str, int]
