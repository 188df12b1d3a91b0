"""Everything that leaves a handler goes through here, which is what keeps P7, P8 and P10 for any reactor."""

import asyncio
import builtins
import datetime
import functools
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from typing import Any, Generic, cast, get_args, overload
from urllib.parse import urlsplit

import msgspec
from typing_extensions import TypeVar

from bus.api.event import Event, fitted
from bus.ctx import children, conditions, pods, state
from bus.ctx.cluster import Cluster
from bus.ctx.event_object import EventObject
from bus.ctx.throttle import throttle
from bus.model import effects, envelope, kinds
from bus.model.commands import ExecResult
from bus.model.declarations import Watch
from bus.model.errors import HttpError, Refused, Reject
from bus.model.http import HttpResponse
from bus.model.masking import MASK
from bus.model.objects import Cached, Object, Ref, copied, decode_json, identity_problem
from bus.model.references import Lookup
from bus.model.text import clip
from bus.model.user_models import plain, plain_object
from bus.telemetry.log import Logger

S = TypeVar("S", default=Any)
M = TypeVar("M")
Live = Any
"""An object that was read in this attempt: a dict, or the model that `ctx.live(Model)` gave."""
Data = Any
"""A dict, a pydantic model, or a `V1...` object of the Kubernetes client."""
_LONGEST_CALL_NAME = 200


class Context(Generic[S]):
    """Valid for one attempt. Reads are live and unmasked; writes are guarded by what was read."""

    def __init__(self, cluster: Cluster, event: Event[Any]) -> None:
        self._cluster, self._pipeline, self._event = cluster, cluster.pipeline, event
        self._backend, self._bound = self._pipeline.backend, self._pipeline.bound
        self._perform, self._scrub = self._pipeline.perform, self._pipeline.scrub
        self._once_locks: dict[str, asyncio.Lock] = {}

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

    @property
    def resources(self) -> Any:
        """What the reactor's lifespan yielded."""
        return self._bound.lifespan.resources

    @property
    def log(self) -> Logger:
        return self._pipeline.log

    @functools.cached_property
    def state(self) -> state.State:
        return state.State(self._pipeline)

    def explain(self, text: str) -> None:
        """Says what was decided, for `kubereactor why` and `publish`."""
        self._pipeline.explanations.append(str(text))

    def warn(self, text: str) -> None:
        """In a `validate` handler, tells whoever applies the object. In any other it is as `explain`."""
        self.explain(text)
        self._pipeline.warnings.append(str(text))

    @overload
    async def live(self) -> Object | None: ...

    @overload
    async def live(self, model: type[M]) -> M | None: ...

    async def live(self, model: type[Any] | None = None) -> Any:
        """The event's own object, or None if it is gone or its name has a new uid.

        With a pydantic `model` it is one of those, and raises Reject if the object does not fit.
        """
        if not self._event.kind:
            raise Reject(f"{self._pipeline.subject} has no object of its own: use ctx.get")
        try:
            found = self._cluster.take_kept() or await self._cluster.read_own()
        except Refused as error:
            # Removing a CRD deletes its objects first. Without that word from the cluster, an object may
            # well exist: under another version, or in an aggregated API that is not registered just now.
            if error.reason == "NotServed" and self._event.deleted:
                return None
            raise
        if not found or not model:
            return found
        self._pipeline.reads.add_model(instance := fitted(copied(found), model), found)
        return instance

    async def get(
        self, api_version: str, kind: str, name: str, namespace: str | None = None, *, cached: bool = False
    ) -> Object | None:
        """With `cached` it comes from the bus, at no API call, and is a `Cached`."""
        if cached:
            kinds.require_names(namespace, name)
            if not namespace and self._bound.is_namespaced(api_version, kind):
                raise Reject(f"{kinds.plural_of(kind)} are namespaced: say which namespace {name!r} is in")
            return next(iter(await self._cached(api_version, kind, Lookup(namespace or None, name))), None)
        return await self._perform(effects.Get(Ref(api_version, kind, namespace, name)))

    async def list(
        self,
        api_version: str,
        kind: str,
        namespace: str | None = None,
        *,
        labels: str = "",
        fields: str = "",
        limit: int | None = None,
        cached: bool = False,
    ) -> builtins.list[Object]:
        """A complete list, or the first `limit` objects. `cached` is as for `get`."""
        if cached:
            return (await self._cached(api_version, kind, Lookup(namespace or None, "", labels, fields)))[
                :limit
            ]
        found = []
        for scope in self._bound.scopes(kind, namespace, api_version):
            found += await self._perform(effects.List(Watch(api_version, kind, scope, labels, fields), limit))
        return found[:limit]

    async def _cached(self, api_version: str, kind: str, lookup: Lookup) -> builtins.list[Object]:
        lookup.require_valid()
        found = {
            Ref.of(obj).path: obj
            for watch in self._bound.watches_for_reading(api_version, kind, lookup.namespace)
            for obj in await self._perform(
                effects.ListCached(watch, lookup, self._pipeline.began, listed=True)
            )
        }
        return [Cached(found[path]) for path in sorted(found)]

    async def logs(
        self,
        pod: Live,
        *,
        container: str | None = None,
        lines: int = 100,
        previous: bool = False,
        max_bytes: int = 64 * 1024,
        masked: bool = False,
    ) -> str:
        """The end of a container's log, or with `previous` of its last run. Empty if the pod is gone."""
        return await pods.logs(
            self._cluster, self._own_or(pod), container, lines, previous, max_bytes, masked
        )

    async def exec(
        self,
        pod: Live,
        command: Sequence[str],
        *,
        container: str | None = None,
        stdin: str | bytes = b"",
        timeout: float = 30,
        max_bytes: int = 2**20,
        read_only: bool = False,
        destructive: str | None = None,
    ) -> ExecResult:
        """Runs a command in a container, with no shell. Any exit code is returned.

        In a dry run it is only recorded and gives the code 0, unless it is `read_only`.
        """
        if read_only and destructive is not None:
            raise Reject("a command cannot be both read-only and destructive")
        effect = await pods.command_in(
            self._cluster, self._own_or(pod), command, container, stdin, timeout, max_bytes, read_only
        )
        result = await self._perform(effect, destructive) or ExecResult()
        # It may print a token, which a later error or log line could quote.
        self._scrub.saw([result.stdout, result.stderr])
        return result

    def _own_or(self, given: Live) -> Any:
        """`event.object` may be a model that has left out the object's identity."""
        is_own = self._event.kind and given is self._event.object
        return self._cluster.own_identity() if is_own else self._pipeline.reads.plain(given)

    async def update(self, live: Live, patch: Data, *, destructive: str | None = None) -> Object:
        """A JSON merge patch, also of `event.object`. Raises Conflict if the object has changed since."""
        return await self._patch(effects.Patch, live, plain(patch), destructive)

    async def update_status(self, live: Live, status: Data, *, destructive: str | None = None) -> Object:
        return await self._patch(effects.PatchStatus, live, {"status": plain(status)}, destructive)

    async def _patch(
        self, verb: type[effects.Patch], live: Live, patch: Object, destructive: str | None
    ) -> Object:
        if not self._is_event_object(live):
            return await self._cluster.patch(verb(await self._cluster.original(live), patch), destructive)
        if destructive is not None:
            raise Reject("a destructive write must rest on a live read: use `await ctx.live()`")
        return await EventObject(self._cluster).patch_as_given(verb, patch)

    def _is_event_object(self, given: Live) -> bool:
        return bool(self._cluster.event_json) and given is self._event.object

    async def condition(
        self, live: Live, type: str, status: bool | None, *, reason: str, message: str = ""
    ) -> Object:
        """Sets one of status.conditions. It builds on this attempt's own earlier writes to the object."""
        # A write that holds the mask itself is refused.
        message = self._scrub(str(message)).replace(MASK, "(hidden)")

        def build(base: Object) -> effects.Patch:
            now, is_ours = self._backend.now(), self._bound.defines(Ref.of(base))
            fields = conditions.status_with(base, type, status, reason, message, now=now, is_ours=is_ours)
            return effects.PatchStatus(base, {"status": fields})

        if self._is_event_object(live):
            return await EventObject(self._cluster).patch(build)
        original = await self._cluster.original(live)
        return await self._cluster.patch(build(self._pipeline.reads.latest(original)))

    async def create(self, object: Data, *, destructive: str | None = None) -> Object:
        """Raises AlreadyExists, which is how a repeated event finds its earlier work."""
        if problem := identity_problem(object := plain_object(object)):
            raise Reject(f"cannot create this: {problem}. A fixed name keeps a repeat from making a second")
        if object["metadata"].get("resourceVersion"):
            # The server's answer to this looks like an outage, which would be waited out for ever.
            raise Reject(f"cannot create {Ref.of(object)} with a metadata.resourceVersion: leave it out")
        self._scrub.saw(object)
        return await self._perform(effects.Create(object), destructive)

    async def apply(
        self, object: Data, *, owner: Live = None, adopt: bool = False, destructive: str | None = None
    ) -> Object:
        """Server-side apply, unless nothing would change. Returns the object.

        Raises Refused if another owner controls it, or if it would become a child and is not ours.
        """
        return await children.apply(self._cluster, plain_object(object), owner, adopt, destructive)

    async def prune(self, owner: Live, *, keep: Iterable[Data | None], reason: str) -> None:
        """Deletes the children that this reactor applied for this very owner, except those in `keep`."""
        kept = (each if isinstance(each, dict) else plain_object(each) for each in keep)
        await children.prune(self._cluster, owner, kept, reason)

    async def delete(self, live: Live, *, reason: str, children: effects.Propagation = "background") -> None:
        """Raises Conflict if the object changed since it was read; one that is gone is no error."""
        if children not in (choices := get_args(effects.Propagation)):
            raise Reject(f"children is one of {', '.join(choices)}, not {children!r}")
        await self._cluster.remove(effects.Delete(await self._cluster.original(live), children), reason)

    async def evict(self, pod: Live, *, reason: str) -> None:
        """As `delete`, but it raises Held while a disruption budget forbids it."""
        await self._cluster.remove(effects.Evict(await self._cluster.original(pod)), reason)

    async def scale(self, live: Live, replicas: int, *, destructive: str | None = None) -> None:
        """Through the scale subresource. Raises Conflict if the object changed since it was read."""
        if type(replicas) is not int or replicas < 0:
            raise Reject(f"replicas is a whole number of at least 0, not {replicas!r}")
        original = await self._cluster.original(live)
        if (before := await self._perform(effects.GetReplicas(original))) != replicas:
            await self._perform(effects.Scale(original, replicas, before), destructive)

    async def report(
        self, object: Live, reason: str, message: str, *, warning: bool = False, key: str | None = None
    ) -> None:
        """A Kubernetes Event on the object, unless one with the same reason and key exists."""
        if problem := identity_problem(object := self._pipeline.reads.plain(object)):
            raise Reject(f"cannot report on this: {problem}")
        await self._cluster.report(object, reason, message, warning=warning, key=key)

    async def call(
        self,
        name: str,
        function: Callable[..., Any],
        /,
        *args: Any,
        destructive: str | None = None,
        read_only: bool = False,
        **kwargs: Any,
    ) -> Any:
        """Runs `function(*args, **kwargs)`, in a thread unless it is async, and returns its result.

        In a dry run or a test event it is only recorded and gives None, unless it is `read_only`.
        """
        if not isinstance(name, str) or not name.strip() or not callable(function):
            raise Reject(
                'ctx.call takes a name and a function, not its result: ctx.call("drop it", db.drop, name)'
            )
        if read_only and destructive is not None:
            raise Reject(f"the call {name!r} cannot be both read-only and destructive")
        self._scrub.saw({key: value for key, value in kwargs.items() if isinstance(value, str)})
        shown = clip(self._scrub(name), _LONGEST_CALL_NAME)
        return await self._perform(effects.Call(name, shown, function, args, kwargs, read_only), destructive)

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
        destructive: str | None = None,
    ) -> HttpResponse:
        """Any status is returned; a time-out, a refusal or an oversized reply raises HttpError.

        A DELETE is destructive even if no reason is given.
        """
        method, host, headers = method.upper(), _host_of(url), dict(headers or {})
        data = body.encode() if isinstance(body, str) else body
        shown = None if data is None else data.decode(errors="backslashreplace")
        if json is not None:
            data, shown = msgspec.json.encode(json), copied(json)
            if "content-type" not in map(str.lower, headers):
                headers["Content-Type"] = "application/json"
        self._scrub.saw(headers)
        self._scrub.saw(shown)
        reason = "it is a DELETE request" if method == "DELETE" and destructive is None else destructive
        request = effects.Http(
            method, url, host, headers, data, timeout, max_bytes, shown, reason is not None
        )
        response = await self._perform(request, reason)
        # A reply may hand out a token, which a later error or log line could quote.
        self._scrub.saw(response.body)
        return response

    async def emit(self, type: str, payload: Any, *, id: str) -> None:
        """Sends a CloudEvent to the reactors that take this type, unless this id was sent before."""
        if not type or not id or not isinstance(id, str):
            raise Reject("ctx.emit needs a type, and an id that is the same each time for the same event")
        if hasattr(payload, "model_dump"):
            payload = payload.model_dump(mode="json", by_alias=True)
        if len(data := msgspec.json.encode(payload)) > envelope.LARGEST_EMITTED:
            raise Reject(
                f"the payload of {type} has {len(data)} bytes; the limit is {envelope.LARGEST_EMITTED}"
            )
        if self._scrub.finds_secret([type, id, decode_json(data)]):
            raise Reject(
                f"the id or payload of {type} holds a secret that this attempt has read, and every reactor "
                "can read the bus: send the Secret's name instead"
            )
        await self._perform(effects.Emit(envelope.new(type, id, f"/kubereactor/{self._bound.name}", data)))

    async def wake(
        self, api_version: str, kind: str, name: str, namespace: str | None = None, *, uid: str | None = None
    ) -> None:
        """Has this reactor look at another object that it watches, under that object's own lease."""
        ref = Ref(api_version, kind, namespace, name)
        if not self._bound.handles_kind(ref):
            raise Reject(f'cannot wake {ref}: add a handler with @reactor.on("{api_version}", "{kind}")')
        cause = f"ctx.wake, in the run for {self._pipeline.subject}"
        await self._perform(effects.SendWake(tuple(self._bound.handlers_of_kind(ref)), ref, uid, cause))

    async def once(
        self, key: str, effect: Callable[[], Awaitable[object]], *, ttl: float | None = None
    ) -> bool:
        """Awaits `effect()` unless it already succeeded under this key; returns whether it ran."""
        # The claim on the bus cannot tell two tasks of one attempt apart.
        async with self._once_locks.setdefault(key, asyncio.Lock()):
            return await state.once(self._pipeline, key, effect, ttl)

    async def throttle(self, name: str, *, limit: int, per: float) -> None:
        """Lets `limit` calls of this name pass in any `per` seconds, across replicas. Others raise Held."""
        await throttle(self._pipeline, name, limit, per)


def _host_of(url: str) -> str:
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return parts.netloc.rpartition("@")[2]
    except ValueError:
        pass
    raise HttpError("the URL is not of the form http(s)://HOST[:PORT]/...")
