"""Runs a handler on a capture, and on nothing else."""

import base64
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import msgspec

from bus.api.bound import BoundReactor
from bus.backends.calls import Function, run_call, run_exec_stub
from bus.backends.preview.redaction import public_question
from bus.backends.preview.run import preview
from bus.model import effects, envelope, errors, verbs
from bus.model.captures import Capture, Decision, Failure, Read, Reply
from bus.model.commands import ExecResult
from bus.model.declarations import Route
from bus.model.http import HttpResponse
from bus.model.keys import StateKey, token
from bus.model.masking import MASK, Scrubber, fits_masked
from bus.model.objects import Object, Ref, at_path, decode_json, identity_problem
from bus.model.outcomes import Result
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
    route, secrets = _route_of(bound, capture), {"password": _STAND_IN}
    if not route.watch:
        # The handler had the payload as it was sent.
        event.data = msgspec.Raw(bytes(event.data).replace(MASK.encode(), _STAND_IN.encode()))
    decision, result, _ = await preview(
        bound, reads, route, event, now=capture.now, woken=capture.woken, secrets=secrets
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
        address = capture.event.get("kubereactorfor", "")
        return route.source.address == address, route.source.takes(str(event_type), address), route in of_kind

    return max(named, key=fit)


class _Captured:
    """A backend for reads. A question gets its captured answers in their order, and then the last again."""

    dry_run = True

    def __init__(self, capture: Capture, stubs: Mapping[str, Function], scrub: Scrubber) -> None:
        self._stubs, self._scrub = stubs, scrub
        self._now, self.installed_at = capture.now, capture.installed_at
        self._answers: dict[tuple[str, str], list[Read]] = {}
        for read in reversed(capture.reads):
            self._answers.setdefault((read.source, read.of), []).append(read)
        # A tester may send any capture, and could guess the path of a URL letter by letter with patterns.
        self._patterns = [
            key for key in reversed(self._answers) if MASK in key[1] and key[0] != verbs.HTTP.name
        ]
        self._objects = {Ref.of(obj): obj for obj in _live_objects(capture)}
        self.uncaptured: dict[str, None] = {}

    def _next(self, source: str, of: str) -> Read | None:
        fitting = (
            self._answers[key] for key in self._patterns if key[0] == source and fits_masked(key[1], of)
        )
        if not (answers := self._answers.get((source, of)) or next(fitting, None)):
            return None
        return answers.pop() if len(answers) > 1 else answers[0]

    def now(self) -> float:
        return self._now

    def monotonic(self) -> float:
        return 0

    async def perform(self, effect: effects.Effect[Any]) -> Any:
        """A read that the capture lacks is answered from the objects in it."""
        objects = self._objects.values()
        match effect:
            case effects.Get(ref):
                found = self._answer(effect, Object | None, self._objects.get(ref))
                return _decodable(found) if found else None
            case effects.List(watch, limit):
                selected = [obj for obj in objects if watch.selects(obj)][:limit]
                return list(map(_decodable, self._answer(effect, list[Object], selected)))
            case effects.ListCached(watch, lookup):
                matching = (obj for obj in objects if watch.selects(obj) and lookup.matches(obj))
                shown = [decode_json(envelope.public_json(watch, obj)) for obj in matching]
                return self._answer(effect, list[Object], shown)
            case effects.Logs():
                return self._answer(effect, str, "").encode()
            case effects.GetReplicas(live):
                return self._answer(effect, int, at_path(live, "spec.replicas") or 0)
            case effects.GetRecord():
                return self._answer(effect, Record | None)
            case effects.Http():
                return self._http(effect)
            case effects.Call(name) if name in self._stubs:
                return await run_call(effect, self._stubs[name])
            case effects.Exec() if effect.stub_name in self._stubs:
                return await run_exec_stub(effect, self._stubs[effect.stub_name])
            case effects.Exec():
                return self._answer(effect, ExecResult | None)
            case effects.GetState():
                held = self._answer(effect, StateValue | None)
                return held, int(held is not None)
            case effects.ListState(space):
                values = self._answer(effect, dict[str, StateValue], {})
                return [(StateKey(space, token(name)), held, 1) for name, held in values.items()]
        return self._answer(effect, Any)

    def _http(self, request: effects.Http) -> HttpResponse:
        shown = f"{request.method} {self._scrub(request.host)}"
        if not (reply := self._answer(request, Reply | None, shown=shown)):
            raise errors.HttpError(f"the capture has no such reply of {request.host}", passing=True)
        body = reply.body.encode() if reply.json is None else msgspec.json.encode(reply.json)
        return HttpResponse(reply.status, reply.headers, body, request.host)

    def _answer(self, effect: effects.Effect[Any], shape: Any, otherwise: Any = None, shown: str = "") -> Any:
        source = effect.verb.name
        of = public_question(source, effect.question, self._scrub)
        if not (read := self._next(source, of)):
            self.uncaptured[f"{source} {shown or of}"] = None
        elif read.error:
            raise _error_of(read.error)
        data = msgspec.json.encode(read.answer if read else otherwise)
        # What came from the bus was masked when the handler first saw it.
        if source != verbs.CACHED.name and of != effects.PREVIOUS_OBJECT:
            data = data.replace(MASK.encode(), _STAND_IN.encode())
        try:
            return msgspec.json.decode(data, type=shape)
        except msgspec.ValidationError as error:
            raise errors.Reject(
                f"the capture's answer to {source} {shown or of} is wrong: {error}"
            ) from error


def _live_objects(capture: Capture) -> Iterator[Object]:
    for read in capture.reads:
        if read.source in (verbs.GET.name, verbs.LIST.name):
            found = read.answer if isinstance(read.answer, list) else [read.answer]
            yield from (each for each in found if isinstance(each, dict) and not identity_problem(each))


def _decodable(obj: Object) -> Object:
    if obj.get("kind") == "Secret" and isinstance(data := obj.get("data"), dict):
        encoded = base64.b64encode(_STAND_IN.encode()).decode()
        obj["data"] = {key: encoded if value == _STAND_IN else value for key, value in data.items()}
    return obj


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
