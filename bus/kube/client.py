"""Reads, writes and watches of any kind, found through discovery."""

import asyncio
import contextlib
import copy
import dataclasses
import math
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from typing import Any, Protocol, Self
from urllib.parse import quote

from bus.kube import exec as executing
from bus.kube.errors import NoCount, NotFound, error_for
from bus.kube.identity import identity_of
from bus.kube.measuring import APPLY
from bus.kube.schemas import Schema
from bus.kube.sharing import Shared
from bus.kube.transport import JSON, Transport
from bus.model.cluster import ClusterIdentity
from bus.model.commands import ExecResult
from bus.model.declarations import Watch
from bus.model.effects import Exec
from bus.model.errors import (
    ApiError,
    Conflict,
    Forbidden,
    Refused,
    RefusedForNow,
    Reject,
    Unavailable,
    went_away,
)
from bus.model.kinds import is_name, require_names
from bus.model.objects import Object, Ref, at_path
from bus.model.settings import CoreSettings
from bus.process.queueing import waiting_for_turn
from bus.telemetry import tracing

Warnings = list[str] | None

PAGE_SIZE = 500
_STILL_OURS = 1.0
_USUAL_PAGE_BYTES = 2 * 2**20
_MOST_PAGE_BYTES = 8 * 2**20
_MERGE_PATCH = "application/merge-patch+json"
_GONE = ("NotFound",)
_GONE_OR_UNSERVED = (*_GONE, "NotServed")
_METADATA = "application/json;as=PartialObjectMetadata{};g=meta.k8s.io;v=v1,application/json"


@dataclasses.dataclass(frozen=True)
class Resource:
    api_path: str
    plural: str
    namespaced: bool
    has_status: bool
    has_scale: bool
    is_stored: bool = dataclasses.field(compare=False)
    """By the API server's own storage code, which honours `dryRun`. An aggregated API need not."""

    def path(self, namespace: str | None, name: str | None = None) -> str:
        require_names(namespace, name)
        scope = f"/namespaces/{_segment(namespace)}" if namespace and self.namespaced else ""
        if name is None:
            return f"{self.api_path}{scope}/{self.plural}"
        if self.namespaced and not namespace:
            raise Reject(f"{self.plural} are namespaced: say which namespace {name!r} is in")
        return f"{self.api_path}{scope}/{self.plural}/{_segment(name)}"


def _segment(name: str) -> str:
    return quote(name, safe="")


def _api_path(api_version: str) -> str:
    group, _, version = api_version.rpartition("/")
    if not is_name(version) or (group and not is_name(group)):
        raise Reject(f"{api_version!r} is not an apiVersion")
    return f"/apis/{_segment(group)}/{_segment(version)}" if group else f"/api/{_segment(version)}"


class ClusterGuard(Protocol):
    """Each method raises Unavailable unless the process may use the cluster."""

    async def require(self) -> None: ...

    async def require_after_reply(self) -> None: ...


class _PageTooLarge(Exception):
    pass


class Kube:
    """Stays with the cluster that was chosen when it was built. Raises UserError if there is none.

    Writes append the server's warnings to `warnings`, also when they raise.
    """

    def __init__(self, settings: CoreSettings, manager: str) -> None:
        self.transport = Transport(settings, manager)
        self._manager = manager
        self._served: dict[str, dict[str, Resource]] = {}
        """By apiVersion, then by kind."""
        self._discoveries: Shared[dict[str, Resource]] = Shared()
        self._guard: ClusterGuard | None = None
        self.is_dry_run = False

    def guarded_by(self, guard: ClusterGuard) -> Self:
        """A client on the same connections that uses no other cluster than the one that `guard` allows."""
        guarded = copy.copy(self)
        guarded._guard = guard
        return guarded

    async def dry_run_for(self, ref: Ref) -> Self:
        """A client on the same connections whose writes change nothing. Raises Forbidden if it is unsure."""
        if not (await self.resource(ref.api_version, ref.kind)).is_stored:
            raise Forbidden(f"{ref.kind} is served by an API that may ignore dryRun")
        dry = copy.copy(self)
        dry.is_dry_run = True
        return dry

    async def _call(
        self, method: str, path: str, query: dict[str, str] | None = None, body: object = None, **options: Any
    ) -> Any:
        if self.is_dry_run and method != "GET":
            query = (query or {}) | {"dryRun": "All"}
            if method == "DELETE" and isinstance(body, dict):
                # The server ignores the query of a deletion that has a body.
                body = body | {"dryRun": ["All"]}
        try:
            reply = await self.transport.call(method, path, query, body, **options)
        except ApiError:
            await self._check_last_reply()
            raise
        await self._check_last_reply()
        return reply

    async def _check_last_reply(self) -> None:
        """A handler must not see what another cluster answered, not even that an object is absent."""
        if self._guard:
            await self._guard.require_after_reply()

    async def _check_before_creating(self) -> None:
        """Other writes name a version that was just read. A creation would succeed in any cluster."""
        if self._guard and asyncio.get_running_loop().time() - self.transport.answered_at > _STILL_OURS:
            await self.transport.headers_of("/livez")
            await self._check_last_reply()

    async def identity(self) -> ClusterIdentity:
        """Raises Unavailable during an outage. It has no marks if the server gives none away."""
        return await identity_of(self.transport)

    async def resource(self, api_version: str, kind: str, *, fresh: bool = False) -> Resource:
        """Raises NotFound with the reason NotServed. That answer is never remembered."""
        # Every read and write starts here.
        if self._guard:
            await self._guard.require()
        if not fresh and (known := self._served.get(api_version, {}).get(kind)):
            return known
        if kind not in (served := await self.served(api_version)):
            message = f"the cluster does not serve {kind} in {api_version}"
            raise NotFound(message, status=404, reason="NotServed")
        return served[kind]

    async def served(self, api_version: str) -> dict[str, Resource]:
        """By kind, as the server has them now."""
        # The shared request may be queued on another attempt's account.
        with waiting_for_turn():
            return await self._discoveries.run(api_version, lambda: self._discover(api_version))

    async def _discover(self, api_version: str) -> dict[str, Resource]:
        api_path = _api_path(api_version)
        try:
            listed = (await self._call("GET", api_path, expected=_GONE_OR_UNSERVED)).get("resources") or ()
        except NotFound:
            listed = ()
        entries = {entry["name"]: entry for entry in listed}
        served: dict[str, Resource] = {}
        for plural, entry in entries.items():
            if "/" not in plural:
                has_status, has_scale = (f"{plural}/{name}" in entries for name in ("status", "scale"))
                is_stored = "storageVersionHash" in entry
                found = Resource(api_path, plural, entry["namespaced"], has_status, has_scale, is_stored)
                served.setdefault(entry["kind"], found)
        self._served[api_version] = served
        return served

    async def groups(self) -> dict[str, list[str]]:
        """The apiVersions of each group that is served, the preferred one first."""
        listed = (await self._call("GET", "/apis")).get("groups") or ()
        return {"": ["v1"]} | {
            group["name"]: [each["groupVersion"] for each in group["versions"]] for group in listed
        }

    async def schema(self, api_version: str, kind: str) -> Schema | None:
        """None if the server does not describe the kind. It fetches the whole group's document each time."""
        document = await self._call("GET", f"/openapi/v3{_api_path(api_version)}", raw=True)
        return Schema.of_kind(document, api_version, kind)

    async def get(self, ref: Ref) -> Object | None:
        """None only if the server says that this object is absent: a kind that is not served is an error."""
        resource = await self.resource(ref.api_version, ref.kind)
        try:
            return dict(await self._call("GET", resource.path(ref.namespace, ref.name), expected=_GONE))
        except NotFound as error:
            if error.reason == "NotServed":
                raise
            return None

    async def pages(self, watch: Watch, size: int = PAGE_SIZE) -> AsyncGenerator[tuple[str, list[Object]]]:
        """The list's version with each page. The list is complete only if this ends without an error.

        Pages of large objects hold fewer than `size`, so that each stays within a few megabytes.
        """
        path = (await self.resource(watch.api_version, watch.kind)).path(watch.namespace)
        accept = _METADATA.format("List") if watch.metadata_only else JSON
        query, limit, page_bytes = _selection(watch), size, 0

        def weigh(received: int) -> None:
            nonlocal page_bytes
            page_bytes = received
            if received > _MOST_PAGE_BYTES and limit > 1:
                raise _PageTooLarge

        while True:
            query["limit"] = str(limit)
            try:
                page = await self._call("GET", path, query, accept=accept, on_progress=weigh)
            except _PageTooLarge:
                limit = max(limit // 16, 1)
                continue
            items = page.get("items") or []
            if items and page_bytes:
                limit = max(min(len(items) * _USUAL_PAGE_BYTES // page_bytes, size), 1)
            if watch.annotations:
                items = list(filter(watch.selects_annotations, items))
            yield page["metadata"].get("resourceVersion", ""), items
            if not (token := page["metadata"].get("continue")):
                return
            query["continue"] = token

    async def list(self, watch: Watch, limit: int | None) -> list[Object]:
        found: list[Object] = []
        async with contextlib.aclosing(self.pages(watch, min(limit or PAGE_SIZE, PAGE_SIZE))) as pages:
            async for _, items in pages:
                found += ({**item, "apiVersion": watch.api_version, "kind": watch.kind} for item in items)
                if limit and len(found) >= limit:
                    break
        return found[:limit]

    async def changes(
        self, watch: Watch, version: str, timeout: float, on_open: Callable[[], None] = lambda: None
    ) -> AsyncGenerator[tuple[str, Object]]:
        """One watch request. The server ends it after `timeout`, so a longer silence is a dead connection."""
        path = (await self.resource(watch.api_version, watch.kind)).path(watch.namespace)
        seconds = math.ceil(timeout)
        query = _selection(watch) | {
            "watch": "true",
            "resourceVersion": version,
            "allowWatchBookmarks": "true",
            "timeoutSeconds": str(seconds),
        }
        accept = _METADATA.format("") if watch.metadata_only else JSON
        async with contextlib.aclosing(
            self.transport.lines(path, query, accept=accept, silence=seconds * 1.1 + 2, on_open=on_open)
        ) as lines:
            async for line in lines:
                if line["type"] == "ERROR":
                    raise error_for(line["object"].get("code", 500), line["object"])
                yield line["type"], line["object"]

    async def create(self, obj: Object, *, warnings: Warnings = None) -> Object:
        ref = Ref.of(obj)
        path = (await self.resource(ref.api_version, ref.kind)).path(ref.namespace)
        query = {"fieldManager": self._manager}
        await self._check_before_creating()
        return dict(await self._call("POST", path, query, obj, warnings=warnings))

    async def try_create(self, obj: Object) -> None:
        """Raises what `create` would, and changes nothing."""
        ref = Ref.of(obj)
        path = (await self.resource(ref.api_version, ref.kind)).path(ref.namespace)
        await self._call("POST", path, {"dryRun": "All"}, obj, expected=("AlreadyExists", "Invalid"))

    async def try_patch(self, live: Object, patch: Object) -> None:
        """Raises what `patch` would, and changes nothing."""
        await self._patch(await self._path(Ref.of(live)), live, patch, None, dryRun="All")

    async def patch(self, live: Object, patch: Object, *, status: bool, warnings: Warnings = None) -> Object:
        ref = Ref.of(live)
        resource = await self.resource(ref.api_version, ref.kind)
        if status and not resource.has_status:
            # Had the CRD gained the subresource meanwhile, the server would silently drop this write.
            resource = await self.resource(ref.api_version, ref.kind, fresh=True)
        path = resource.path(ref.namespace, ref.name) + ("/status" if status and resource.has_status else "")
        return await self._patch(path, live, patch, warnings)

    async def _patch(
        self, path: str, live: Object, patch: Object, warnings: Warnings, **options: str
    ) -> Object:
        guarded = patch | {"metadata": (patch.get("metadata") or {}) | _preconditions(live)}
        query = {"fieldManager": self._manager, **options}
        try:
            return dict(
                await self._call("PATCH", path, query, guarded, content_type=_MERGE_PATCH, warnings=warnings)
            )
        except NotFound as error:
            self._served.pop((ref := Ref.of(live)).api_version, None)
            raise went_away(ref, error.reason) from error

    async def apply(self, wanted: Object, live: Object | None, *, warnings: Warnings = None) -> Object:
        """Raises Conflict unless the object is still `live`, or still absent if that is None."""
        # The server ignores the version when it creates, and no stored object has the first one.
        expected = _preconditions(live) if live else {"resourceVersion": "1"}
        body = wanted | {"metadata": wanted["metadata"] | expected}
        if not live:
            await self._check_before_creating()
        # A first try assumes that it is absent, and reads it only if that was wrong.
        return await self._apply(body, "", warnings, expected=() if live else ("Conflict",))

    async def apply_regardless(self, body: Object, *, status: bool = False) -> Object:
        """As `kubectl apply --server-side --force-conflicts` does. `status` chooses that subresource."""
        return await self._apply(body, "/status" if status else "", warnings=None, expected=())

    async def _apply(
        self, body: Object, subresource: str, warnings: Warnings, expected: tuple[str, ...]
    ) -> Object:
        query = {"fieldManager": self._manager, "force": "true"}
        path = await self._path(Ref.of(body), subresource)
        return dict(
            await self._call(
                "PATCH", path, query, body, content_type=APPLY, warnings=warnings, expected=expected
            )
        )

    async def _path(self, ref: Ref, subresource: str = "") -> str:
        return (await self.resource(ref.api_version, ref.kind)).path(ref.namespace, ref.name) + subresource

    async def replicas(self, ref: Ref) -> int | None:
        """None without a count. Raises Conflict if it is gone, and Refused if its kind cannot be scaled."""
        resource = await self.resource(ref.api_version, ref.kind)
        if (
            not resource.has_scale
            and not (await self.resource(ref.api_version, ref.kind, fresh=True)).has_scale
        ):
            raise Refused(f"{ref.kind} has no scale subresource", status=404, reason="NotFound")
        try:
            scale = await self._call("GET", await self._path(ref, "/scale"))
        except NotFound as error:
            raise went_away(ref) from error
        except NoCount:
            return None
        return int(at_path(scale, "spec.replicas") or 0)

    async def scale(self, live: Object, replicas: int, *, warnings: Warnings = None) -> Object | None:
        """The object as this write left it. None if it has changed again, or cannot be read."""
        path = await self._path(ref := Ref.of(live), "/scale")
        scale = await self._patch(path, live, {"spec": {"replicas": replicas}}, warnings)
        if self.is_dry_run:
            return None
        with contextlib.suppress(ApiError):
            now = await self.get(ref)
            if now and now["metadata"]["resourceVersion"] == scale["metadata"]["resourceVersion"]:
                return now
        return None

    async def evict(self, live: Object, *, warnings: Warnings = None) -> bool:
        """Returns False if it was gone already. Raises OverBudget.

        The server lowers the budget before it checks a precondition, and a stale version would leave it
        spent for two minutes. So the version is checked here, and only the uid is sent.
        """
        if not (now := await self.get(ref := Ref.of(live))):
            return False
        if _preconditions(now) != _preconditions(live):
            raise Conflict(f"{ref} changed after it was read", status=409, reason="Conflict")
        eviction = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": ref.name, "namespace": ref.namespace},
            "deleteOptions": {"preconditions": {"uid": live["metadata"]["uid"]}},
        }
        with contextlib.suppress(NotFound):
            await self._call(
                "POST", await self._path(ref, "/eviction"), None, eviction, warnings=warnings, expected=_GONE
            )
            return True
        return False

    async def logs(self, ref: Ref, query: dict[str, str], last_bytes: int) -> bytes:
        """Empty if the pod is gone. The server's own limit on bytes would keep the start, not the end."""
        try:
            path = await self._path(ref, "/log")
            async with self._asking_node(f"the node of {ref} gives no logs"):
                return bytes(
                    await self._call("GET", path, query, raw=True, last_bytes=last_bytes, expected=_GONE)
                )
        except NotFound:
            return b""

    async def exec(self, command: Exec) -> ExecResult:
        """The request can name no uid, so that is checked just before it."""
        now = await self.get(ref := command.subject)
        if not now or now["metadata"]["uid"] != command.identity:
            raise went_away(ref)
        if not at_path(now, "spec.nodeName"):
            raise RefusedForNow(f"{ref} has no node yet", status=400, reason="NotScheduled")
        path = await self._path(ref, "/exec")
        with tracing.span("exec pods", "client", {"url.full": self.transport.server + path}):
            async with self._asking_node(f"the node of {ref} runs no command"):
                return await executing.run(self.transport, path, command)

    @contextlib.asynccontextmanager
    async def _asking_node(self, problem: str) -> AsyncIterator[None]:
        try:
            yield
        except (Unavailable, Refused) as error:
            # The API server passes on a kubelet's failure, or its silence, as if it were its own.
            may_be_the_node = error.status >= 500 or isinstance(error.__cause__, TimeoutError)
            if may_be_the_node and await self._is_ready():
                cause = f"{problem}: {error}"
                raise RefusedForNow(cause, status=error.status, reason="NodeUnreachable") from error
            raise

    async def _is_ready(self) -> bool:
        with contextlib.suppress(ApiError):
            await self.transport.headers_of("/readyz")
            return True
        return False

    async def delete(self, live: Object, children: str = "background", *, warnings: Warnings = None) -> bool:
        """Returns False if it was gone already."""
        path = await self._path(Ref.of(live))
        options = {"apiVersion": "v1", "kind": "DeleteOptions", "propagationPolicy": children.title()}
        with contextlib.suppress(NotFound):
            await self._call(
                "DELETE",
                path,
                None,
                options | {"preconditions": _preconditions(live)},
                warnings=warnings,
                expected=_GONE,
            )
            return True
        return False


def _preconditions(live: Object) -> Object:
    metadata = live["metadata"]
    return {field: metadata[field] for field in ("uid", "resourceVersion") if field in metadata}


def _selection(watch: Watch) -> dict[str, str]:
    return {
        key: value
        for key, value in (("labelSelector", watch.labels), ("fieldSelector", watch.fields))
        if value
    }
