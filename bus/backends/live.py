"""The real world: the cluster, the bus and outside services. A dry run reads it and changes none of it."""

import contextlib
import time

import msgspec

from bus.backends.brakes import Brakes
from bus.backends.http import HttpClient
from bus.handler.backend import SAFE_METHODS, HttpRequest, HttpResponse
from bus.kube.client import Kube
from bus.model import stored
from bus.model.declarations import Declaration, Route, Watch
from bus.model.envelope import Envelope
from bus.model.errors import AlreadyExists, Conflict, Forbidden
from bus.model.keys import emitted_key, journal_key, object_key, token
from bus.model.objects import Object, Ref, merged
from bus.model.stored import JournalEntry, StateValue
from bus.store.streams import Store
from bus.telemetry import tracing


class LiveBackend:
    dry_run = False

    def __init__(self, store: Store, declaration: Declaration) -> None:
        self._store, self._instance = store, declaration.instance
        self._kube = Kube(store.settings, f"kubereactor-{declaration.name}")
        self._http = HttpClient()
        self._brakes = Brakes(store, declaration.name)
        self.installed_at = 0.0

    async def close(self) -> None:
        await self._kube.transport.close()
        await self._http.close()

    def now(self) -> float:
        return time.time()

    async def get(self, ref: Ref) -> Object | None:
        return await self._kube.get(ref)

    async def select(self, watch: Watch, limit: int | None) -> list[Object]:
        return await self._kube.list(watch, limit)

    async def create(self, obj: Object) -> Object:
        return await self._kube.create(obj)

    async def patch(self, live: Object, patch: Object, *, status: bool) -> Object:
        return await self._kube.patch(live, patch, status=status)

    async def delete(self, live: Object) -> None:
        await self._kube.delete(live)

    async def permit(self, intent: JournalEntry) -> None:
        await self._brakes.spend()
        target = intent.writes[0]
        key = f"{journal_key(target.kind, target.namespace, target.name)}.{self._instance}"
        await self._store.audit.put(key, msgspec.json.encode(intent))

    async def http(self, request: HttpRequest) -> HttpResponse:
        return await self._http.send(request)

    async def emit(self, event: Envelope) -> bool:
        key = f"{token(event.type)}.{emitted_key(event.source, event.id)}"
        attributes = tracing.messaging("send", event.type, event.id)
        with tracing.span(f"send {event.type}", "producer", attributes) as span:
            event.traceparent = span.traceparent
            try:
                await self._store.emitted.put(key, msgspec.json.encode(event), replaces=0)
            except Conflict:
                return False
        return True

    async def wake(self, route: Route, ref: Ref, uid: str | None) -> None:
        assert route.watch
        keys = {object_key(ref.namespace, ref.name, uid)} if uid else None
        for key in keys or await self._store.object_keys(route.watch, ref.namespace, ref.name):
            await self._store.wake(f"{self._instance}.{route.id}.{key}", stored.Wake())

    async def load(self, key: str) -> tuple[StateValue | None, int]:
        return await self._store.state.read(f"{self._instance}.{key}", StateValue)

    async def save(self, key: str, value: StateValue, replaces: int) -> int:
        data = msgspec.json.encode(value)
        return await self._store.state.put(f"{self._instance}.{key}", data, replaces=replaces)

    async def load_all(self, space: str) -> list[tuple[str, StateValue, int]]:
        return await self._store.state_values(self._instance, space)


class DryRunBackend(LiveBackend):
    """Its state and wakes are real, under the dry run's own name."""

    dry_run = True

    async def create(self, obj: Object) -> Object:
        # Where the role allows a look, the plan leaves out what an armed reactor would find existing.
        # `ctx.report` has looked already.
        with contextlib.suppress(Forbidden):
            if obj["kind"] != "Event" and await self.get(Ref.of(obj)):
                raise AlreadyExists(f"{Ref.of(obj)} already exists", status=409, reason="AlreadyExists")
        return dict(merged(obj, {"metadata": {"uid": f"dry-run {Ref.of(obj)}", "resourceVersion": "0"}}))

    async def patch(self, live: Object, patch: Object, *, status: bool) -> Object:
        return dict(merged(live, patch))

    async def delete(self, live: Object) -> None:
        """Only recorded."""

    async def permit(self, intent: JournalEntry) -> None:
        """A plan shows everything that would happen, however long the brakes would make it take."""

    async def http(self, request: HttpRequest) -> HttpResponse:
        if request.method in SAFE_METHODS:
            return await super().http(request)
        return HttpResponse(200, {}, b"", request.host)

    async def emit(self, event: Envelope) -> bool:
        return True
