"""The objects that one attempt has read from the cluster. Only these may be changed (P7)."""

from typing import Any

import msgspec

from bus.model import envelope
from bus.model.declarations import Watch
from bus.model.errors import Held, Reject
from bus.model.masking import Scrubber
from bus.model.objects import (
    IGNORE_ANNOTATION,
    Cached,
    Object,
    Ref,
    decode_json,
    identity_problem,
    is_ignored,
)


class LiveReads:
    def __init__(self, scrub: Scrubber) -> None:
        self._scrub = scrub
        self._read: dict[tuple[Any, Any], bytes] = {}
        """By uid and version. They are kept encoded, since the handler may change its copy."""
        self._public: dict[tuple[Any, Any], bytes] = {}
        self._refs: set[Ref] = set()
        self._rewritten: dict[tuple[Any, Any], str] = {}
        """The resourceVersion that our write made of each uid and version."""
        self._from_the_bus: dict[tuple[Any, Any], Ref] = {}
        self._models: dict[int, tuple[object, Object]] = {}
        """By id, each model that was made of a live object. It is kept so that its id is not used again."""

    def add(self, obj: Object) -> None:
        self._read[_version_of(obj)] = encoded = msgspec.json.encode(obj)
        self._scrub.saw(encoded)
        self._refs.add(Ref.of(obj))

    def add_written(self, before: Object | None, after: Object) -> None:
        """`after` is what the API server answered to our write."""
        self.add(after)
        if before:
            self._rewritten[_version_of(before)] = after["metadata"].get("resourceVersion", "")

    def add_model(self, model: object, live: Object) -> None:
        self._models[id(model)] = (model, live)

    def add_from_the_bus(self, cached: Object) -> None:
        """For what a write returned without an API call. A further write to it reads it live first."""
        self._from_the_bus[_version_of(cached)] = Ref.of(cached)

    def has(self, ref: Ref) -> bool:
        return ref in self._refs

    def has_version_of(self, obj: Object) -> bool:
        """Whether that very version was read or written over."""
        return _version_of(obj) in self._read or _version_of(obj) in self._rewritten

    def still_to_read(self, obj: Any) -> Ref | None:
        """Where to read an object of `add_from_the_bus`, unless that version was read live since."""
        if identity_problem(obj) or _version_of(obj) in self._read:
            return None
        return self._from_the_bus.get(_version_of(obj))

    def plain(self, given: Any) -> Any:
        """The object that a model from `ctx.live` was made of. Anything else is returned as it is."""
        return self._models.get(id(given), (None, given))[1]

    def original(self, given: Any) -> Object:
        """What was read, whatever the handler has done to its copy. Raises unless it may be written."""
        if isinstance(obj := self.plain(given), Cached):
            raise Reject(f"{Ref.of(obj)} came from the bus and may be stale: read it live to change it")
        if identity_problem(obj) or _version_of(obj) not in self._read:
            raise Reject("only what was read live in this attempt can be changed: use `await ctx.live()`")
        original: Object = decode_json(self._read[_version_of(obj)])
        if is_ignored(original):
            raise Held(f"{Ref.of(original)} is annotated {IGNORE_ANNOTATION}")
        return original

    def latest(self, live: Object) -> Object:
        """What this attempt's own writes have made of an object that it read."""
        uid, version = _version_of(live)
        newest: Object = decode_json(self._read[uid, (version, *self.versions_made_from(uid, version))[-1]])
        return newest

    def versions_made_from(self, uid: str, version: str) -> tuple[str, ...]:
        """Those that follow this one by our writes alone, with nobody else's edit in between."""
        found: list[str] = []
        while (version := self._rewritten.get((uid, version), "")) and version not in found:
            found.append(version)
        return tuple(found)

    def versions_seen(self, uid: str, *, other_than: str) -> list[str]:
        return [version for its_uid, version in self._read if its_uid == uid and version != other_than]

    def public_json(self, watch: Watch, uid: str, version: str) -> bytes:
        """A version that was read or written, as the attempt's own watch shows it."""
        if (key := (uid, version)) not in self._public:
            self._public[key] = envelope.public_json(watch, decode_json(self._read[key]))
        return self._public[key]

    def contain(self, text: str) -> bool:
        """Whether the text is in an object that was read. The answers to our own writes do not count."""
        ours = {(uid, version) for (uid, _), version in self._rewritten.items()}
        return any(text.encode() in read for key, read in self._read.items() if key not in ours)


def _version_of(obj: Object) -> tuple[Any, Any]:
    return obj["metadata"].get("uid"), obj["metadata"].get("resourceVersion")
