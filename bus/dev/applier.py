"""Puts a reactor's CRDs and the user's manifests into the cluster, and again when they change."""

import asyncio
import contextlib
from collections.abc import Callable, Sequence

from bus.files import Document, Problem, read_paths
from bus.kube.client import Kube
from bus.kube.errors import NotFound
from bus.model.declarations import Watch
from bus.model.errors import ApiError, Refused, Reject
from bus.model.objects import Object, Ref, identity_problem
from bus.model.text import one_line
from bus.process.tasks import end_all

_CRD = "CustomResourceDefinition"
_SET_BY_THE_SERVER = ("uid", "resourceVersion", "managedFields", "creationTimestamp", "generation")
_UNTIL_SERVED = 10.0
_UNTIL_OLD_WATCHES_END = 5.0


class Applier:
    """A refusal is shown, and tried again with the next change. Nothing is ever deleted."""

    def __init__(self, kube: Kube, note: Callable[[str], None], *, with_status: bool) -> None:
        """`with_status` also writes each manifest's status, for a cluster in which no controller does."""
        self._kube, self._note, self._with_status = kube, note, with_status
        self._applied: dict[Ref, Object] = {}

    async def install(self, definitions: list[Object]) -> None:
        for definition in definitions:
            await self._apply(definition, "")

    async def apply_files(self, paths: Sequence[str]) -> None:
        documents: dict[Ref, Document] = {}
        if not (found := list(read_paths(paths))) and paths:
            self._note(one_line(f"{', '.join(paths)}: there is no object to apply"))
        for each in found:
            if isinstance(each, Problem):
                self._note(one_line(str(each)))
            elif problem := identity_problem(each.value):
                self._note(one_line(f"{each.source}:{each.line}: cannot be applied: {problem}"))
            else:
                documents[Ref.of(each.value)] = each
        for ref in sorted(documents, key=lambda ref: ref.kind not in (_CRD, "Namespace")):
            await self._apply(documents[ref].value, f"{documents[ref].source}:{documents[ref].line}: ")

    async def _apply(self, obj: Object, place: str) -> None:
        if self._applied.get(ref := Ref.of(obj)) == obj:
            return
        self._applied.pop(ref, None)
        try:
            await (self._send_definition if ref.kind == _CRD else self._send)(obj)
        except (ApiError, Reject) as error:
            self._note(one_line(f"{place}cannot apply {ref}: {error}"))
        else:
            self._applied[ref] = obj
            self._note(one_line(f"applied {ref}"))

    async def _send(self, obj: Object) -> Object:
        ref = Ref.of(obj)
        resource = await self._kube.resource(ref.api_version, ref.kind)
        metadata = {key: value for key, value in obj["metadata"].items() if key not in _SET_BY_THE_SERVER}
        if resource.namespaced:
            metadata["namespace"] = ref.namespace or "default"
        body = obj | {"metadata": metadata}
        stored = await self._kube.apply_regardless(body)
        if self._with_status and resource.has_status and obj.get("status") and ref.kind != _CRD:
            await self._kube.apply_regardless(body, status=True)
        return stored

    async def _send_definition(self, definition: Object) -> None:
        """Open watches keep the old schema until the server ends them, and would drop new fields."""
        if not (old := await self._kube.get(Ref.of(definition))):
            await self._wait_until_served((await self._send(definition))["spec"])
            return
        is_open = asyncio.Event()
        watching = asyncio.create_task(self._watch(old["spec"], is_open))
        try:
            await is_open.wait()
            new = await self._send(definition)
            if new["metadata"]["generation"] != old["metadata"]["generation"]:
                await asyncio.wait([watching], timeout=_UNTIL_OLD_WATCHES_END)
        finally:
            await end_all([watching])
        await self._wait_until_served(new["spec"])

    async def _watch(self, spec: Object, is_open: asyncio.Event) -> None:
        """Returns when the server ends the watch, or refuses it."""
        api_version = f"{spec['group']}/{spec['versions'][0]['name']}"
        watch = Watch(api_version, spec["names"]["kind"], fields="metadata.name=none", only=())
        try:
            with contextlib.suppress(ApiError):
                async with contextlib.aclosing(self._kube.pages(watch)) as pages:
                    version, _ = await anext(pages)
                async for _ in self._kube.changes(watch, version, 60, is_open.set):
                    pass
        finally:
            is_open.set()

    async def _wait_until_served(self, spec: Object) -> None:
        versions = (each["name"] for each in spec["versions"] if each.get("served"))
        try:
            async with asyncio.timeout(_UNTIL_SERVED):
                for version in versions:
                    while not await self._is_served(f"{spec['group']}/{version}", spec["names"]["kind"]):  # noqa: ASYNC110
                        await asyncio.sleep(0.05)
        except TimeoutError as error:
            raise Refused("it is stored but not served; another CRD may have one of its names") from error

    async def _is_served(self, api_version: str, kind: str) -> bool:
        with contextlib.suppress(NotFound):
            return bool(await self._kube.resource(api_version, kind, fresh=True))
        return False
