"""Everything that leaves a handler goes through here, which is what keeps P7, P8 and P10 for any reactor."""

import builtins
import contextlib
import datetime
import functools
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from typing import Any, Generic, cast
from urllib.parse import urlsplit

import msgspec
from typing_extensions import TypeVar

from bus.handler import changes, state
from bus.handler.backend import SAFE_METHODS, HttpRequest, HttpResponse
from bus.handler.event import Event
from bus.handler.guard import WriteGuard
from bus.handler.kube_events import notice
from bus.model import diff, envelope
from bus.model.declarations import Watch
from bus.model.errors import AlreadyExists, Conflict, HttpError, Refused, Reject
from bus.model.keys import emitted_key, object_key
from bus.model.objects import Object, Ref, copied, identity_problem, is_ignored, merged
from bus.model.stored import Write
from bus.model.text import clip
from bus.telemetry.log import Logger

S = TypeVar("S", default=Any)
_LARGEST_EMITTED = 256 * 1024
_WARNINGS_KEPT, _LONGEST_WARNING = 10, 512


class Context(Generic[S]):
    """Valid for one attempt. Reads are live and unmasked; writes are guarded by what was read."""

    def __init__(self, guard: WriteGuard, event: Event[Any]) -> None:
        self._guard, self._event = guard, event
        self._backend, self._bound = guard.backend, guard.bound

    @property
    def settings(self) -> S:
        return cast(S, self._bound.settings)

    @property
    def dry_run(self) -> bool:
        return self._backend.dry_run

    @property
    def installed_at(self) -> datetime.datetime:
        """When this reactor first ran on this bus."""
        return datetime.datetime.fromtimestamp(self._backend.installed_at, datetime.UTC)

    def now(self) -> datetime.datetime:
        return datetime.datetime.fromtimestamp(self._backend.now(), datetime.UTC)

    @functools.cached_property
    def log(self) -> Logger:
        guard = self._guard
        return Logger(
            guard.scrub.data, reactor=self._bound.name, object=guard.subject, trace_id=guard.trace_id
        )

    @functools.cached_property
    def state(self) -> state.State:
        return state.State(self._backend, self._guard.require_lease)

    def explain(self, text: str) -> None:
        """Says what was decided, for `kubereactor why` and `publish`."""
        self._guard.explanations.append(str(text))

    async def live(self) -> Object | None:
        """The event's own object, or None if it is gone or its name has a new uid."""
        event = self._event
        if not event.kind:
            raise Reject("an emitted event has no object of its own: use ctx.get")
        try:
            found = await self.get(event.api_version, event.kind, event.name, event.namespace)
        except Refused as error:
            # Removing a CRD deletes its objects first. Without that word from the cluster, an object may
            # well exist: under another version, or in an aggregated API that is not registered just now.
            if error.reason == "NotServed" and event.deleted:
                return None
            raise
        return found if found and found["metadata"].get("uid") == event.uid else None

    async def get(
        self, api_version: str, kind: str, name: str, namespace: str | None = None
    ) -> Object | None:
        ref = Ref(api_version, kind, namespace, name)
        self._bound.require("get", ref)
        found = await self._backend.get(ref)
        return found and self._guard.remember(found)

    async def list(
        self,
        api_version: str,
        kind: str,
        namespace: str | None = None,
        *,
        labels: str = "",
        fields: str = "",
        limit: int | None = None,
    ) -> builtins.list[Object]:
        """A complete list, or the first `limit` objects."""
        found = []
        for scope in self._bound.scopes(kind, namespace, api_version):
            self._bound.require("list", Ref(api_version, kind, scope, ""))
            found += await self._backend.select(Watch(api_version, kind, scope, labels, fields), limit)
        return [self._guard.remember(obj) for obj in found[:limit]]

    async def update(self, live: Object, patch: Object, *, destructive: str | None = None) -> Object:
        """A JSON merge patch. Raises Conflict if the object changed since it was read."""
        return await self._patch("update", live, copied(patch), destructive)

    async def update_status(self, live: Object, status: Object, *, destructive: str | None = None) -> Object:
        return await self._patch("status", live, {"status": copied(status)}, destructive)

    async def _patch(self, verb: str, live: Object, patch: Object, reason: str | None) -> Object:
        original = self._guard.original(live)
        self._bound.require(verb, ref := Ref.of(original))
        if (patched := merged(original, patch)) == original:
            return original
        scrub = self._guard.scrub
        # Only the audit of a destructive write shows what was asked for.
        intended = "" if reason is None else diff.describe(original, patched, scrub)
        write = self._write(verb, ref, patch, intended, reason)
        async with self._sending(write) as warnings:
            result = await self._backend.patch(original, patch, warnings, status=verb == "status")
        self._guard.note_rewrite(original, result)
        self._guard.remember(result)
        self._note(write, changes.of_patch(original, result, scrub), warnings)
        return result

    async def create(self, object: Object, *, destructive: str | None = None) -> Object:
        """Raises AlreadyExists, which is how a repeated event finds its earlier work."""
        if problem := identity_problem(object):
            raise Reject(f"cannot create this: {problem}. A fixed name keeps a repeat from making a second")
        if object["metadata"].get("resourceVersion"):
            # The server's answer to this looks like an outage, which would be waited out for ever.
            raise Reject(f"cannot create {Ref.of(object)} with a metadata.resourceVersion: leave it out")
        object = copied(object)
        self._bound.require("create", ref := Ref.of(object))
        self._guard.scrub.saw(object)
        intended = "" if destructive is None else diff.describe(None, object, self._guard.scrub)
        write = self._write("create", ref, object, intended, destructive)
        async with self._sending(write) as warnings:
            result = self._guard.remember(await self._backend.create(object, warnings))
        self._note(write, changes.of_create(result, self._guard.scrub), warnings)
        return result

    async def delete(self, live: Object, *, reason: str) -> None:
        """Raises Conflict if the object changed since it was read; one that is gone is no error."""
        original = self._guard.original(live)
        self._bound.require("delete", ref := Ref.of(original))
        if original["metadata"].get("deletionTimestamp"):
            return
        write = self._write("delete", ref, None, "", reason or "")
        try:
            async with self._sending(write) as warnings:
                await self._backend.delete(original, warnings)
        except Conflict as error:
            if error.status == 404:
                return
            raise
        self._note(write, "", warnings)

    @contextlib.asynccontextmanager
    async def _sending(self, write: Write) -> AsyncIterator[builtins.list[str]]:
        """Gives the list for the server's warnings. Afterwards they are masked and logged."""
        warnings: builtins.list[str] = []
        try:
            async with self._guard.authorized(write, self._record_tail):
                yield warnings
        finally:
            self._log_warnings(write, warnings)

    def _log_warnings(self, write: Write, warnings: builtins.list[str]) -> None:
        if warnings:
            # A warning may quote a value that was sent and never stored.
            self._guard.scrub.saw({"kind": write.kind, **(write.body or {})})
        warnings[:] = (clip(self._guard.scrub(text), _LONGEST_WARNING) for text in warnings[:_WARNINGS_KEPT])
        for text in warnings:
            self.log.warning(
                "the API server warns", write=f"{write.verb} {write.kind} {write.name}", warning=text
            )

    def _record_tail(self) -> str:
        event = self._event
        if self._guard.route.watch:
            return object_key(event.namespace, event.name, event.uid)
        return emitted_key(event.source, event.id)

    def _note(self, write: Write, change: str, warnings: builtins.list[str]) -> None:
        made = msgspec.structs.replace(write, diff=change, warnings=tuple(warnings) or msgspec.UNSET)
        self._guard.writes.append(made)

    def _write(self, verb: str, ref: Ref, body: Any, change: str, reason: str | None) -> Write:
        reason = reason and clip(self._guard.scrub(reason), 2048)
        return Write(verb, ref.kind, ref.namespace, ref.name, body, change, reason)

    async def report(
        self, object: Object, reason: str, message: str, *, warning: bool = False, key: str | None = None
    ) -> None:
        """A Kubernetes Event on the object, unless one with the same reason and key exists."""
        if problem := identity_problem(object):
            raise Reject(f"cannot report on this: {problem}")
        message = self._guard.scrub(message)
        event = notice(
            object,
            reactor=self._bound.name,
            reason=reason,
            message=message,
            key=message if key is None else key,
            warning=warning,
            now=self._backend.now(),
        )
        self._bound.require("create", Ref.of(event))
        if is_ignored(object) or await self._backend.get(Ref.of(event)):
            return
        self._guard.require_lease()
        warnings: builtins.list[str] = []
        try:
            await self._backend.create(event, warnings)
        except Refused as error:
            namespace_is_going = error.status == 404 or "being terminated" in str(error)
            if isinstance(error, AlreadyExists) or namespace_is_going:
                return
            raise
        body = {field: event[field] for field in ("reason", "message", "type")}
        summary = f"+ {event['type']} {reason}: {event['message']}"
        write = self._write("report", Ref.of(object), body, "", None)
        self._log_warnings(write, warnings)
        self._note(write, summary, warnings)

    async def http(
        self,
        method: str,
        url: str,
        *,
        headers: Mapping[str, str] | None = None,
        json: Any = None,
        body: bytes | str | None = None,
        timeout: float = 10,
        max_bytes: int = 2**20,
    ) -> HttpResponse:
        """Any status is returned; a time-out, a refusal or an oversized reply raises HttpError."""
        method, host, headers = method.upper(), _host_of(url), dict(headers or {})
        data = body.encode() if isinstance(body, str) else body
        shown = None if data is None else data.decode(errors="replace")
        if json is not None:
            data, shown = msgspec.json.encode(json), copied(json)
            if "content-type" not in map(str.lower, headers):
                headers["Content-Type"] = "application/json"
        self._guard.scrub.saw(headers)
        self._guard.scrub.saw(shown)
        # Only the host is ever shown, since the path of a webhook is often its password.
        write = Write("http", method, None, host, shown, diff.describe(None, shown, self._guard.scrub))
        self._guard.require_lease()
        # Recorded first: a request that times out may still have arrived.
        (self._guard.requests if method in SAFE_METHODS else self._guard.writes).append(write)
        return await self._backend.http(HttpRequest(method, url, host, headers, data, timeout, max_bytes))

    async def emit(self, type: str, payload: Any, *, id: str) -> None:
        """Sends a CloudEvent to the reactors that take this type, unless this id was sent before."""
        if not type or not id or not isinstance(id, str):
            raise Reject("ctx.emit needs a type, and an id that is the same each time for the same event")
        if hasattr(payload, "model_dump"):
            payload = payload.model_dump(mode="json", by_alias=True)
        payload = self._guard.scrub.data(copied(payload))
        if len(data := msgspec.json.encode(payload)) > _LARGEST_EMITTED:
            raise Reject(f"the payload of {type} has {len(data)} bytes; the limit is {_LARGEST_EMITTED}")
        self._guard.require_lease()
        if await self._backend.emit(envelope.new(type, id, f"/kubereactor/{self._bound.name}", data)):
            change = diff.describe(None, payload, self._guard.scrub)
            self._guard.writes.append(Write("emit", type, None, id, payload, change))

    async def wake(
        self, api_version: str, kind: str, name: str, namespace: str | None = None, *, uid: str | None = None
    ) -> None:
        """Has this reactor look at another object that it watches, under that object's own lease."""
        ref = Ref(api_version, kind, namespace, name)
        if not self._bound.watches_kind(ref):
            raise Reject(f'cannot wake {ref}: add a handler with @reactor.on("{api_version}", "{kind}")')
        self._guard.require_lease()
        for route in self._bound.routes_of_kind(ref):
            await self._backend.wake(route, ref, uid)
        self._guard.writes.append(Write("wake", kind, namespace, name))

    async def once(
        self, key: str, effect: Callable[[], Awaitable[object]], *, ttl: float | None = None
    ) -> bool:
        """Awaits `effect()` unless it already succeeded under this key; returns whether it ran."""
        core = self._bound.core
        claimant = f"{self._guard.route.id} {self._event.uid or self._event.id}"
        return await state.once(
            self._backend,
            key,
            effect,
            ttl=ttl,
            claimant=claimant,
            claim_lasts=core.deadline + core.lease,
            require_lease=self._guard.require_lease,
        )


def _host_of(url: str) -> str:
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return parts.netloc.rpartition("@")[2]
    except ValueError:
        pass
    raise HttpError("the URL is not of the form http(s)://HOST[:PORT]/...")
