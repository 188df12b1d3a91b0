"""Finds the objects that were edited just before a list began, which a long list may reach late."""

import asyncio
import contextlib
from collections import OrderedDict

from msgspec.structs import replace

from bus.bridge.exits import name_selector
from bus.kube.client import Kube
from bus.kube.errors import Expired
from bus.model.declarations import Watch
from bus.model.objects import Object

_VERSIONS_BACK = (4096, 512, 64, 8)
"""The API server remembers only so much of the past, and does not say how much."""
_MOST_OBJECTS = 100
_QUIET, _LONGEST_WAIT = 0.3, 3


async def edited_before(kube: Kube, watch: Watch, version: int) -> list[Object]:
    """The metadata of some of the objects that changed last before this version, the latest first."""
    found: OrderedDict[str, Object] = OrderedDict()
    for back in _VERSIONS_BACK:
        with contextlib.suppress(Expired):
            await _replay(kube, replace(watch, only=()), max(version - back, 1), version, found)
            break
    return list(reversed(found.values()))


async def _replay(kube: Kube, watch: Watch, start: int, end: int, found: OrderedDict[str, Object]) -> None:
    """Nothing marks the end of the past, so it also stops when the watch falls quiet."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(_LONGEST_WAIT), asyncio.timeout(None) as quiet:

            def heard() -> None:
                quiet.reschedule(asyncio.get_running_loop().time() + _QUIET)

            async with contextlib.aclosing(kube.changes(watch, str(start), _LONGEST_WAIT, heard)) as changes:
                async for change, obj in changes:
                    heard()
                    if not _is_no_later(obj, end):
                        return
                    found.pop(uid := obj["metadata"].get("uid", ""), None)
                    if change in ("ADDED", "MODIFIED"):
                        found[uid] = obj["metadata"]
                    if len(found) > _MOST_OBJECTS:
                        found.popitem(last=False)


async def as_listed(kube: Kube, watch: Watch, metadata: Object, version: int) -> list[Object]:
    """The object of this name as the list of that version has it. Nothing if it has changed since."""
    fields = ",".join(filter(None, (watch.fields, name_selector(metadata["name"]))))
    one = replace(watch, namespace=metadata.get("namespace"), fields=fields)
    async with contextlib.aclosing(kube.pages(one)) as pages:
        return [obj async for _, items in pages for obj in items if _is_no_later(obj, version)]


def _is_no_later(obj: Object, version: int) -> bool:
    return (own := obj["metadata"].get("resourceVersion", "")).isdecimal() and int(own) <= version
