"""Notes what a look reads. Nothing here is masked yet."""

import contextlib
import inspect
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import msgspec

from bus.backends.look import Reads
from bus.handler.backend import Function, HttpRequest, HttpResponse, LogRequest
from bus.model import captures
from bus.model.captures import Failure, Read, Reply, Source
from bus.model.declarations import Route, Watch
from bus.model.errors import ApiError, HttpError, Reject, can_pass, pause_asked_by
from bus.model.keys import PREVIOUS, StateKey, text_of
from bus.model.objects import MAX_DEPTH, Object, Ref, decode_json
from bus.model.references import Lookup
from bus.model.stored import Record, StateValue

T = TypeVar("T")
PREVIOUS_OBJECT = "event.previous"


def of_object(ref: Ref) -> str:
    return f"{ref.api_version} {ref}"


def of_list(watch: Watch, limit: int | None) -> str:
    return f"{watch}, the first {limit}" if limit else str(watch)


def of_lookup(watch: Watch, lookup: Lookup) -> str:
    return ", ".join([str(watch), *(f"{key} {value}" for key, value in lookup._asdict().items() if value)])


def of_logs(pod: Ref, request: LogRequest) -> str:
    return f"{pod} {request.container or ''}, {request.lines} lines{', previous' * request.previous}"


def of_state(key: StateKey) -> str:
    """The key of a previous object names the route, which a replay in other namespaces would not have."""
    return PREVIOUS_OBJECT if key.space == PREVIOUS else f"{key.space} {text_of(key.name)}"


class Recording:
    def __init__(self, reads: Reads) -> None:
        self._reads = reads
        self.reads: list[Read] = []
        self.notes: list[str] = []
        self.size = 0
        """Beyond `captures.LARGEST`, nothing more is kept."""

    def _keep(self, source: Source, of: str, answer: Any = None, error: Failure | None = None) -> None:
        # Copied, since the handler may change what it was given.
        data = msgspec.json.encode(answer)
        self.size += len(data) + len(of)
        if self.size <= captures.LARGEST:
            self.reads.append(Read(source, of, msgspec.json.decode(data), error))

    async def _noted(
        self, source: Source, of: str, reading: Awaitable[T], as_data: Callable[[T], Any] = lambda each: each
    ) -> T:
        try:
            answer = await reading
        except (ApiError, HttpError, Reject) as error:
            status, reason = (error.status, error.reason) if isinstance(error, ApiError) else (0, "")
            failure = Failure(
                type(error).__name__, str(error), status, reason, can_pass(error), pause_asked_by(error)
            )
            # A replay knows only the errors that handlers know.
            failure.type = next(
                each.__name__ for each in type(error).__mro__ if each.__module__ == ApiError.__module__
            )
            self._keep(source, of, error=failure)
            raise
        self._keep(source, of, as_data(answer))
        return answer

    def monotonic(self) -> float:
        return self._reads.monotonic()

    async def get(self, ref: Ref) -> Object | None:
        return await self._noted(Source.GET, of_object(ref), self._reads.get(ref))

    async def select(self, watch: Watch, limit: int | None) -> list[Object]:
        return await self._noted(Source.LIST, of_list(watch, limit), self._reads.select(watch, limit))

    async def cached(
        self, watch: Watch, lookup: Lookup, since: float, *, listed: bool = False
    ) -> list[Object]:
        reading = self._reads.cached(watch, lookup, since, listed=listed)
        return await self._noted(Source.CACHED, of_lookup(watch, lookup), reading)

    async def logs(self, pod: Ref, request: LogRequest) -> bytes:
        reading = self._reads.logs(pod, request)
        return await self._noted(
            Source.LOGS, of_logs(pod, request), reading, lambda data: data.decode(errors="replace")
        )

    async def replicas(self, live: Object) -> int:
        return await self._noted(Source.REPLICAS, of_object(Ref.of(live)), self._reads.replicas(live))

    async def record_of(self, route: Route, tail: str) -> Record | None:
        def progress(record: Record | None) -> Record | None:
            return record and Record(
                format=record.format, holder=record.holder, outcome=record.outcome, gone=record.gone
            )

        return await self._noted(Source.RECORD, route.handler, self._reads.record_of(route, tail), progress)

    async def http(self, request: HttpRequest) -> HttpResponse:
        def reply(response: HttpResponse) -> Reply:
            kept = Reply(response.status, {k: v for k, v in response.headers.items() if "cookie" not in k})
            with contextlib.suppress(ValueError, RecursionError):
                if isinstance(value := decode_json(response.body), dict | list):
                    return msgspec.structs.replace(kept, json=value)
            try:
                kept.body = response.body.decode()
            except UnicodeError:
                self.notes.append(f"a reply of {request.host} is left out: it is not text")
            return kept

        of = f"{request.method} {request.url}"
        return await self._noted(Source.HTTP, of, self._reads.http(request), reply)

    async def load(self, key: StateKey) -> tuple[StateValue | None, int]:
        return await self._noted(Source.STATE, of_state(key), self._reads.load(key), lambda found: found[0])

    async def load_all(self, space: str) -> list[tuple[StateKey, StateValue, int]]:
        return await self._noted(
            Source.STATE_LIST,
            space,
            self._reads.load_all(space),
            lambda found: {text_of(key.name): held for key, held, _ in found},
        )

    def function_for(self, name: str, function: Function, *, read_only: bool) -> Function | None:
        if not (chosen := self._reads.function_for(name, function, read_only=read_only)):
            return None
        # Its place is taken now, since calls of one name are told apart only by their order.
        read = Read(Source.CALL, name, error=Failure("Exception", "the call failed"))
        self.reads.append(read)

        def keep(result: Any) -> Any:
            read.error = None
            if _is_plain(result, MAX_DEPTH):
                self.size += len(data := msgspec.json.encode(result))
                read.answer = msgspec.json.decode(data) if self.size <= captures.LARGEST else None
            else:
                self.notes.append(f"the result of the call {name!r} is left out: it is not plain data")
            return result

        async def awaited(result: Awaitable[Any]) -> Any:
            return keep(await result)

        async def on_the_loop(*args: Any, **kwargs: Any) -> Any:
            return keep(await chosen(*args, **kwargs))

        def in_a_thread(*args: Any, **kwargs: Any) -> Any:
            result = chosen(*args, **kwargs)
            return awaited(result) if inspect.isawaitable(result) else keep(result)

        return on_the_loop if inspect.iscoroutinefunction(chosen) else in_a_thread


def _is_plain(value: Any, depth: int) -> bool:
    if type(value) is dict and depth:
        return all(type(key) is str and _is_plain(item, depth - 1) for key, item in value.items())
    if type(value) in (list, tuple) and depth:
        return all(_is_plain(item, depth - 1) for item in value)
    return value is None or type(value) in (bool, int, float, str)
