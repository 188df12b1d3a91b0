"""A world made only of given objects and replies. Test events and the pytest harness both run on it."""

import itertools
import uuid
from collections.abc import Callable

import msgspec

from bus.backends import server_rules
from bus.handler.backend import HttpRequest, HttpResponse, Waiter
from bus.handler.bound import BoundReactor
from bus.model import kinds, selectors
from bus.model.declarations import Route, Watch
from bus.model.envelope import Envelope
from bus.model.errors import AlreadyExists, Conflict, HttpError, Refused, Reject
from bus.model.keys import StateKey
from bus.model.messages import HttpReply
from bus.model.objects import Object, Ref, at_path, copied, identity_problem, merged
from bus.model.stored import JournalEntry, StateValue
from bus.model.text import timestamp


class MemoryBackend:
    """It knows no schemas, so it neither validates, defaults nor drops fields, and it has no admission."""

    def __init__(
        self,
        bound: BoundReactor,
        clock: Callable[[], float],
        installed_at: float,
        *,
        dry_run: bool = False,
        realistic: bool = True,
    ) -> None:
        """Unless `realistic`, an empty map or list stays in metadata, where existing tests expect it."""
        self._bound, self._clock = bound, clock
        self._tidied: Callable[[Object], Object] = server_rules.without_empty_metadata if realistic else dict
        self.installed_at, self.dry_run = installed_at, dry_run
        self.objects: dict[Ref, Object] = {}
        self.replies: list[HttpReply] = []
        self.wakes: list[tuple[Route, Ref, str | None]] = []
        self.changes: list[tuple[Object | None, Object, bool]] = []
        """Of each write through `ctx`: the object before, the object after, and whether it still exists."""
        self.state: dict[StateKey, tuple[StateValue, int]] = {}
        self._definitions: dict[tuple[str, str], Ref] = {}
        """The CRDs among the objects, by group and kind."""
        self._emitted: set[tuple[str, str]] = set()
        self._revisions = itertools.count(1)

    def now(self) -> float:
        return self._clock()

    def _definition(self, ref: Ref) -> Object | None:
        found = self._definitions.get((kinds.group_of(ref.api_version), ref.kind))
        return self.objects.get(found) if found else None

    def _is_namespaced(self, ref: Ref) -> bool | None:
        if definition := self._definition(ref):
            return bool(at_path(definition, "spec.scope") != "Cluster")
        return self._bound.is_namespaced(ref.api_version, ref.kind)

    def _has_status(self, ref: Ref) -> bool | None:
        """Whether status is a subresource. None for a custom kind whose CRD is not among the objects."""
        if kinds.is_namespaced(ref.api_version, ref.kind) is not None:
            return True
        return server_rules.has_status(self._definition(ref), ref.api_version)

    def _placed(self, ref: Ref) -> Ref:
        """Where an object lives that a test names so."""
        namespaced = self._is_namespaced(ref)
        if namespaced is False:
            return ref._replace(namespace=None)
        # Nobody has told the scope. Tests have long relied on this guess, and nothing real depends on it.
        is_wide = namespaced is None and kinds.is_cluster_wide(ref.kind)
        return ref if ref.namespace or is_wide else ref._replace(namespace="default")

    def completed(self, obj: Object) -> Object:
        """A copy with the fields that an API server would add. Raises ValueError if it has no identity."""
        if problem := identity_problem(obj):
            raise ValueError(f"not a Kubernetes object: {problem}")
        obj = dict(copied(obj))
        metadata, ref = obj["metadata"], self._placed(Ref.of(obj))
        if ref.namespace:
            metadata["namespace"] = ref.namespace
        else:
            metadata.pop("namespace", None)
        before = self.objects.get(ref)
        earlier, revision = before["metadata"] if before else {}, next(self._revisions)
        if str(revision) == earlier.get("resourceVersion"):
            revision = next(self._revisions)
        defaults = {
            "uid": earlier.get("uid") or str(uuid.uuid5(uuid.NAMESPACE_URL, f"{ref} {revision}")),
            "resourceVersion": str(revision),
            "creationTimestamp": earlier.get("creationTimestamp") or timestamp(self.now()),
            "generation": server_rules.generation(before, obj, self._has_status(ref) is not False),
        }
        metadata |= {key: value for key, value in defaults.items() if value and not metadata.get(key)}
        return obj

    def put(self, obj: Object) -> Object:
        obj = self.completed(obj)
        self.objects[ref := Ref.of(obj)] = obj
        if ref.kind == "CustomResourceDefinition":
            self._definitions[str(at_path(obj, "spec.group")), str(at_path(obj, "spec.names.kind"))] = ref
        return dict(copied(obj))

    def find(self, ref: Ref) -> Object | None:
        found = self.objects.get(self._placed(ref))
        return copied(found) if found else None

    async def get(self, ref: Ref) -> Object | None:
        kinds.require_names(ref.namespace, ref.name)
        if self._is_namespaced(ref) and not ref.namespace:
            plural = kinds.plural_of(ref.kind)
            raise Reject(f"{plural} are namespaced: say which namespace {ref.name!r} is in")
        return self.find(ref)

    async def select(self, watch: Watch, limit: int | None) -> list[Object]:
        kinds.require_names(watch.namespace)
        if self._is_namespaced(Ref(watch.api_version, watch.kind, None, "")) is False:
            watch = msgspec.structs.replace(watch, namespace=None)
        try:
            # Also where no object would be tested with it.
            selectors.matches({"metadata": {}}, watch.labels, watch.fields)
            found = [obj for obj in self.objects.values() if watch.selects(obj)]
        except ValueError as error:
            raise Refused(f"the selector is not valid: {error}", status=400, reason="BadRequest") from error
        return list(copied(sorted(found, key=lambda obj: Ref.of(obj).path)[:limit]))

    async def create(self, obj: Object, warnings: list[str]) -> Object:
        kinds.require_names((ref := Ref.of(obj)).namespace)
        obj = server_rules.created(obj, bool(self._is_namespaced(ref)), bool(self._has_status(ref)))
        if self.find(ref):
            raise AlreadyExists(f"{ref} already exists", status=409, reason="AlreadyExists")
        return self._store(None, self._tidied(obj))

    def _require_current(self, live: Object) -> None:
        if (current := self.objects.get(ref := Ref.of(live))) is None:
            raise Conflict(f"{ref} went away after it was read", status=404, reason="NotFound")
        if current != live:
            raise Conflict(f"{ref} changed after it was read", status=409, reason="Conflict")

    def _store(self, before: Object | None, obj: Object) -> Object:
        stored = self.put(merged(obj, {"metadata": {"resourceVersion": None, "generation": None}}))
        self.changes.append((before, copied(stored), True))
        return stored

    def _remove(self, live: Object) -> None:
        last = self.completed(merged(live, {"metadata": {"resourceVersion": None}}))
        self.changes.append((self.objects.pop(Ref.of(live)), last, False))

    async def patch(self, live: Object, patch: Object, warnings: list[str], *, status: bool) -> Object:
        self._require_current(live)
        result = server_rules.patched(live, patch, not status and bool(self._has_status(Ref.of(live))))
        if (result := self._tidied(result)) == self._tidied(live):
            return dict(copied(live))
        if server_rules.is_released(live, result):
            self._remove(live)
            return dict(copied(result))
        return self._store(live, result)

    async def delete(self, live: Object, warnings: list[str]) -> None:
        self._require_current(live)
        if live["metadata"].get("finalizers"):
            going = {"deletionTimestamp": timestamp(self.now()), "deletionGracePeriodSeconds": 0}
            self._store(live, merged(live, {"metadata": going}))
        else:
            self._remove(live)

    async def permit(self, intent: JournalEntry, waiter: Waiter) -> None:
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
            raise HttpError(f"cannot reach {request.host}", passing=True)
        if len(body) > request.max_bytes:
            raise HttpError(f"the reply of {request.host} is above {request.max_bytes} bytes")
        return HttpResponse(reply.status, headers, body, request.host)

    async def emit(self, event: Envelope) -> bool:
        is_new = (event.type, event.id) not in self._emitted
        self._emitted.add((event.type, event.id))
        return is_new

    async def wake(self, route: Route, ref: Ref, uid: str | None) -> None:
        self.wakes.append((route, ref, uid))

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
