"""What lies outside a handler. `ctx` does the guarding and recording, and a backend does the rest."""

import dataclasses
import datetime
import time
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple, Protocol

from bus.model.declarations import Route, Watch
from bus.model.envelope import Envelope
from bus.model.errors import Held, HttpError
from bus.model.keys import StateKey
from bus.model.objects import Object, Ref, decode_json
from bus.model.references import Lookup
from bus.model.stored import JournalEntry, Record, StateValue

Function = Callable[..., Any]
SAFE_METHODS = ("GET", "HEAD")
_LONGEST_RETRY_AFTER = 86400.0


class Waiter(NamedTuple):
    """A destructive write: the key of its record without the reactor, and its ids as in `PlannedWrite`."""

    route: str
    tail: str
    write_id: str
    likeness: str


class LogRequest(NamedTuple):
    container: str | None
    lines: int
    previous: bool
    max_bytes: int


@dataclasses.dataclass(frozen=True)
class HttpRequest:
    method: str
    url: str
    host: str
    headers: dict[str, str]
    body: bytes | None
    timeout: float
    max_bytes: int


@dataclasses.dataclass(frozen=True)
class HttpResponse:
    status: int
    headers: dict[str, str]
    body: bytes
    _host: str = ""

    @property
    def text(self) -> str:
        return self.body.decode(errors="replace")

    def json(self) -> Any:
        """Raises ValueError if the body is not JSON."""
        return decode_json(self.body)

    def raise_for_status(self) -> None:
        """Raises HttpError unless the status is 2xx."""
        if not 200 <= self.status < 300:
            passing = self.status in (408, 429) or 500 <= self.status < 600
            pause = _retry_after(self.headers) if passing else 0
            raise HttpError(f"{self._host} answered {self.status}", passing=passing, retry_after=pause)


def _retry_after(headers: dict[str, str]) -> float:
    """In seconds, and 0 for garbage. A date is compared with the server's own clock if it told us that."""
    value = headers.get("retry-after", "").strip()
    if value.isdecimal():
        seconds = float(value)
    else:
        seconds = _moment(value) - (_moment(headers.get("date", "")) or time.time())
    return min(max(seconds, 0), _LONGEST_RETRY_AFTER)


def _moment(http_date: str) -> float:
    from email.utils import parsedate_to_datetime

    try:
        moment = parsedate_to_datetime(http_date)
        return moment.replace(tzinfo=moment.tzinfo or datetime.UTC).timestamp()
    except (ValueError, OverflowError):
        return 0


def over_budget(pod: Ref, retry_after: float = 0) -> Held:
    cause = f"a disruption budget in {pod.namespace} allows no eviction now"
    return Held(cause, status=429, reason="DisruptionBudget", retry_after=retry_after)


class Backend(Protocol):
    dry_run: bool

    @property
    def installed_at(self) -> float: ...

    def now(self) -> float: ...

    def monotonic(self) -> float: ...

    async def get(self, ref: Ref) -> Object | None: ...

    async def select(self, watch: Watch, limit: int | None) -> list[Object]: ...

    async def cached(
        self, watch: Watch, lookup: Lookup, since: float, *, listed: bool = False
    ) -> list[Object]:
        """As the bus had them at `since`, a `monotonic` time, or later: projected and masked.

        With `listed` it waits until the bridge has listed the watch, so that absence means something.
        """

    async def logs(self, pod: Ref, request: LogRequest) -> bytes: ...

    async def replicas(self, live: Object) -> int:
        """What the kind's scale subresource says."""

    async def create(self, obj: Object, warnings: list[str]) -> Object:
        """Like the other writes, it appends the server's warnings, also when it raises."""

    async def patch(self, live: Object, patch: Object, warnings: list[str], *, status: bool) -> Object: ...

    async def apply(self, wanted: Object, live: Object | None, warnings: list[str]) -> Object:
        """Raises Conflict unless the object is still `live`, or still absent if that is None."""

    async def scale(self, live: Object, replicas: int, warnings: list[str]) -> None: ...

    async def delete(self, live: Object, warnings: list[str]) -> None: ...

    async def evict(self, live: Object, warnings: list[str]) -> None:
        """Raises Held while a disruption budget forbids it."""

    def function_for(self, name: str, function: Function, *, read_only: bool) -> Function | None:
        """What to run for a `ctx.call`, if anything."""

    async def record_of(self, route: Route, tail: str) -> Record | None:
        """How far another handler of this reactor is with an object."""

    async def permit(self, intent: JournalEntry, waiter: Waiter) -> Callable[[], Awaitable[None]] | None:
        """Called before a destructive write. Raises Held if a brake is on.

        It may return a refund, which is awaited if the write surely was not made.
        """

    async def http(self, request: HttpRequest) -> HttpResponse: ...

    async def emit(self, event: Envelope) -> bool:
        """Returns False if the id was sent before."""

    async def wake(self, route: Route, ref: Ref, uid: str | None, cause: str) -> None: ...

    async def load(self, key: StateKey) -> tuple[StateValue | None, int]:
        """A stored value, expired or not, and its revision, which is 0 for a new key."""

    async def save(self, key: StateKey, value: StateValue, replaces: int) -> int: ...

    async def load_all(self, space: str) -> list[tuple[StateKey, StateValue, int]]: ...
