"""The real thing: the cluster, the bus and outside services."""

from collections.abc import Awaitable, Callable

import msgspec

from bus.backends.brakes import Brakes
from bus.backends.http import HttpClient
from bus.handler.backend import HttpRequest, HttpResponse, Waiter
from bus.kube.client import Kube
from bus.model import stored
from bus.model.declarations import Declaration, Route, Watch
from bus.model.envelope import Envelope
from bus.model.errors import Conflict
from bus.model.keys import RecordKey, StateKey, object_key
from bus.model.objects import Object, Ref
from bus.model.stored import JournalEntry, StateValue
from bus.process.clock import Clock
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
        self._clock, self._installed_at = clock, installed_at
        self._http = HttpClient()
        self.brakes = Brakes(store, declaration, clock)

    async def close(self) -> None:
        await self._http.close()

    @property
    def installed_at(self) -> float:
        return self._installed_at()

    def now(self) -> float:
        return self._clock.now()

    async def get(self, ref: Ref) -> Object | None:
        return await self._kube.get(ref)

    async def select(self, watch: Watch, limit: int | None) -> list[Object]:
        return await self._kube.list(watch, limit)

    async def create(self, obj: Object, warnings: list[str]) -> Object:
        return await self._kube.create(obj, warnings=warnings)

    async def patch(self, live: Object, patch: Object, warnings: list[str], *, status: bool) -> Object:
        return await self._kube.patch(live, patch, status=status, warnings=warnings)

    async def delete(self, live: Object, warnings: list[str]) -> None:
        if not await self._kube.delete(live, warnings=warnings):
            raise Conflict(f"{Ref.of(live)} went away after it was read", status=404, reason="NotFound")

    async def permit(self, intent: JournalEntry, waiter: Waiter) -> Callable[[], Awaitable[None]] | None:
        return await self.brakes.permit(intent, waiter)

    async def http(self, request: HttpRequest) -> HttpResponse:
        return await self._http.send(request)

    async def emit(self, event: Envelope) -> bool:
        attributes = tracing.messaging("send", event.type, event.id)
        with tracing.span(f"send {event.type}", "producer", attributes) as span:
            return await self._store.emitted.add(msgspec.structs.replace(event, traceparent=span.traceparent))

    async def wake(self, route: Route, ref: Ref, uid: str | None) -> None:
        assert route.watch
        if uid:
            tails = [object_key(ref.namespace, ref.name, uid)]
        else:
            tails = [
                key.tail for key in await self._store.events.of_name(route.watch, ref.namespace, ref.name)
            ]
        for tail in tails:
            await self._store.inbox.put(RecordKey(self._instance, route.id, tail), stored.Wake())

    async def load(self, key: StateKey) -> tuple[StateValue | None, int]:
        return await self._store.state.load(self._instance, key)

    async def save(self, key: StateKey, value: StateValue, replaces: int) -> int:
        return await self._store.state.save(self._instance, key, value, replaces)

    async def load_all(self, space: str) -> list[tuple[StateKey, StateValue, int]]:
        return await self._store.state.load_all(self._instance, space)
