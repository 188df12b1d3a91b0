"""The catalogue of all that is stored on NATS: each table's stream, key, value, writers and end.

The code takes its keys from here. `./dev manifests` writes the NATS permissions and the table in
docs/reference/storage.md from it, and `forget` and `move-cluster` remove what it marks for them.
"""

from typing import Any, Generic, NamedTuple, TypeVar

from bus.model import keys, stored
from bus.model.cluster import ClusterIdentity
from bus.model.declarations import Registration
from bus.model.envelope import Envelope

T = TypeVar("T")

Readings = dict[str, list[tuple[float, dict[str, str]]]]
"""By the gauge's name, each value with its labels."""


class Table(NamedTuple, Generic[T]):
    stream: str
    pattern: str
    """Of its keys. `<name>` stands for one token of a subject, and `<name+>` for one or more."""
    value: type[T]
    holds: str
    writer: str
    """The NATS user that writes it. The bridge may write anything, and an operator all but `is_evidence`."""
    ends: str
    """When a row is removed."""
    is_forgotten: bool = False
    """`forget` removes a reactor's rows. Their keys start with its instance."""
    is_work: bool = False
    """It could start a handler, so `move-cluster` removes it."""
    is_evidence: bool = False

    def key(self, *parts: str) -> str:
        """The parts fill the pattern in order. If some are left out, it matches every such key."""
        given, tokens = iter(parts), self.pattern.split(".")
        wildcards = (keys.EVERY if each.endswith("+>") else "*" for each in tokens)
        return keys.joined(
            *(
                next(given, any_) if each[0] == "<" else each
                for each, any_ in zip(tokens, wildcards, strict=True)
            )
        )


# Events come first, since without their records they would be handled again if `move-cluster` broke off.
OBJECTS = Table(
    "event",
    "<watch and object+>",
    Envelope,
    "The latest state of a watched object",
    "bridge",
    "The bridge sweeps a deletion once it is handled.",
    is_work=True,
    is_evidence=True,
)
EMITTED = Table(
    "emit", "<type and event+>", Envelope, "An emitted event", "reactor", "After 7 days.", is_work=True
)
WEBHOOKS = Table(
    "emit", "_hook.<reactor>.<hook>.<event>", Envelope, "A webhook", "gateway", "After 7 days.", is_work=True
)
SIGNED_BODIES = Table(
    "signed",
    "<hook>.<digest>",
    stored.SignedBody,
    "The first use of a signed body",
    "gateway",
    "The oldest go.",
)
WAKES = Table(
    "inbox",
    "<instance>.<work+>",
    stored.Wake,
    "A wake or a replay",
    "reactor",
    "Once a replica has noted it.",
    is_forgotten=True,
    is_work=True,
)
RECORDS = Table(
    "record",
    "<instance>.<work+>",
    stored.Record,
    "A handler's progress on an object or a schedule",
    "reactor",
    "The bridge sweeps it after its object.",
    is_forgotten=True,
    is_work=True,
)
RECEIPTS = RECORDS._replace(stream="receipt", holds="The same for an event of the log", ends="After 8 days.")
DEAD_LETTERS = Table(
    "dead", "<instance>.<work+>", stored.DeadLetter, "A dead letter", "reactor", "By a success or a purge."
)

_EXPIRED = "The bridge sweeps it once it has expired."
STATE = Table(
    "state", "<instance>.value.<key>", stored.StateValue, "A key of `ctx.state`", "reactor", _EXPIRED
)
ONCE = STATE._replace(pattern="<instance>.once.<digest>", holds="A key of `ctx.once`")
THROTTLES = STATE._replace(
    pattern="<instance>.throttle.<digest>", holds="A `ctx.throttle`, or a place in its line"
)
TICKETS = STATE._replace(pattern="<instance>.turn.<digest>", holds="A place in the cap's line")
SPENT_APPROVALS = Table(
    "state", "<reactor>.spent.<write>", stored.SpentApproval, "The use of an approval", "reactor", _EXPIRED
)
PREVIOUS_OBJECTS = STATE._replace(
    pattern="<instance>.previous.<work+>",
    holds="An `event.previous`",
    ends="The bridge sweeps it after its record.",
    is_forgotten=True,
)
PLANS = PREVIOUS_OBJECTS._replace(
    pattern="<instance>.plan.<work+>", holds="What a run would write, or waits to write", is_work=True
)

JOURNAL = Table(
    "journal",
    "<kind>.<namespace>.<name>.<instance>",
    stored.JournalEntry,
    "An attempt that wrote or failed",
    "reactor",
    "After 7 days.",
)
AUDIT = JOURNAL._replace(stream="audit", holds="A destructive write", ends="After 30 days.", is_evidence=True)


def _control(pattern: str, value: type[T], holds: str, writer: str, ends: str = "Never.") -> Table[T]:
    return Table("control", pattern, value, holds, writer, ends)


REGISTRATIONS = _control("reactor.<instance>", Registration, "A declaration", "reactor", "By `forget`.")
HEARTBEATS = _control("replicas.<instance>", stored.Replicas, "Who is working", "reactor", "By `forget`.")
CURSORS = _control("cursors.<instance>", stored.Cursors, "Each handler's place in the log", "reactor")
BUDGETS = _control("budget.<reactor>", stored.Budget, "Recent destructive writes", "reactor")
PAUSES = _control("paused.<reactor>", stored.Flag, "A pause", "operator")
ANSWERS = _control(
    "answer.<reactor>.<write>",
    stored.Answer,
    "An approval or a denial",
    "operator",
    "An approval 30 days after it expires.",
)
LEADER = _control("leader", stored.Leader, "The leading bridge", "bridge")
REPORT = _control("report", stored.BridgeReport, "The state of the watches", "bridge")
GAUGES = _control("gauges", Readings, "The last gauges, for the next leader", "bridge")
EMITTERS = _control("emitters", stored.Emitters, "Who has filled the log", "bridge")
CLUSTER = _control("cluster", ClusterIdentity, "The cluster that the prefix belongs to", "bridge")
MIGRATIONS = _control("migrated.<step>", stored.Flag, "A migration that is done", "bridge")
RESERVE = _control("reserve", stored.ReserveSize, "The size of the reserve", "bridge")
ROOM_PROBE = _control("room", bytes, "A write that tells whether NATS has room", "bridge")
LIVE_SEQUENCES = _control("survivors.<stream+>", stored.SequencePage, "What a sweep has left", "bridge")

ALL: list[Table[Any]] = [each for each in list(globals().values()) if isinstance(each, Table)]
