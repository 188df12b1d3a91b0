"""What the bus knows of the cluster in one run. It is behind for as long as a fault holds changes back."""

import functools
from collections.abc import Iterator

import msgspec

from bus.api.bound import BoundReactor
from bus.backends.fake import trial
from bus.model.declarations import Route, Watch
from bus.model.effects import ListCached
from bus.model.envelope import Envelope, public_json
from bus.model.objects import Object, Ref, decode_json
from bus.verify.cluster import Cluster


class Bridge:
    def __init__(self, bound: BoundReactor, cluster: Cluster) -> None:
        self._bound, self._cluster = bound, cluster
        self.objects: dict[Ref, Object] = {}
        self.lagging: set[str] = set()
        """The kinds whose changes are held back. Each kind has a watch of its own."""

    def has_news(self) -> bool:
        return any(self._bound.routes_of_kind(Ref.of(after)) for _, after, _ in self._cluster.changes)

    def publish(self) -> Iterator[tuple[Route, Envelope]]:
        changes, self._cluster.changes = self._cluster.changes, []
        for change in changes:
            _, after, exists = change
            if after["kind"] in self.lagging:
                self._cluster.changes.append(change)
                continue
            if exists:
                self.objects[Ref.of(after)] = after
            else:
                self.objects.pop(Ref.of(after), None)
            yield from _events(self._bound, msgspec.json.encode(change))

    def relist(self) -> Iterator[tuple[Route, Envelope]]:
        """After an absence: it learns the present, and infers the deletions from what it had published."""
        refs = dict.fromkeys(Ref.of(after) for _, after, _ in self._cluster.changes)
        self._cluster.changes = []
        for ref in refs:
            known, live = self.objects.pop(ref, None), self._cluster.find(ref)
            if known and (not live or live["metadata"]["uid"] != known["metadata"]["uid"]):
                yield from trial.of_change(self._bound, known, known, exists=False, inferred=True)
                known = None
            if live:
                self.objects[ref] = live
                yield from trial.of_change(self._bound, known, live, exists=True)

    def everything(self) -> Iterator[tuple[Route, Envelope]]:
        for obj in self.objects.values():
            yield from trial.of_change(self._bound, None, obj, exists=True)

    def read(self, effect: ListCached) -> list[Object]:
        selected = filter(effect.watch.selects, self.objects.values())
        shown = (decode_json(_shown(effect.watch, msgspec.json.encode(obj))) for obj in selected)
        return list(filter(effect.lookup.matches, shown))


# Masking is a tenth of a run's time, and most runs share most of their objects.
@functools.lru_cache(maxsize=512)
def _shown(watch: Watch, encoded: bytes) -> bytes:
    return public_json(watch, decode_json(encoded))


@functools.lru_cache(maxsize=512)
def _events(bound: BoundReactor, change: bytes) -> list[tuple[Route, Envelope]]:
    return list(trial.of_change(bound, *decode_json(change)))
