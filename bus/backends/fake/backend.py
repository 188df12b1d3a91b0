"""A world made only of given objects and replies. Test events and the pytest harness both run on it."""

import itertools
import uuid
from collections.abc import Callable
from typing import Any

import msgspec

from bus.api.bound import BoundReactor
from bus.backends import applied_fields, ownership
from bus.backends.calls import Function, run_call, run_exec_stub, wrong_arguments
from bus.backends.fake import server_rules
from bus.backends.fake.schema_defaults import with_defaults
from bus.backends.fake.server_rules import without_empty_metadata
from bus.model import effects, kinds
from bus.model.applied import APPLIER_LABEL, manager_of, with_plain_data
from bus.model.commands import ExecResult
from bus.model.declarations import FORMAT, Route, Watch
from bus.model.envelope import Envelope, public_json
from bus.model.errors import AlreadyExists, Conflict, HttpError, RefusedForNow, Reject, over_budget, went_away
from bus.model.fields import nested
from bus.model.http import HttpResponse
from bus.model.keys import ObjectKey, StateKey
from bus.model.messages import HttpReply
from bus.model.objects import (
    Object,
    Ref,
    at_path,
    copied,
    decode_json,
    finalizers_of,
    identity_problem,
    is_deleting,
    merged,
)
from bus.model.outcomes import Outcome
from bus.model.references import Lookup, controller_of, owners_of
from bus.model.stored import Record, StateValue
from bus.model.text import timestamp

LOG_ANNOTATION = "kubereactor/test-log"
"""On a pod of a test, what `ctx.logs` reads."""


class MemoryBackend:
    """It has no admission and validates nothing. It defaults and drops fields only of defined kinds."""

    def __init__(
        self,
        bound: BoundReactor,
        clock: Callable[[], float],
        installed_at: float,
        *,
        dry_run: bool = False,
    ) -> None:
        self._bound, self._clock = bound, clock
        self.installed_at, self.dry_run = installed_at, dry_run
        self.objects: dict[Ref, Object] = {}
        self.replies: list[HttpReply] = []
        self.stubs: dict[str, Function] = {}
        self.mistakes: list[str] = []
        """Calls that a test must not pass over, even if the handler caught their errors."""
        self.wakes: list[tuple[Route, Ref, str | None]] = []
        self.changes: list[tuple[Object | None, Object, bool]] = []
        """Of each write through `ctx`: the object before, the object after, and whether it still exists."""
        self.emitted: list[Envelope] = []
        """What `ctx.emit` has sent, less the repeats of an id. Whoever delivers them takes them out."""
        self.state: dict[StateKey, tuple[StateValue, int]] = {}
        self._definitions: dict[tuple[str, str], Ref] = {}
        """The CRDs among the objects, by group and kind."""
        self._emitted_ids: set[tuple[str, str]] = set()
        self._revisions = itertools.count(1)
        for definition in bound.definitions:
            self.put(definition)

    def now(self) -> float:
        return self._clock()

    def monotonic(self) -> float:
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

    def placed(self, ref: Ref) -> Ref:
        """Where an object lives that a test names so."""
        namespaced = self._is_namespaced(ref)
        if namespaced is False:
            return ref._replace(namespace=None)
        # Nobody has told the scope. Tests have long relied on this guess, and nothing real depends on it.
        is_wide = namespaced is None and kinds.is_cluster_wide(ref.kind)
        return ref if ref.namespace or is_wide else ref._replace(namespace="default")

    def ref_of(self, obj: Object) -> Ref:
        """Raises ValueError if it has no identity."""
        if problem := identity_problem(obj):
            raise ValueError(f"not a Kubernetes object: {problem}")
        return self.placed(Ref.of(obj))

    def completed(self, obj: Object) -> Object:
        """A copy with the fields that an API server would add. Raises ValueError if it has no identity."""
        ref = self.ref_of(obj)
        if not all(isinstance(name, str) for name in finalizers_of(obj)):
            raise ValueError("not a Kubernetes object: metadata.finalizers is not a list of names")
        obj = self._as_accepted(copied(obj))
        metadata = obj["metadata"]
        if ref.namespace:
            metadata["namespace"] = ref.namespace
        else:
            metadata.pop("namespace", None)
        before = self.objects.get(ref)
        earlier, revision = before["metadata"] if before else {}, next(self._revisions)
        if before and metadata.get("resourceVersion") == earlier["resourceVersion"]:
            # An edited copy of the stored object is a new version, as after `kubectl edit`.
            for field in ("resourceVersion", "generation") if obj != before else ():
                if metadata.get(field) == earlier.get(field):
                    metadata.pop(field, None)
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

    def _as_accepted(self, obj: Object) -> Object:
        """Other CRDs are not applied: tests have long given them only for their scope and subresources."""
        definition = self._definition(ref := Ref.of(obj))
        return (
            with_defaults(obj, definition)
            if definition and self._bound.defines(ref)
            else with_plain_data(obj)
        )

    def put(self, obj: Object) -> Object:
        """As somebody's update, which takes the fields that it changes from whoever applied them."""
        obj = self.completed(obj)
        before = self.objects.get(Ref.of(obj))
        is_same = before and before["metadata"]["uid"] == obj["metadata"]["uid"]
        return self._keep(applied_fields.after_edit(before, obj) if before and is_same else obj)

    def _keep(self, obj: Object) -> Object:
        self.objects[ref := Ref.of(obj)] = obj
        if ref.kind == "CustomResourceDefinition":
            self._definitions[str(at_path(obj, "spec.group")), str(at_path(obj, "spec.names.kind"))] = ref
        return dict(copied(obj))

    def find(self, ref: Ref) -> Object | None:
        found = self.objects.get(self.placed(ref))
        return copied(found) if found else None

    async def perform(self, effect: effects.Effect[Any]) -> Any:
        match effect:
            case effects.Get(ref):
                return self._get(ref)
            case effects.List(watch, limit):
                return self._list(watch, limit)
            case effects.ListCached(watch, lookup):
                selected = filter(watch.selects, self.objects.values())
                return list(
                    filter(lookup.matches, (decode_json(public_json(watch, obj)) for obj in selected))
                )
            case effects.Logs(pod, _, lines, _, max_bytes):
                text = str((at_path(self.find(pod), "metadata.annotations") or {}).get(LOG_ANNOTATION, ""))
                return "".join(text.splitlines(keepends=True)[-lines:]).encode()[-max_bytes:]
            case effects.GetReplicas(live):
                count = at_path(live, self._replicas_path(live))
                return None if count is None else int(count)
            case effects.Create(obj) | effects.Report(obj):
                return self._create(obj)
            case effects.Patch(live, patch, shown_by):
                live = self._behind(live, shown_by) if shown_by else live
                return self._patch(live, patch, status=isinstance(effect, effects.PatchStatus))
            case effects.Apply(wanted, existing):
                return self._apply(wanted, existing)
            case effects.Scale(live, replicas):
                return self._patch(live, nested(self._replicas_path(live), replicas), status=False)
            case effects.Delete(live, children):
                self._require_current(live)
                if children != "background":
                    self._settle_children(live["metadata"]["uid"], orphan=children == "orphan")
                self._delete(live)
            case effects.Evict(live):
                self._evict(live)
            case effects.Http():
                return self._http(effect)
            case effects.Call():
                return await self._call(effect)
            case effects.Exec():
                return await self._exec(effect)
            case effects.Emit(event):
                if is_new := (event.type, event.id) not in self._emitted_ids:
                    self._emitted_ids.add((event.type, event.id))
                    self.emitted.append(event)
                return is_new
            case effects.SendWake(routes, ref, uid):
                self.wakes += ((route, ref, uid) for route in routes)
            case effects.GetRecord(route, tail):
                return self._record_of(route, tail)
            case effects.GetState(key):
                return self._load(key)
            case effects.ListState(space):
                return self.state_in(space)
            case effects.SetState(key, value, replaces):
                return self._save(key, value, replaces)
            case _:
                raise NotImplementedError(effect.verb.name)
        return None

    def _get(self, ref: Ref) -> Object | None:
        kinds.require_names(ref.namespace, ref.name)
        if self._is_namespaced(ref) and not ref.namespace:
            plural = kinds.plural_of(ref.kind)
            raise Reject(f"{plural} are namespaced: say which namespace {ref.name!r} is in")
        return self.find(ref)

    def _list(self, watch: Watch, limit: int | None) -> list[Object]:
        kinds.require_names(watch.namespace)
        if self._is_namespaced(Ref(watch.api_version, watch.kind, None, "")) is False:
            watch = msgspec.structs.replace(watch, namespace=None)
        Lookup(labels=watch.labels, fields=watch.fields).require_valid()
        found = [obj for obj in self.objects.values() if watch.selects(obj)]
        return list(copied(sorted(found, key=lambda obj: Ref.of(obj).path)[:limit]))

    def _replicas_path(self, live: Object) -> str:
        return server_rules.replicas_path(live, self._definition(Ref.of(live)))

    def _create(self, obj: Object) -> Object:
        kinds.require_names((ref := Ref.of(obj)).namespace)
        obj = server_rules.created(obj, bool(self._is_namespaced(ref)), bool(self._has_status(ref)))
        if self.find(ref):
            raise AlreadyExists(f"{ref} already exists", status=409, reason="AlreadyExists")
        return self._store(None, without_empty_metadata(obj))

    def _behind(self, shown: Object, watch: Watch) -> Object:
        """The whole object, if the event is still true of it."""
        current = self.objects.get(Ref.of(shown))
        return current if current and decode_json(public_json(watch, current)) == shown else shown

    def _require_current(self, live: Object) -> None:
        if (current := self.objects.get(ref := Ref.of(live))) is None:
            raise went_away(ref)
        if current != live:
            raise Conflict(f"{ref} changed after it was read", status=409, reason="Conflict")

    def _store(self, before: Object | None, obj: Object, *, is_applied: bool = False) -> Object:
        obj = merged(obj, {"metadata": {"resourceVersion": None, "generation": None}})
        stored = self._keep(self.completed(obj)) if is_applied else self.put(obj)
        self.changes.append((before, copied(stored), True))
        return stored

    def _remove(self, live: Object) -> None:
        last = self.completed(merged(live, {"metadata": {"resourceVersion": None}}))
        self.changes.append((self.objects.pop(Ref.of(live)), last, False))
        self.collect_garbage(live)

    def collect_garbage(self, gone: Object) -> None:
        """Deletes the children that reactors applied for it."""
        for obj in list(self.objects.values()):
            is_child = (controller_of(obj) or {}).get("uid") == gone["metadata"]["uid"]
            if is_child and APPLIER_LABEL in (obj["metadata"].get("labels") or ()) and not is_deleting(obj):
                self._delete(obj)

    def _settle_children(self, uid: str, *, orphan: bool) -> None:
        """As the garbage collector does before their owner goes. One that has another owner stays."""
        for ref in list(self.objects):
            owners = owners_of(obj) if (obj := self.objects.get(ref)) else []
            others = [each for each in owners if each.get("uid") != uid]
            if not obj or others == owners:
                continue
            if orphan or others:
                self._store(obj, merged(obj, {"metadata": {"ownerReferences": others or None}}))
            elif not is_deleting(obj):
                self._delete(obj)

    def _patch(self, live: Object, patch: Object, *, status: bool) -> Object:
        self._require_current(live)
        result = server_rules.patched(live, patch, not status and bool(self._has_status(Ref.of(live))))
        if (result := without_empty_metadata(self._as_accepted(result))) == without_empty_metadata(live):
            return dict(copied(live))
        if server_rules.is_released(live, result):
            self._remove(live)
            return dict(copied(result))
        return self._store(live, result)

    def _apply(self, wanted: Object, live: Object | None) -> Object:
        ref, manager = Ref.of(wanted), manager_of(self._bound.name)
        kinds.require_names(ref.namespace, ref.name)
        if live:
            self._require_current(live)
        elif self.find(ref):
            raise Conflict(f"{ref} was created meanwhile", status=409, reason="Conflict")
        else:
            wanted = server_rules.created(wanted, bool(self._is_namespaced(ref)), drops_status=True)
        before = live and ownership.reclaimed(live, wanted, manager)
        result = without_empty_metadata(self._as_accepted(applied_fields.applied(before, wanted, manager)))
        return dict(copied(live)) if result == live else self._store(live, result, is_applied=True)

    def _evict(self, live: Object) -> None:
        self._require_current(live)
        budgets = [each for each in self.objects.values() if server_rules.guards(each, live)]
        if len(budgets) > 1:
            raise RefusedForNow(f"{Ref.of(live)} has more than one PodDisruptionBudget", status=500)
        if budgets and not at_path(budgets[0], "status.disruptionsAllowed"):
            raise over_budget(Ref.of(live).namespace)
        self._delete(live)

    def _delete(self, live: Object) -> None:
        if live["metadata"].get("finalizers"):
            self._store(live, server_rules.deleting(live, self.now()))
        else:
            self._remove(live)

    def stub(self, name: str, answer: Any) -> None:
        """Answers `ctx.call(name, ...)`: a function is called, an exception raised, all else returned."""

        async def fixed(*_: Any, **__: Any) -> Any:
            if isinstance(answer, BaseException):
                raise answer
            return answer

        self.stubs[name] = answer if callable(answer) else fixed

    async def _call(self, call: effects.Call) -> Any:
        """The real function is never run."""
        if problem := wrong_arguments(call):
            self.mistakes.append(problem)
            raise TypeError(problem)
        function = self._stub_for(call.name, call.shown_name, call.read_only)
        return await run_call(call, function) if function else None

    async def _exec(self, command: effects.Exec) -> ExecResult | None:
        now = self.find(command.subject)
        if not now or now["metadata"]["uid"] != command.identity:
            raise went_away(command.subject)
        function = self._stub_for(command.stub_name, command.stub_name, command.read_only)
        return await run_exec_stub(command, function) if function else None

    def _stub_for(self, name: str, shown_name: str, read_only: bool) -> Function | None:
        if read_only and name not in self.stubs:
            problem = (
                f"the read-only call {shown_name!r} has no stub: "
                "give it one with world.stub(...), or in a test event with a CallResult"
            )
            self.mistakes.append(problem)
            raise Reject(problem)
        return self.stubs.get(name)

    def _record_of(self, route: Route, tail: str) -> Record | None:
        """Handlers run one after the other here, so each counts as having had its turn."""
        assert route.watch
        namespace, name, _ = ObjectKey.parse(tail)
        obj = self.find(Ref(route.watch.api_version, route.watch.kind, namespace, name))
        return (
            Record(format=FORMAT, done=True, outcome=Outcome.DONE)
            if obj and route.watch.selects(obj)
            else None
        )

    def _http(self, request: effects.Http) -> HttpResponse:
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

    def _load(self, key: StateKey) -> tuple[StateValue | None, int]:
        if key not in self.state:
            return None, 0
        held, revision = self.state[key]
        return StateValue(value=copied(held.value), expires=held.expires), revision

    def _save(self, key: StateKey, value: StateValue, replaces: int) -> int:
        if self._load(key)[1] != replaces:
            raise Conflict("the entry changed after it was read", status=409, reason="Conflict")
        self.state[key] = (
            StateValue(value=copied(value.value), expires=value.expires),
            next(self._revisions),
        )
        return self.state[key][1]

    def state_in(self, space: str) -> list[tuple[StateKey, StateValue, int]]:
        loaded = [(key, *self._load(key)) for key in self.state if key.space == space]
        return [(key, held, revision) for key, held, revision in loaded if held]
