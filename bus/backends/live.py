"""The real thing: the cluster, the bus and outside services."""

from collections.abc import Awaitable, Callable

import msgspec

from bus.backends.brakes import Brakes
from bus.backends.http import HttpClient
from bus.handler.backend import (
    Function,
    HttpRequest,
    HttpResponse,
    LogRequest,
    Waiter,
    over_budget,
)
from bus.kube.client import Kube
from bus.kube.errors import OverBudget
from bus.model import envelope, stored
from bus.model.declarations import Declaration, Route, Watch
from bus.model.envelope import Envelope
from bus.model.errors import went_away
from bus.model.keys import RecordKey, StateKey, object_key
from bus.model.kinds import is_namespaced
from bus.model.objects import Object, Ref, at_path, decode_json
from bus.model.references import Lookup
from bus.model.stored import JournalEntry, Record, StateValue
from bus.model.text import clip
from bus.process.clock import Clock
from bus.store.index import indexes_of
from bus.store.streams import Store
from bus.telemetry import tracing


class LiveBackend:
    dry_run = False

    def __init__(
        self,
        store: Store,
        kube: Kube,
        declaration: Declaration,
        clock: Clock,
        installed_at: Callable[[], float],
    ) -> None:
        self._store, self._kube, self._instance = store, kube, declaration.instance
        self._clock, self._installed_at, self.reactor = clock, installed_at, declaration.name
        self._http = HttpClient()
        self._indexes = indexes_of(store, declaration, clock)
        self.brakes = Brakes(store, declaration, clock)

    async def close(self) -> None:
        await self._http.close()

    @property
    def installed_at(self) -> float:
        return self._installed_at()

    def now(self) -> float:
        return self._clock.now()

    def monotonic(self) -> float:
        return self._clock.monotonic()

    async def get(self, ref: Ref) -> Object | None:
        return await self._kube.get(ref)

    async def select(self, watch: Watch, limit: int | None) -> list[Object]:
        return await self._kube.list(watch, limit)

    async def cached(
        self, watch: Watch, lookup: Lookup, since: float, *, listed: bool = False
    ) -> list[Object]:
        index = self._indexes[watch]
        if listed:
            since = await index.wait_until_listed(watch, since)
        found = []
        for obj, is_reference in await index.find(watch, lookup, since):
            # An object that is too large for the bus is the one case that costs an API call.
            if not is_reference:
                found.append(obj)
            elif (live := await self.get(Ref.of(obj))) and watch.selects(live) and lookup.matches(live):
                found.append(decode_json(envelope.public_json(watch, live)))
        return found

    async def logs(self, pod: Ref, request: LogRequest) -> bytes:
        query = {"tailLines": str(request.lines), "limitBytes": str(request.max_bytes)}
        query |= {"container": request.container} if request.container else {}
        return await self._kube.logs(pod, query | ({"previous": "true"} if request.previous else {}))

    async def replicas(self, live: Object) -> int:
        ref, count = Ref.of(live), at_path(live, "spec.replicas")
        # Only its CRD knows where a custom kind keeps the count.
        if isinstance(count, int) and is_namespaced(ref.api_version, ref.kind):
            return count
        return await self._kube.replicas(ref)

    async def create(self, obj: Object, warnings: list[str]) -> Object:
        return await self._kube.create(obj, warnings=warnings)

    async def patch(self, live: Object, patch: Object, warnings: list[str], *, status: bool) -> Object:
        return await self._kube.patch(live, patch, status=status, warnings=warnings)

    async def apply(self, wanted: Object, live: Object | None, warnings: list[str]) -> Object:
        return await self._kube.apply(wanted, live, warnings=warnings)

    async def scale(self, live: Object, replicas: int, warnings: list[str]) -> None:
        await self._kube.scale(live, replicas, warnings=warnings)

    async def delete(self, live: Object, warnings: list[str]) -> None:
        if not await self._kube.delete(live, warnings=warnings):
            raise went_away(Ref.of(live))

    async def evict(self, live: Object, warnings: list[str]) -> None:
        try:
            if not await self._kube.evict(live, warnings=warnings):
                raise went_away(Ref.of(live))
        except OverBudget as error:
            raise over_budget(Ref.of(live), error.retry_after) from error

    def function_for(self, name: str, function: Function, *, read_only: bool) -> Function | None:
        return function

    async def record_of(self, route: Route, tail: str) -> Record | None:
        return (await self._store.records.read(RecordKey(self._instance, route.id, tail))).record

    async def permit(self, intent: JournalEntry, waiter: Waiter) -> Callable[[], Awaitable[None]] | None:
        return await self.brakes.permit(intent, waiter)

    async def http(self, request: HttpRequest) -> HttpResponse:
        return await self._http.send(request)

    async def emit(self, event: Envelope) -> bool:
        attributes = tracing.messaging("send", event.type, event.id)
        with tracing.span(f"send {event.type}", "producer", attributes) as span:
            return await self._store.emitted.add(msgspec.structs.replace(event, traceparent=span.traceparent))

    async def wake(self, route: Route, ref: Ref, uid: str | None, cause: str) -> None:
        assert route.watch
        if uid:
            tails = [object_key(ref.namespace, ref.name, uid)]
        else:
            tails = [
                key.tail for key in await self._store.events.of_name(route.watch, ref.namespace, ref.name)
            ]
        for tail in tails:
            await self._store.inbox.put(
                RecordKey(self._instance, route.id, tail), stored.Wake(cause=clip(cause, 300))
            )

    async def load(self, key: StateKey) -> tuple[StateValue | None, int]:
        return await self._store.state.load(self._instance, key)

    async def save(self, key: StateKey, value: StateValue, replaces: int) -> int:
        return await self._store.state.save(self._instance, key, value, replaces)

    async def load_all(self, space: str) -> list[tuple[StateKey, StateValue, int]]:
        return await self._store.state.load_all(self._instance, space)
