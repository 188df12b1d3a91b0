"""What a handler is called with."""

import dataclasses
import datetime
import zoneinfo
from typing import Any, Generic

from typing_extensions import TypeVar

from bus.model import envelope
from bus.model.envelope import Envelope
from bus.model.errors import Reject
from bus.model.objects import Object, Ref, identity_problem

T = TypeVar("T", default=Object)


NOT_KEPT: Any = object()


class _History:
    """Not fields of the event, so that `dataclasses.asdict` gives plain data."""

    __slots__ = ("_previous", "_tick")
    _previous: Any
    _tick: datetime.datetime | None

    def _set_history(self, previous: Any, tick: datetime.datetime | None) -> None:
        self._previous, self._tick = previous, tick


@dataclasses.dataclass(kw_only=True, slots=True)
class Event(_History, Generic[T]):
    """The latest known state of an object, or another event. It is a hint: read live before acting."""

    object: T
    id: str
    type: str
    source: str
    api_version: str = ""
    kind: str = ""
    namespace: str | None = None
    name: str = ""
    uid: str = ""
    deleted: bool = False
    final_state_unknown: bool = False
    left: bool = False
    woken: bool = False

    @property
    def previous(self) -> T | None:
        """The object as this handler last finished with it, or None at first."""
        if (previous := getattr(self, "_previous", None)) is NOT_KEPT:
            raise Reject(
                "event.previous is kept only for a handler that has changes=[...], "
                "or that reads it in its own body and not only in a function that it calls"
            )
        return previous

    @property
    def tick(self) -> datetime.datetime | None:
        """For a scheduled handler, when this run was due, in the schedule's zone."""
        return getattr(self, "_tick", None)


def of_object(sent: Envelope, woken: bool) -> Event:
    obj = sent.payload()
    if sent.type not in envelope.OBJECT_TYPES:
        raise Reject(f"the event's type is {sent.type!r}, not one of {', '.join(envelope.OBJECT_TYPES)}")
    if problem := identity_problem(obj):
        raise Reject(f"the event's data is not a Kubernetes object: {problem}")
    api_version, kind, namespace, name = Ref.of(obj)
    return Event(
        object=obj,
        id=sent.id,
        type=sent.type,
        source=sent.source,
        api_version=api_version,
        kind=kind,
        namespace=namespace,
        name=name,
        uid=obj["metadata"].get("uid") or "",
        deleted=sent.type == envelope.DELETED,
        final_state_unknown=sent.finalstateunknown,
        left=sent.type == envelope.LEFT,
        woken=woken,
    )


def of_emitted(sent: Envelope, expected_type: str, woken: bool) -> Event[Any]:
    """A webhook or a tick has no `expected_type`."""
    if expected_type and sent.type != expected_type:
        raise Reject(f"the event's type is {sent.type!r}, but its subject is that of {expected_type!r}")
    return Event(object=sent.payload(), id=sent.id, type=sent.type, source=sent.source, woken=woken)


def fitted(value: Any, model: Any) -> Any:
    import pydantic

    try:
        return model.model_validate(value)
    except pydantic.ValidationError as error:
        problems = (
            f"{'.'.join(map(str, problem['loc'])) or 'the data'}: {problem['msg']}"
            for problem in error.errors()[:20]
        )
        # The cause quotes the values, which may be secret.
        raise Reject(f"does not fit {model.__name__}: {'; '.join(problems)}") from None


def at_tick(event: Event[Any], time: str, zone: str) -> Event[Any]:
    try:
        event._set_history(None, datetime.datetime.fromisoformat(time).astimezone(zoneinfo.ZoneInfo(zone)))
    except ValueError as error:
        raise Reject(f"the event's kubereactortick is not a time: {time!r}") from error
    return event


def with_object(event: Event[Any], obj: Any, previous: Any) -> Event[Any]:
    changed = dataclasses.replace(event, object=obj)
    changed._set_history(previous, event.tick)
    return changed


def fitted_or_none(previous: Any, model: Any) -> Any:
    """For `event.previous`, which may be older than the model. Without a model it stays as it is."""
    try:
        return fitted(previous, model) if previous and model else previous
    except Reject:
        return None
