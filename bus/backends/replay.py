"""Runs a handler on a capture, and on nothing else."""

import base64
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import msgspec

from bus.backends import recording
from bus.backends.look import LookBackend, look
from bus.backends.redaction import public_question
from bus.handler.backend import Function, HttpRequest, HttpResponse, LogRequest
from bus.handler.bound import BoundReactor
from bus.model import envelope, errors
from bus.model.captures import Capture, Decision, Failure, Read, Reply, Source
from bus.model.declarations import Route, Watch
from bus.model.keys import StateKey, token
from bus.model.masking import MASK, Scrubber
from bus.model.objects import Object, Ref, at_path, decode_json, identity_problem
from bus.model.outcomes import Result
from bus.model.references import Lookup
from bus.model.stored import Record, StateValue

_STAND_IN = "a-masked-value"
"""For a secret that the handler had read in the clear. A write that holds the mask itself is refused."""


class Replayed(NamedTuple):
    decision: Decision
    result: Result
    uncaptured: list[str]
    """What the handler asked for that the capture does not hold."""


async def replay(
    bound: BoundReactor, capture: Capture, stubs: Mapping[str, Function] | None = None
) -> Replayed:
    """Raises ValueError if the capture is not for this reactor. `stubs` overrule its calls."""
    if capture.reactor != bound.name:
        raise ValueError(f"the capture is of the reactor {capture.reactor}, not of {bound.name}")
    try:
        event = envelope.decode(msgspec.json.encode(capture.event))
    except envelope.NewerFormat as error:
        raise ValueError(str(error)) from error
    reads = _Captured(capture, stubs or {}, Scrubber([*bound.secrets, _STAND_IN]))
    backend = LookBackend(reads, bound.name, now=capture.now, installed_at=capture.installed_at)
    decision, result, _ = await look(
        bound, backend, _route_of(bound, capture), event, woken=capture.woken, secrets={"password": _STAND_IN}
    )
    return Replayed(decision, result, list(reads.uncaptured))


def _route_of(bound: BoundReactor, capture: Capture) -> Route:
    data, event_type = capture.event.get("data"), capture.event.get("type")
    named = [route for route in bound.routes if route.handler == capture.handler]
    if not named:
        raise ValueError(f"{bound.name} has no handler named {capture.handler!r}")
    of_kind = (
        bound.routes_of_kind(Ref.of(data)) if isinstance(data, dict) and not identity_problem(data) else []
    )

    def fit(route: Route) -> tuple[bool, ...]:
        is_addressed = route.address == capture.event.get("kubereactorfor", "")
        return is_addressed, route.emitted_type == event_type, route in of_kind

    return max(named, key=fit)


class _Captured:
    """A question gets its captured answers in their order, and then the last again."""

    def __init__(self, capture: Capture, stubs: Mapping[str, Function], scrub: Scrubber) -> None:
        self._stubs, self._scrub = stubs, scrub
        self._answers: dict[tuple[Source, str], list[Read]] = {}
        for read in reversed(capture.reads):
            self._answers.setdefault((read.source, read.of), []).append(read)
        # A tester may send any capture, and could guess the path of a URL letter by letter with patterns.
        self._patterns = [
            key for key in reversed(self._answers) if MASK in key[1] and key[0] is not Source.HTTP
        ]
        self._objects = {Ref.of(obj): obj for obj in _live_objects(capture)}
        self.uncaptured: dict[str, None] = {}

    def _next(self, source: Source, of: str) -> Read | None:
        fitting = (self._answers[key] for key in self._patterns if key[0] is source and _fits(key[1], of))
        if not (answers := self._answers.get((source, of)) or next(fitting, None)):
            return None
        return answers.pop() if len(answers) > 1 else answers[0]

    def _answer(self, source: Source, of: str, shape: Any, otherwise: Any = None, shown: str = "") -> Any:
        of = public_question(source, of, self._scrub)
        if not (read := self._next(source, of)):
            self.uncaptured[f"{source} {shown or of}"] = None
        elif read.error:
            raise _error_of(read.error)
        data = msgspec.json.encode(read.answer if read else otherwise)
        # What came from the bus was masked when the handler first saw it.
        if source is not Source.CACHED and of != recording.PREVIOUS_OBJECT:
            data = data.replace(MASK.encode(), _STAND_IN.encode())
        try:
            return msgspec.json.decode(data, type=shape)
        except msgspec.ValidationError as error:
            raise errors.Reject(
                f"the capture's answer to {source} {shown or of} is wrong: {error}"
            ) from error

    def monotonic(self) -> float:
        return 0

    async def get(self, ref: Ref) -> Object | None:
        found = self._answer(Source.GET, recording.of_object(ref), Object | None, self._objects.get(ref))
        return _decodable(found) if found else None

    async def select(self, watch: Watch, limit: int | None) -> list[Object]:
        seen = [obj for obj in self._objects.values() if watch.selects(obj)][:limit]
        found = self._answer(Source.LIST, recording.of_list(watch, limit), list[Object], seen)
        return list(map(_decodable, found))

    async def cached(
        self, watch: Watch, lookup: Lookup, since: float, *, listed: bool = False
    ) -> list[Object]:
        matching = (obj for obj in self._objects.values() if watch.selects(obj) and lookup.matches(obj))
        seen = [decode_json(envelope.public_json(watch, obj)) for obj in matching]
        return list(self._answer(Source.CACHED, recording.of_lookup(watch, lookup), list[Object], seen))

    async def logs(self, pod: Ref, request: LogRequest) -> bytes:
        return str(self._answer(Source.LOGS, recording.of_logs(pod, request), str, "")).encode()

    async def replicas(self, live: Object) -> int:
        count = at_path(live, "spec.replicas") or 0
        return int(self._answer(Source.REPLICAS, recording.of_object(Ref.of(live)), int, count))

    async def record_of(self, route: Route, tail: str) -> Record | None:
        record: Record | None = self._answer(Source.RECORD, route.handler, Record | None)
        return record

    async def http(self, request: HttpRequest) -> HttpResponse:
        of, shown = (f"{request.method} {each}" for each in (request.url, self._scrub(request.host)))
        if not (reply := self._answer(Source.HTTP, of, Reply | None, shown=shown)):
            raise errors.HttpError(f"the capture has no such reply of {request.host}", passing=True)
        body = reply.body.encode() if reply.json is None else msgspec.json.encode(reply.json)
        return HttpResponse(reply.status, reply.headers, body, request.host)

    def function_for(self, name: str, function: Function, *, read_only: bool) -> Function | None:
        async def captured(*_: Any, **__: Any) -> Any:
            return self._answer(Source.CALL, name, Any)

        return self._stubs.get(name, captured)

    async def load(self, key: StateKey) -> tuple[StateValue | None, int]:
        held = self._answer(Source.STATE, recording.of_state(key), StateValue | None)
        return held, int(held is not None)

    async def load_all(self, space: str) -> list[tuple[StateKey, StateValue, int]]:
        found = self._answer(Source.STATE_LIST, space, dict[str, StateValue], {})
        return [(StateKey(space, token(name)), held, 1) for name, held in found.items()]


def _live_objects(capture: Capture) -> Iterator[Object]:
    for read in capture.reads:
        if read.source in (Source.GET, Source.LIST):
            found = read.answer if isinstance(read.answer, list) else [read.answer]
            yield from (each for each in found if isinstance(each, dict) and not identity_problem(each))


def _decodable(obj: Object) -> Object:
    if obj.get("kind") == "Secret" and isinstance(data := obj.get("data"), dict):
        encoded = base64.b64encode(_STAND_IN.encode()).decode()
        obj["data"] = {key: encoded if value == _STAND_IN else value for key, value in data.items()}
    return obj


def _fits(pattern: str, text: str) -> bool:
    first, *middle, last = pattern.split(MASK)
    if not text.startswith(first):
        return False
    position = len(first)
    for piece in middle:
        if (position := text.find(piece, position)) < 0:
            return False
        position += len(piece)
    return text[position:].endswith(last)


def _error_of(failure: Failure) -> Exception:
    kind = getattr(errors, failure.type, None)
    if kind is errors.HttpError:
        return errors.HttpError(failure.message, passing=failure.passing, retry_after=failure.retry_after)
    if not (isinstance(kind, type) and issubclass(kind, errors.ApiError)):
        return (errors.Reject if kind is errors.Reject else RuntimeError)(failure.message)
    error = kind(failure.message, status=failure.status, reason=failure.reason)
    if isinstance(error, errors.Postponed):
        error.retry_after = failure.retry_after
    return error
