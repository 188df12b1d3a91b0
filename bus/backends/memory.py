"""A world made only of given objects and replies. Test events and the pytest harness both run on it."""

import itertools
import uuid
from collections.abc import Callable

import msgspec

from bus.handler.backend import HttpRequest, HttpResponse
from bus.model.declarations import Route, Watch, is_cluster_wide
from bus.model.envelope import Envelope
from bus.model.errors import AlreadyExists, Conflict, HttpError, Reject
from bus.model.keys import StateKey
from bus.model.messages import HttpReply
from bus.model.objects import Object, Ref, copied, identity_problem, merged
from bus.model.stored import JournalEntry, StateValue
from bus.model.text import timestamp


class MemoryBackend:
    dry_run = False

    def __init__(self, clock: Callable[[], float], installed_at: float) -> None:
        self._clock = clock
        self.installed_at = installed_at
        self.objects: dict[Ref, Object] = {}
        self.replies: list[HttpReply] = []
        self.wakes: list[tuple[Route, Ref]] = []
        self.state: dict[StateKey, tuple[StateValue, int]] = {}
        self._emitted: set[tuple[str, str]] = set()
        self._revisions = itertools.count(1)

    def now(self) -> float:
        return self._clock()

    def completed(self, obj: Object) -> Object:
        """A copy with the fields that an API server would add. Raises ValueError if it has no identity."""
        if problem := identity_problem(obj):
            raise ValueError(f"not a Kubernetes object: {problem}")
        obj = dict(copied(obj))
        metadata = obj["metadata"]
        if not metadata.get("namespace") and not is_cluster_wide(obj["kind"]):
            metadata["namespace"] = "default"
        earlier = self.objects.get(Ref.of(obj), {}).get("metadata", {})
        revision = next(self._revisions)
        defaults = {
            "uid": earlier.get("uid") or str(uuid.uuid5(uuid.NAMESPACE_URL, f"{Ref.of(obj)} {revision}")),
            "resourceVersion": str(revision),
            "creationTimestamp": earlier.get("creationTimestamp") or timestamp(self.now()),
        }
        metadata |= {key: value for key, value in defaults.items() if not metadata.get(key)}
        return obj

    def put(self, obj: Object) -> Object:
        obj = self.completed(obj)
        self.objects[Ref.of(obj)] = obj
        return dict(copied(obj))

    def find(self, ref: Ref) -> Object | None:
        # Without discovery, a cluster-wide custom kind looks namespaced and was put into `default`.
        found = self.objects.get(ref) or self.objects.get(ref._replace(namespace=ref.namespace or "default"))
        return copied(found) if found else None

    async def get(self, ref: Ref) -> Object | None:
        return self.find(ref)

    async def select(self, watch: Watch, limit: int | None) -> list[Object]:
        try:
            found = [obj for obj in self.objects.values() if watch.selects(obj)]
        except ValueError as error:
            raise Reject(f"the selector is not valid: {error}") from None
        return list(copied(sorted(found, key=lambda obj: Ref.of(obj).path)[:limit]))

    async def create(self, obj: Object) -> Object:
        if self.find(Ref.of(obj)):
            raise AlreadyExists(f"{Ref.of(obj)} already exists", status=409, reason="AlreadyExists")
        return self.put(obj)

    def _require_current(self, live: Object) -> None:
        if self.objects.get(Ref.of(live)) != live:
            raise Conflict(f"{Ref.of(live)} changed after it was read", status=409, reason="Conflict")

    async def patch(self, live: Object, patch: Object, *, status: bool) -> Object:
        self._require_current(live)
        return self.put(merged(merged(live, patch), {"metadata": {"resourceVersion": None}}))

    async def delete(self, live: Object) -> None:
        if Ref.of(live) not in self.objects:
            return
        self._require_current(live)
        if live["metadata"].get("finalizers"):
            await self.patch(live, {"metadata": {"deletionTimestamp": timestamp(self.now())}}, status=False)
        else:
            del self.objects[Ref.of(live)]

    async def permit(self, intent: JournalEntry) -> None:
        """Nothing here can be destroyed, so there are no brakes."""

    async def http(self, request: HttpRequest) -> HttpResponse:
        reply = next(
            (each for each in reversed(self.replies) if each.answers(request.method, request.url)),
            HttpReply(url=""),
        )
        headers = {name.lower(): value for name, value in (reply.headers or {}).items()}
        body = reply.body.encode()
        if reply.json is not None:
            body, headers = msgspec.json.encode(reply.json), {"content-type": "application/json"} | headers
        if not reply.status:
            raise HttpError(f"cannot reach {request.host}")
        if len(body) > request.max_bytes:
            raise HttpError(f"the reply of {request.host} is above {request.max_bytes} bytes")
        return HttpResponse(reply.status, headers, body, request.host)

    async def emit(self, event: Envelope) -> bool:
        is_new = (event.type, event.id) not in self._emitted
        self._emitted.add((event.type, event.id))
        return is_new

    async def wake(self, route: Route, ref: Ref, uid: str | None) -> None:
        self.wakes.append((route, ref))

    async def load(self, key: StateKey) -> tuple[StateValue | None, int]:
        if key not in self.state:
            return None, 0
        held, revision = self.state[key]
        return StateValue(value=copied(held.value), expires=held.expires), revision

    async def save(self, key: StateKey, value: StateValue, replaces: int) -> int:
        if (await self.load(key))[1] != replaces:
            raise Conflict("the entry changed after it was read", status=409, reason="Conflict")
        self.state[key] = (
            StateValue(value=copied(value.value), expires=value.expires),
            next(self._revisions),
        )
        return self.state[key][1]

    async def load_all(self, space: str) -> list[tuple[StateKey, StateValue, int]]:
        loaded = [(key, *await self.load(key)) for key in self.state if key.space == space]
        return [(key, held, revision) for key, held, revision in loaded if held]
