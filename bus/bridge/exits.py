"""Tells objects that were deleted from those that only stopped matching a watch's selectors.

The API server says DELETED of both. Only lists are used, since the bridge's role has no `get`.
"""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Collection

from bus.bridge.publisher import Content
from bus.kube.client import Kube
from bus.kube.errors import NotFound
from bus.model import envelope
from bus.model.declarations import Watch
from bus.model.errors import Unavailable
from bus.process.tasks import all_to_end
from bus.telemetry.log import log

BATCH_BYTES = 4 * 2**20
_NAMES_PER_PAGE = 4
"""A page of a whole list is taken to cost as much as this many lists of one name."""
_NAMES_AT_ONCE = 8
_LONGEST_NAME_IN_A_URL = 600
_GATHERING = 0.5


class ExistenceCheck:
    """Asks which objects still exist, with one list for all of them where that is cheaper."""

    def __init__(self, kube: Kube, watch: Watch) -> None:
        self._kube, self._watch = kube, watch
        self._least_pages: dict[str | None, int] = {}
        """Of the whole list, by namespace, as far as it was last read."""

    async def judge(self, exits: Collection[Content]) -> list[Content]:
        """The same contents in the same order, each as `left` or `deleted`."""
        existing = await self._existing(exits) if self._watch.can_be_left else set()
        return [each.as_type(envelope.LEFT if each.uid in existing else envelope.DELETED) for each in exits]

    async def _existing(self, exits: Collection[Content]) -> set[str]:
        names = list(dict.fromkeys((each.namespace, each.name) for each in exits))
        uids, found = {each.uid for each in exits}, set[str]()
        namespaces = {namespace for namespace, _ in names}
        scope = namespaces.pop() if len(namespaces) == 1 else self._watch.namespace
        must_list = any(len(name) > _LONGEST_NAME_IN_A_URL for _, name in names)
        most_pages = None if must_list else len(names) // _NAMES_PER_PAGE
        if most_pages is None or most_pages >= self._least_pages.get(scope, 1):
            count = await self._search(scope, "", uids, found, most_pages)
            self._least_pages[scope] = count
            if most_pages is None or count <= most_pages:
                return found
        for start in range(0, len(names), _NAMES_AT_ONCE):
            searches = (
                self._search(namespace, name_selector(name), uids, found, None)
                for namespace, name in names[start : start + _NAMES_AT_ONCE]
            )
            await all_to_end(*searches)
        return found

    async def _search(
        self, namespace: str | None, fields: str, uids: set[str], found: set[str], most_pages: int | None
    ) -> int:
        """Adds to `found`, and returns how many pages it read. It gives up at one more than `most_pages`."""
        listed, count = Watch(self._watch.api_version, self._watch.kind, namespace, fields=fields, only=()), 0
        async with contextlib.aclosing(self._kube.pages(listed)) as pages:
            async for _, items in pages:
                found |= uids.intersection(each["metadata"].get("uid") for each in items)
                count += 1
                if most_pages is not None and count > most_pages:
                    break
        return count


def name_selector(name: str) -> str:
    return "metadata.name=" + "".join(f"\\{c}" if c in "\\,=" else c for c in name)


class Exits:
    """Objects that a watch saw go. They wait here for their verdict, so that other changes need not."""

    def __init__(self, census: ExistenceCheck) -> None:
        self._census = census
        self._waiting: dict[tuple[str | None, str], Content] = {}
        self._bytes = 0
        self._added, self._removed = asyncio.Event(), asyncio.Event()

    async def add(self, content: Content) -> None:
        while self._bytes > BATCH_BYTES:
            self._removed.clear()
            await self._removed.wait()
        self._waiting[content.namespace, content.name] = content
        self._bytes += len(content.data)
        self._added.set()

    async def wait_until_empty(self) -> None:
        while self._waiting:
            self._removed.clear()
            await self._removed.wait()

    def take(self, namespace: str | None, name: str) -> Content | None:
        if content := self._waiting.pop((namespace, name), None):
            self._bytes -= len(content.data)
            self._removed.set()
        return content

    async def run(
        self, room: Callable[[], Awaitable[None]], publish: Callable[[Content], Awaitable[None]]
    ) -> None:
        """`publish` must not yield, or a later change of the same object could overtake it."""
        is_failing = False
        while True:
            await self._added.wait()
            self._added.clear()
            batch = list(self._waiting.values())
            try:
                verdicts = await self._census.judge(batch)
            except NotFound:
                # The watch saw them go, and now their kind is gone too: this is the removal of a CRD.
                verdicts = batch
            except Unavailable as error:
                if not is_failing:
                    log.warning("cannot ask whether objects were deleted; trying again", cause=str(error))
                is_failing = True
                self._added.set()
                await asyncio.sleep(max(error.retry_after, 2 * _GATHERING))
                continue
            is_failing = False
            for waiting, verdict in zip(batch, verdicts, strict=True):
                await room()
                if self._waiting.get((waiting.namespace, waiting.name)) is waiting:
                    self.take(waiting.namespace, waiting.name)
                    await publish(verdict)
            was_small = sum(len(each.data) for each in batch) < BATCH_BYTES / 2
            del batch, verdicts
            if was_small:
                await asyncio.sleep(_GATHERING)
