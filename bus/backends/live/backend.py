"""The real thing: the cluster, the bus and outside services."""

import copy
from collections.abc import Callable
from typing import Any

import msgspec

from bus.backends.calls import run_call
from bus.backends.live import applying
from bus.backends.live.http import HttpClient
from bus.backends.live.lists import Lists
from bus.kube.client import Kube
from bus.kube.errors import OverBudget
from bus.model import effects, stored
from bus.model.applied import manager_of
from bus.model.declarations import Declaration
from bus.model.envelope import Envelope
from bus.model.errors import over_budget, went_away
from bus.model.keys import RecordKey, object_key
from bus.model.kinds import is_namespaced
from bus.model.objects import Object, Ref, at_path
from bus.model.text import clip
from bus.process import room
from bus.process.clock import Clock
from bus.store.index import indexes_of
from bus.store.streams import Store
from bus.telemetry import tracing


def _identity_of(obj: Object) -> Object:
    metadata = {field: obj["metadata"].get(field) for field in ("namespace", "name", "uid")}
    return {"apiVersion": obj["apiVersion"], "kind": obj["kind"], "metadata": metadata}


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
        self._manager = manager_of(declaration.name)
        self._http, self._lists = HttpClient(), Lists()
        self._indexes = indexes_of(store, declaration, clock)

    async def close(self) -> None:
        await self._http.close()

    @property
    def installed_at(self) -> float:
        return self._installed_at()

    def now(self) -> float:
        return self._clock.now()

    def monotonic(self) -> float:
        return self._clock.monotonic()

    async def perform(self, effect: effects.Effect[Any]) -> Any:
        if effect.verb.reaches == "cluster":
            return await self._in_cluster(effect)
        store, instance = self._store, self._instance
        match effect:
            case effects.ListCached():
                return await self._cached(effect)
            case effects.GetState(key):
                return await store.state.load(instance, key)
            case effects.SetState(key, value, replaces):
                return await store.state.save(instance, key, value, replaces)
            case effects.ListState(space):
                return await store.state.load_all(instance, space)
            case effects.GetRecord(route, tail):
                return (await store.records.read(RecordKey(instance, route.id, tail))).record
            case effects.SendWake():
                return await self._wake(effect)
            case effects.Emit(event):
                return await self._emit(event)
            case effects.Http():
                return await self._http.send(effect)
            case effects.Call():
                return await run_call(effect, effect.function)
        raise NotImplementedError(effect.verb.name)

    async def _in_cluster(self, effect: effects.Effect[Any]) -> Any:
        kube = self._kube
        match effect:
            case effects.Get():
                return await self._get(effect)
            case effects.List(watch, limit):
                return await self._lists.read(watch.kind, lambda: kube.list(watch, limit))
            case effects.Patch(live, patch):
                is_status = isinstance(effect, effects.PatchStatus)
                return await kube.patch(live, patch, status=is_status, warnings=effect.warnings)
            case effects.Create(obj) | effects.Report(obj):
                return await kube.create(obj, warnings=effect.warnings)
            case effects.Apply():
                return await applying.apply(kube, effect, self._manager)
            case effects.Scale(live, replicas):
                return await kube.scale(live, replicas, warnings=effect.warnings)
            case effects.Delete() | effects.Evict():
                return await self._remove(effect)
            case effects.Exec():
                return await kube.exec(effect)
            case effects.Try(write):
                dry = copy.copy(self)
                dry._kube = await kube.dry_run_for(write.subject)
                return await dry._in_cluster(write)
            case effects.GetReplicas(live):
                return await self._replicas(live)
            case effects.Logs(pod, container, lines, previous, max_bytes):
                query = {"tailLines": str(lines)}
                query |= {"container": container} if container else {}
                return await kube.logs(pod, query | ({"previous": "true"} if previous else {}), max_bytes)
        raise NotImplementedError(effect.verb.name)

    async def _remove(self, effect: effects.Delete | effects.Evict) -> None:
        if isinstance(effect, effects.Evict):
            removing = self._kube.evict(effect.live, warnings=effect.warnings)
        else:
            removing = self._kube.delete(effect.live, effect.children, warnings=effect.warnings)
        try:
            if not await removing:
                raise went_away(effect.subject)
        except OverBudget as error:
            raise over_budget(effect.subject.namespace, error.retry_after) from error

    async def _replicas(self, live: Object) -> int | None:
        ref, count = Ref.of(live), at_path(live, "spec.replicas")
        # Only its CRD knows where a custom kind keeps the count.
        if isinstance(count, int) and is_namespaced(ref.api_version, ref.kind):
            return count
        return await self._kube.replicas(ref)

    async def _cached(self, effect: effects.ListCached) -> list[Object]:
        watch, lookup, index = effect.watch, effect.lookup, self._indexes[effect.watch]
        since = await index.wait_until_listed(watch, effect.since) if effect.listed else effect.since
        found = index.find(watch, lookup, since, self._kube.get)

        async def fetch() -> list[Object]:
            return [_identity_of(obj) if effect.identities else obj async for obj in found]

        return await (fetch() if effect.identities or lookup.name else self._lists.read(watch.id, fetch))

    async def _get(self, effect: effects.Get) -> Object | None:
        live, share = await self._kube.get(effect.ref), room.current.get()
        # An event with only some of the fields does not show how large its object is.
        if share and not share.size and (size := len(msgspec.json.encode(live))) > room.LARGE:
            if share.room.is_full:
                # Read anew afterwards, so that it is neither held meanwhile nor stale.
                del live
                await share.room.wait_and_take(share, size)
                live = await self._kube.get(effect.ref)
            else:
                share.room.take(share, size)
        if live and effect.too_large_for and (index := self._indexes.get(effect.too_large_for)):
            index.note_live(live)
        return live

    async def _emit(self, event: Envelope) -> bool:
        attributes = tracing.messaging("send", event.type, event.id)
        with tracing.span(f"send {event.type}", "producer", attributes) as span:
            return await self._store.emitted.add(msgspec.structs.replace(event, traceparent=span.traceparent))

    async def _wake(self, effect: effects.SendWake) -> None:
        _, _, namespace, name = effect.ref
        wake = stored.Wake(cause=clip(effect.cause, 300))
        for route in effect.routes:
            assert route.watch
            if effect.uid:
                tails = [object_key(namespace, name, effect.uid)]
            else:
                tails = [key.tail for key in await self._store.events.of_name(route.watch, namespace, name)]
            for tail in tails:
                await self._store.inbox.put(RecordKey(self._instance, route.id, tail), wake)
