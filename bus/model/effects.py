"""All that a handler can ask of the world, as values. `ctx` builds one, and a backend performs it.

Each class says what the pipeline needs to know in order to check, brake, show and capture it.
"""

import base64
import contextlib
import shlex
from collections.abc import Callable
from typing import Any, ClassVar, Generic, Literal, TypeVar
from urllib.parse import unquote

import msgspec

from bus.model import diff, verbs, write_diffs
from bus.model.commands import ExecResult
from bus.model.declarations import Route, Watch
from bus.model.envelope import Envelope
from bus.model.http import HttpResponse
from bus.model.keys import PREVIOUS, StateKey, text_of
from bus.model.masking import MASK, Scrubber, masked
from bus.model.objects import Object, Ref, merged
from bus.model.references import Lookup
from bus.model.stored import Record, StateValue
from bus.model.text import clip
from bus.model.verbs import Verb
from bus.model.write_ids import plain

T = TypeVar("T")
Propagation = Literal["background", "foreground", "orphan"]

PREVIOUS_OBJECT = "event.previous"
"""The `question` of the read of `event.previous`."""

_DEPTH_SEARCHED = 12
_LONGEST_COMMAND = 4096


class Effect(msgspec.Struct, Generic[T], frozen=True):
    """Performing it gives a `T`."""

    verb: ClassVar[Verb]

    @property
    def writes(self) -> bool:
        return self.verb.writes

    @property
    def subject(self) -> Ref:
        """What plans and the journal show it under. Every verb that is declared or listed has one."""
        raise NotImplementedError

    @property
    def needs(self) -> tuple[Verb, Ref] | None:
        """What the reactor must have declared."""
        return (self.verb, self.subject) if self.verb.declarable else None

    @property
    def question(self) -> str:
        """Of a read: what a capture files the answer under."""
        return f"{self.subject.api_version} {self.subject}"

    @property
    def body(self) -> Any:
        """What a result shows as sent."""
        return None

    @property
    def identity(self) -> Any:
        """What tells it from a write that is shown the same way, such as the uid of its object."""
        return None

    @property
    def precondition(self) -> str:
        """Of writes that share one, at most one can take effect. Empty if each would."""
        return ""

    def holds_mask(self) -> bool:
        """Whether it would send the mask in place of a value that the bus does not show."""
        return MASK.encode() in msgspec.json.encode(self.body)

    def planned_diff(self, scrub: Scrubber) -> str:
        """What it is meant to change."""
        return ""

    def diff(self, result: T, scrub: Scrubber) -> str:
        """What it has changed."""
        return self.planned_diff(scrub)


class Get(Effect[Object | None], frozen=True):
    verb = verbs.GET
    ref: Ref
    too_large_for: Watch | None = None
    """The watch whose event only identified the object."""

    @property
    def subject(self) -> Ref:
        return self.ref


class List(Effect[list[Object]], frozen=True):
    verb = verbs.LIST
    watch: Watch
    limit: int | None = None

    @property
    def subject(self) -> Ref:
        return Ref(self.watch.api_version, self.watch.kind, self.watch.namespace, "")

    @property
    def question(self) -> str:
        return f"{self.watch}, the first {self.limit}" if self.limit else str(self.watch)


class ListCached(Effect[list[Object]], frozen=True):
    """Objects as the bus had them at `since`, a time of the monotonic clock, or later."""

    verb = verbs.CACHED
    watch: Watch
    lookup: Lookup
    since: float
    listed: bool = False
    """Wait until the bridge has listed the watch, so that an object which is missing does not exist."""
    identities: bool = False
    """Only each one's kind, namespace, name and uid are needed, so a backend may leave out the rest."""

    @property
    def question(self) -> str:
        terms = (f"{key} {value}" for key, value in self.lookup._asdict().items() if value)
        return ", ".join([str(self.watch), *terms])


class Logs(Effect[bytes], frozen=True):
    verb = verbs.LOGS
    pod: Ref
    container: str | None
    lines: int
    previous: bool
    max_bytes: int

    @property
    def subject(self) -> Ref:
        return self.pod

    @property
    def question(self) -> str:
        return f"{self.pod} {self.container or ''}, {self.lines} lines{', previous' * self.previous}"


class GetReplicas(Effect[int | None], frozen=True):
    """What the scale subresource says. None if the object has no count yet."""

    verb = verbs.REPLICAS
    live: Object

    @property
    def subject(self) -> Ref:
        return Ref.of(self.live)

    @property
    def needs(self) -> tuple[Verb, Ref]:
        return verbs.SCALE, self.subject


class ClusterWrite(Effect[T], frozen=True, kw_only=True):
    """Unless it creates, it raises Conflict if the object is no longer the one that was read."""

    warnings: list[str] = []
    """The backend appends the API server's warnings, also when it raises."""
    doubts: list[Exception] = []
    """Whoever has tried it in place of making it appends the error of that."""

    @property
    def before(self) -> Object | None:
        """The object as it was read."""
        return None

    @property
    def change(self) -> Object | None:
        """The fields that it sets in `before`. If someone keeps setting them back, that is a fight."""
        return None

    @property
    def identity(self) -> Any:
        return self.before and self.before["metadata"].get("uid")

    @property
    def precondition(self) -> str:
        # A uid can be removed only once, whatever its version.
        field = "uid" if self.verb.removes else "resourceVersion"
        return str(self.before["metadata"].get(field) or "") if self.before else ""


class Create(ClusterWrite[Object], frozen=True):
    verb = verbs.CREATE
    object: Object

    @property
    def subject(self) -> Ref:
        return Ref.of(self.object)

    @property
    def body(self) -> Object:
        return self.object

    def planned_diff(self, scrub: Scrubber) -> str:
        return diff.describe(None, self.object, scrub)

    def diff(self, result: Object, scrub: Scrubber) -> str:
        return write_diffs.of_create(result, scrub)


class Report(ClusterWrite[Object], frozen=True):
    """Creates a Kubernetes Event, and is shown under the object that it is about."""

    verb = verbs.REPORT
    event: Object
    about: Ref

    @property
    def subject(self) -> Ref:
        return self.about

    @property
    def needs(self) -> tuple[Verb, Ref]:
        return verbs.CREATE, Ref.of(self.event)

    @property
    def body(self) -> Object:
        return {field: self.event[field] for field in ("reason", "message", "type")}

    def holds_mask(self) -> bool:
        """Its message is for people, and was masked on purpose."""
        return False

    def planned_diff(self, scrub: Scrubber) -> str:
        return "+ {type} {reason}: {message}".format_map(self.event)


class Apply(ClusterWrite[Object], frozen=True):
    """If `live` is None, it raises Conflict unless the object is still absent."""

    verb = verbs.APPLY
    wanted: Object
    live: Object | None

    @property
    def subject(self) -> Ref:
        return Ref.of(self.wanted)

    @property
    def body(self) -> Object:
        return self.wanted

    @property
    def before(self) -> Object | None:
        return self.live

    @property
    def change(self) -> Object:
        return self.wanted

    def planned_diff(self, scrub: Scrubber) -> str:
        return diff.describe(self.live, merged(self.live, self.wanted), scrub)

    def diff(self, result: Object, scrub: Scrubber) -> str:
        live = self.live
        return write_diffs.of_patch(live, result, scrub) if live else write_diffs.of_create(result, scrub)


class _OfLiveObject(ClusterWrite[T], frozen=True):
    live: Object

    @property
    def subject(self) -> Ref:
        return Ref.of(self.live)

    @property
    def before(self) -> Object:
        return self.live


class Patch(_OfLiveObject[Object], frozen=True):
    """A JSON merge patch."""

    verb = verbs.UPDATE
    patch: Object
    shown_by: Watch | None = None
    """Set if `live` was not read, and is only what this watch's event showed."""

    @property
    def body(self) -> Object:
        return self.patch

    @property
    def change(self) -> Object:
        return self.patch

    def planned_diff(self, scrub: Scrubber) -> str:
        return diff.describe(self.live, merged(self.live, self.patch), scrub)

    def diff(self, result: Object, scrub: Scrubber) -> str:
        return write_diffs.of_patch(self.live, result, scrub)


class PatchStatus(Patch, frozen=True):
    verb = verbs.STATUS


class PatchFinalizers(Patch, frozen=True):
    """An update that `reactor.finalizer` allows."""

    @property
    def needs(self) -> None:
        return None


class Scale(_OfLiveObject[Object | None], frozen=True):
    """Gives the object as this write left it, if that can still be read."""

    verb = verbs.SCALE
    replicas: int
    replicas_before: int | None

    @property
    def body(self) -> Object:
        return {"replicas": self.replicas}

    @property
    def before(self) -> Object:
        """With the count where the scale subresource shows it, wherever the kind itself keeps it."""
        return dict(merged(self.live, {"spec": {"replicas": self.replicas_before}}))

    @property
    def change(self) -> Object:
        return {"spec": self.body}

    def planned_diff(self, scrub: Scrubber) -> str:
        old = "" if self.replicas_before is None else f"- replicas: {self.replicas_before}\n"
        return f"{old}+ replicas: {self.replicas}"


class Delete(_OfLiveObject[None], frozen=True):
    verb = verbs.DELETE
    children: Propagation = "background"

    def planned_diff(self, scrub: Scrubber) -> str:
        """It is part of the write's id, so approving one way of deleting allows no other."""
        return "" if self.children == "background" else f'+ children: "{self.children}"'


class Evict(_OfLiveObject[None], frozen=True):
    """Raises Held while a disruption budget forbids it."""

    verb = verbs.EVICT


class Exec(Effect[ExecResult | None], frozen=True):
    """Gives None if it was not run. Raises Conflict if the pod is gone, or its name has a new uid."""

    verb = verbs.EXEC
    pod: Object
    container: str
    command: tuple[str, ...]
    stdin: bytes
    timeout: float
    max_bytes: int
    read_only: bool

    @property
    def writes(self) -> bool:
        return not self.read_only

    @property
    def subject(self) -> Ref:
        return Ref.of(self.pod)

    @property
    def stub_name(self) -> str:
        return f"exec {self.command[0]}"

    @property
    def question(self) -> str:
        """Without the arguments, which may be secret."""
        return f"{self.command[0]} in {self.subject} {self.container}"

    @property
    def body(self) -> Object:
        stdin = self.stdin.decode(errors="backslashreplace")
        return {"container": self.container, "command": list(self.command), "stdin": stdin}

    @property
    def identity(self) -> Any:
        return self.pod["metadata"].get("uid")

    def planned_diff(self, scrub: Scrubber) -> str:
        """Masked as the body of a request is, since a command line is as likely to hold a password."""
        command = shlex.join(map(scrub.only_harmless, masked(list(self.command))))
        lines = [f"container: {self.container}"] * bool(self.container)
        lines.append(f"command: {msgspec.json.encode(clip(command, _LONGEST_COMMAND)).decode()}")
        lines += [f"stdin: [... {len(self.stdin)} bytes ...]"] * bool(self.stdin)
        return "\n".join(f"+ {line}" for line in lines)


class Try(Effect[Object | None], frozen=True):
    """Gives or raises what `write` would, and changes nothing. Raises Forbidden if that cannot be asked."""

    verb = verbs.TRY
    write: ClusterWrite[Any]


class Http(Effect[HttpResponse], frozen=True):
    verb = verbs.HTTP
    method: str
    url: str
    host: str
    headers: dict[str, str] = {}
    data: bytes | None = None
    timeout: float = 10
    max_bytes: int = 2**20
    content: Any = None
    """`data` as JSON data or text."""
    is_destructive: bool = False

    @property
    def writes(self) -> bool:
        return self.is_destructive or self.method not in ("GET", "HEAD")

    @property
    def subject(self) -> Ref:
        """Only the host is ever shown, since the path of a webhook is often its password."""
        return Ref("", self.method, None, self.host)

    @property
    def question(self) -> str:
        return f"{self.method} {self.url}"

    @property
    def body(self) -> Any:
        return self.content

    @property
    def identity(self) -> str:
        """Without the headers, where a token may be new each time."""
        return ascii(self.url)

    def holds_mask(self) -> bool:
        texts = (self.url, *map(str, self.headers.values()), (self.data or b"").decode(errors="replace"))
        return any(MASK in unquote(text) or MASK in _basic_credentials(text) for text in texts)

    def planned_diff(self, scrub: Scrubber) -> str:
        return diff.describe_request(self.content, scrub)


def _basic_credentials(header: str) -> str:
    with contextlib.suppress(ValueError):
        if header[:6].lower() == "basic ":
            return base64.b64decode(header[6:]).decode()
    return ""


class Call(Effect[Any], frozen=True):
    """Its arguments and result are never shown, since nothing says which of them are secret."""

    verb = verbs.CALL
    name: str
    shown_name: str
    """With secrets masked."""
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    read_only: bool

    @property
    def writes(self) -> bool:
        return not self.read_only

    @property
    def subject(self) -> Ref:
        function = getattr(self.function, "func", self.function)
        return Ref("", getattr(function, "__name__", type(self.function).__name__), None, self.shown_name)

    @property
    def question(self) -> str:
        return self.name

    @property
    def identity(self) -> Any:
        return plain([self.function, self.args, self.kwargs])

    def holds_mask(self) -> bool:
        return _holds_mask([self.args, self.kwargs], _DEPTH_SEARCHED)


def _holds_mask(value: Any, depth: int) -> bool:
    if isinstance(value, dict | list | tuple) and depth:
        items = value.values() if isinstance(value, dict) else value
        return any(_holds_mask(item, depth - 1) for item in items)
    return isinstance(value, str) and MASK in value


class Emit(Effect[bool], frozen=True):
    """Gives False if the id was sent before."""

    verb = verbs.EMIT
    event: Envelope

    @property
    def subject(self) -> Ref:
        return Ref("", self.event.type, None, self.event.id)

    @property
    def body(self) -> Any:
        return self.event.payload()

    def holds_mask(self) -> bool:
        """A handler may pass on an object as the bus showed it."""
        return False

    def planned_diff(self, scrub: Scrubber) -> str:
        return diff.describe(None, self.body, scrub)


class SendWake(Effect[None], frozen=True):
    verb = verbs.WAKE
    routes: tuple[Route, ...]
    ref: Ref
    uid: str | None
    cause: str

    @property
    def subject(self) -> Ref:
        return self.ref


class GetRecord(Effect[Record | None], frozen=True):
    """How far another handler of this reactor is with an object."""

    verb = verbs.RECORD
    route: Route
    tail: str

    @property
    def question(self) -> str:
        return self.route.handler


class GetState(Effect[tuple[StateValue | None, int]], frozen=True):
    """Gives the value, expired or not, and its revision, which is 0 for a new key."""

    verb = verbs.STATE
    key: StateKey

    @property
    def question(self) -> str:
        # The key of a previous object names the route, which a replay in other namespaces would not have.
        space, name = self.key
        return PREVIOUS_OBJECT if space == PREVIOUS else f"{space} {text_of(name)}"


class ListState(Effect[list[tuple[StateKey, StateValue, int]]], frozen=True):
    verb = verbs.STATE_LIST
    space: str

    @property
    def question(self) -> str:
        return self.space


class SetState(Effect[int], frozen=True):
    """Gives the new revision. Raises Conflict unless the stored one is `replaces`."""

    verb = verbs.SET_STATE
    key: StateKey
    value: StateValue
    replaces: int
