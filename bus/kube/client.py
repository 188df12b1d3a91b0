"""Reads, writes and watches of any kind, found through discovery."""

import contextlib
import dataclasses
import math
from collections.abc import AsyncGenerator
from urllib.parse import quote

from bus.kube.errors import NotFound, error_for
from bus.kube.transport import JSON, Transport
from bus.model.declarations import Watch
from bus.model.errors import Conflict, Reject
from bus.model.objects import Object, Ref
from bus.model.settings import CoreSettings

PAGE_SIZE = 500
_METADATA = "application/json;as=PartialObjectMetadata{};g=meta.k8s.io;v=v1,application/json"


@dataclasses.dataclass(frozen=True)
class Resource:
    api_path: str
    plural: str
    namespaced: bool
    has_status: bool

    def path(self, namespace: str | None, name: str | None = None) -> str:
        scope = f"/namespaces/{_segment(namespace)}" if namespace and self.namespaced else ""
        if name is None:
            return f"{self.api_path}{scope}/{self.plural}"
        if self.namespaced and not namespace:
            raise Reject(f"{self.plural} are namespaced: say which namespace {name!r} is in")
        return f"{self.api_path}{scope}/{self.plural}/{_segment(name)}"


def _segment(name: str) -> str:
    # Such a name would address the collection or its parent.
    if name in ("", ".", ".."):
        raise Reject(f"{name!r} is not a name")
    return quote(name, safe="")


class Kube:
    def __init__(self, settings: CoreSettings, manager: str) -> None:
        self.transport = Transport(settings, manager)
        self._manager = manager
        self._resources: dict[tuple[str, str], Resource] = {}

    async def resource(self, api_version: str, kind: str, *, fresh: bool = False) -> Resource:
        if not fresh and (known := self._resources.get((api_version, kind))):
            return known
        api_path = f"/apis/{api_version}" if "/" in api_version else f"/api/{api_version}"
        self._resources.pop((api_version, kind), None)
        with contextlib.suppress(NotFound):
            entries = {
                entry["name"]: entry for entry in (await self.transport.call("GET", api_path))["resources"]
            }
            for plural, entry in entries.items():
                if entry["kind"] == kind and "/" not in plural:
                    found = Resource(api_path, plural, entry["namespaced"], f"{plural}/status" in entries)
                    return self._resources.setdefault((api_version, kind), found)
        raise NotFound(f"the cluster does not serve {kind} in {api_version}", status=404, reason="NotServed")

    async def get(self, ref: Ref) -> Object | None:
        """None only if the server says that this object is absent: a kind that is not served is an error."""
        resource = await self.resource(ref.api_version, ref.kind)
        try:
            return dict(await self.transport.call("GET", resource.path(ref.namespace, ref.name)))
        except NotFound as error:
            if error.reason == "NotServed":
                raise
            return None

    async def pages(self, watch: Watch, size: int = PAGE_SIZE) -> AsyncGenerator[tuple[str, list[Object]]]:
        """The list's version with each page. The list is complete only if this ends without an error."""
        path = (await self.resource(watch.api_version, watch.kind)).path(watch.namespace)
        query = _selection(watch) | {"limit": str(size)}
        accept = _METADATA.format("List") if watch.metadata_only else JSON
        while True:
            page = await self.transport.call("GET", path, query, accept=accept)
            yield page["metadata"].get("resourceVersion", ""), page.get("items") or []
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

    async def changes(self, watch: Watch, version: str, timeout: float) -> AsyncGenerator[tuple[str, Object]]:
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
            self.transport.lines(path, query, accept=accept, silence=seconds * 1.1 + 2)
        ) as lines:
            async for line in lines:
                if line["type"] == "ERROR":
                    raise error_for(line["object"].get("code", 500), line["object"])
                yield line["type"], line["object"]

    async def create(self, obj: Object) -> Object:
        ref = Ref.of(obj)
        path = (await self.resource(ref.api_version, ref.kind)).path(ref.namespace)
        return dict(await self.transport.call("POST", path, {"fieldManager": self._manager}, obj))

    async def patch(self, live: Object, patch: Object, *, status: bool) -> Object:
        ref, metadata = Ref.of(live), live["metadata"]
        resource = await self.resource(ref.api_version, ref.kind)
        if status and not resource.has_status:
            # Had the CRD gained the subresource meanwhile, the server would silently drop this write.
            resource = await self.resource(ref.api_version, ref.kind, fresh=True)
        path = resource.path(ref.namespace, ref.name) + ("/status" if status and resource.has_status else "")
        guarded = patch | {
            "metadata": (patch.get("metadata") or {}) | {"resourceVersion": metadata["resourceVersion"]}
        }
        query = {"fieldManager": self._manager}
        try:
            return dict(
                await self.transport.call(
                    "PATCH", path, query, guarded, content_type="application/merge-patch+json"
                )
            )
        except NotFound as error:
            self._resources.pop((ref.api_version, ref.kind), None)
            raise Conflict(f"{ref} went away after it was read", status=404, reason=error.reason) from None

    async def delete(self, live: Object) -> None:
        ref, metadata = Ref.of(live), live["metadata"]
        path = (await self.resource(ref.api_version, ref.kind)).path(ref.namespace, ref.name)
        preconditions = {"uid": metadata["uid"], "resourceVersion": metadata["resourceVersion"]}
        options = {"apiVersion": "v1", "kind": "DeleteOptions", "propagationPolicy": "Background"}
        with contextlib.suppress(NotFound):
            await self.transport.call("DELETE", path, None, options | {"preconditions": preconditions})


def _selection(watch: Watch) -> dict[str, str]:
    return {
        key: value
        for key, value in (("labelSelector", watch.labels), ("fieldSelector", watch.fields))
        if value
    }
