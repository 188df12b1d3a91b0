"""The cluster of one run. Its uids are the same in every run, and it collects garbage as a real one does."""

import collections
import inspect
import itertools
import uuid
import weakref
from typing import Any

import msgspec

from bus.api.bound import BoundReactor
from bus.backends.fake.validating import ValidatingBackend
from bus.model.objects import Object, Ref, is_deleting, merged
from bus.model.references import owners_of

_PROBLEMS = weakref.WeakKeyDictionary[BoundReactor, dict[tuple[Ref, bytes], str | None]]()


class Cluster(ValidatingBackend):
    def __init__(self, *args: Any, first_version: int, **kwargs: Any) -> None:
        self._lives = collections.Counter[Ref]()
        self.gone: set[str] = set()
        """The uids of what was deleted."""
        super().__init__(*args, **kwargs)
        self._revisions = itertools.count(first_version)

    def completed(self, obj: Object) -> Object:
        ref, uid = self.ref_of(obj), obj["metadata"].get("uid")
        if ref not in self.objects and (not uid or uid in self.gone):
            self._lives[ref] += 1
            uid = str(uuid.uuid5(uuid.NAMESPACE_URL, f"{ref!r} {self._lives[ref]}"))
            obj = merged(obj, {"metadata": {"uid": uid}})
        return super().completed(obj)

    def _problem_of(self, obj: Object, before: Object | None) -> str | None:
        """Most runs write the same objects."""
        if not self._bound.defines(ref := Ref.of(obj)):
            return None
        problems = _PROBLEMS.setdefault(self._bound, {})
        contents = [each and each | {"metadata": None} for each in (obj, before)]
        if (key := (ref, msgspec.json.encode(contents))) not in problems:
            problems[key] = super()._problem_of(obj, before)
        return problems[key]

    def write(self, obj: Object) -> Object:
        """As someone other than the reactor. It has a new version even if nothing else differs."""
        return self._store(self.objects.get(self.ref_of(obj)), obj)

    def delete(self, ref: Ref, *, force: bool = False) -> None:
        """`force` passes over its finalizers."""
        if force:
            self._remove(self.objects[ref])
        elif not is_deleting(self.objects[ref]):
            self._delete(self.objects[ref])

    def collect_garbage(self, gone: Object) -> None:
        self.gone.add(gone["metadata"]["uid"])
        if Ref.of(gone)[:2] == ("v1", "Namespace"):
            for ref in [each for each in self.objects if each.namespace == gone["metadata"]["name"]]:
                if ref in self.objects:
                    self.delete(ref)
        self.collect_orphans()

    def collect_orphans(self) -> None:
        """Also those that were made after their owner had gone."""
        for ref in list(self.objects) if self.gone else ():
            owners = owners_of(self.objects[ref]) if ref in self.objects else []
            if owners and all(each.get("uid") in self.gone for each in owners):
                self.delete(ref)

    def stub(self, name: str, answer: Any) -> None:
        """A function gets no thread, so that calls come in the same order in every run."""

        async def at_once(*args: Any, **kwargs: Any) -> Any:
            result = answer(*args, **kwargs)
            return await result if inspect.isawaitable(result) else result

        super().stub(name, at_once if callable(answer) else answer)

    def wipe_store(self) -> None:
        self.state.clear()
        self._emitted_ids.clear()
