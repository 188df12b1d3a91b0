"""Whether applying an object again would change anything, decided without asking the server.

Comparing values cannot tell, since the server adds defaults and rewrites quantities. But it also records
who set each field, and any edit by someone else takes that field off our list. So an object is intact if
it was last applied with the same content, and every field of that content is still on our list.
"""

import base64
import functools
from collections.abc import Callable, Iterable
from typing import Any

import msgspec

from bus.model.keys import digest
from bus.model.masking import MASK, fits_masked
from bus.model.masking_by_name import masked_by_name
from bus.model.objects import Object, at_path, merged

APPLIER_LABEL = "kubereactor/applied-by"
"""On a child, with the name of the reactor. The watch of `reactor.owns` selects by it."""
STAMP_PREFIX = "kubereactor/applied."
"""The annotation ends in the reactor's name, or two that apply to one object would fight over it."""
OWNER_ANNOTATION = "kubereactor/owner"
"""`Kind/name`, so that the owner is still woken if someone removes the owner reference."""


def manager_of(reactor: str) -> str:
    return f"kubereactor-{reactor}"


def entries_of(obj: Object, manager: str) -> list[Object]:
    """What metadata.managedFields says of this manager's applies."""
    entries = obj["metadata"].get("managedFields")
    return [
        entry
        for entry in (entries if isinstance(entries, list) else ())
        if (at_path(entry, "manager"), at_path(entry, "operation")) == (manager, "Apply")
        and not entry.get("subresource")
    ]


def with_plain_data(obj: Object) -> Object:
    """A Secret with its `stringData` moved into `data`, as the server stores it."""
    texts = obj.get("stringData")
    if (obj["apiVersion"], obj["kind"]) != ("v1", "Secret") or not isinstance(texts, dict):
        return obj
    # What is not text stays where it is, for the server to refuse.
    if not all(isinstance(text, str) for text in texts.values()):
        return obj
    data = {key: base64.b64encode(text.encode()).decode() for key, text in texts.items()}
    return dict(merged(obj, {"stringData": None, "data": data}))


def stamped(wanted: Object, reactor: str) -> Object:
    """With a digest of its content. Secrets are masked in it, since annotations are shown to more people.

    It covers ordinary environment variables, so the bus can show them intact without holding their values.
    """
    content = digest(msgspec.json.encode(masked_by_name(wanted), order="sorted"), 20)
    return dict(merged(wanted, {"metadata": {"annotations": {STAMP_PREFIX + reactor: content}}}))


def without_stamps(obj: Object) -> Object:
    """With all else known, a stamp would let someone try out guesses of a password that it covers."""
    stamps = [key for key in obj["metadata"].get("annotations") or () if key.startswith(STAMP_PREFIX)]
    return dict(merged(obj, {"metadata": {"annotations": dict.fromkeys(stamps, MASK)}})) if stamps else obj


def intact_on_the_bus(seen: Object, wanted: Object, reactor: str) -> Object | None:
    """The object, with what the bus masks filled in from `wanted`. None if only a live read can tell."""
    if not is_intact(seen, wanted, reactor):
        return None
    if MASK.encode() not in msgspec.json.encode(seen):
        return seen
    whole: Object = _filled(seen, wanted)
    return None if MASK.encode() in msgspec.json.encode(whole) else whole


def _filled(seen: Any, wanted: Any) -> Any:
    if isinstance(seen, dict) and isinstance(wanted, dict):
        return {key: _filled(item, wanted.get(key)) for key, item in seen.items()}
    if isinstance(seen, list) and isinstance(wanted, list):
        if all(isinstance(item, dict) and "name" in item for item in (*seen, *wanted)):
            twins = _unique((_key(item, ("name",)), item) for item in wanted)
            return [_filled(item, twins.get(_key(item, ("name",)))) for item in seen]
        return list(map(_filled, seen, wanted)) if len(seen) == len(wanted) else seen
    return wanted if isinstance(seen, str) and isinstance(wanted, str) and fits_masked(seen, wanted) else seen


def is_intact(live: Object, wanted: Object, reactor: str) -> bool:
    """`wanted` is `stamped`. In doubt the answer is no, which costs a request that changes nothing."""
    key, entries = STAMP_PREFIX + reactor, entries_of(live, manager_of(reactor))
    if (
        not entries
        or (live["metadata"].get("annotations") or {}).get(key) != wanted["metadata"]["annotations"][key]
    ):
        return False
    untracked = {"apiVersion": None, "kind": None, "metadata": {"name": None, "namespace": None}}
    tracked, public = merged(wanted, untracked), merged(masked_by_name(wanted), untracked)
    return _is_kept(tracked, public, live, entries[0].get("fieldsV1") or {})


def _is_kept(wanted: Any, public: Any, live: Any, ours: Object | None) -> bool:
    """`ours` is the part of our list that is about this value, in the server's notation."""
    if ours is None:
        # The server lists no empty list that it would merge by key.
        return wanted in ([], {}) and not live
    if not ours.keys() - {"."}:
        # The digest does not cover secrets. And a map that has lost all our fields looks like a whole value.
        return _holds(live, wanted) if public != wanted or isinstance(wanted, dict) else True
    if isinstance(wanted, dict) and isinstance(public, dict) and isinstance(live, dict):
        return all(
            _is_kept(item, public[key], live.get(key), ours.get(f"f:{key}")) for key, item in wanted.items()
        )
    if isinstance(wanted, list) and isinstance(public, list) and isinstance(live, list):
        find = _finder(live, ours)
        return all(_is_kept(item, shown, *find(item)) for item, shown in zip(wanted, public, strict=True))
    return False


def _finder(live: list[Any], ours: Object) -> Callable[[Any], tuple[Any, Object | None]]:
    """Gives, for an item of a list that merges by key or by value, its live twin and our part of the list."""
    members = [(msgspec.json.decode(name[2:]), part) for name, part in ours.items() if name != "."]
    names = sorted({name for key, _ in members if isinstance(key, dict) for name in key})

    @functools.cache
    def tables(by: tuple[str, ...]) -> tuple[dict[bytes, Any], dict[bytes, Any]]:
        return _unique((_key(item, by), item) for item in live), _unique(
            (_key(key, by), part) for key, part in members
        )

    def find(item: Any) -> tuple[Any, Object | None]:
        # The server fills in the keys that an item leaves out, such as a port's protocol.
        given = tuple(name for name in names if isinstance(item, dict) and name in item)
        twins, parts = tables(given)
        return twins.get(key := _key(item, given)), parts.get(key)

    return find


def _key(item: Any, by: tuple[str, ...]) -> bytes:
    return msgspec.json.encode([item.get(name) for name in by] if isinstance(item, dict) else item)


def _unique(pairs: Iterable[tuple[bytes, Any]]) -> dict[bytes, Any]:
    """A key that comes twice has None."""
    found: dict[bytes, Any] = {}
    for key, value in pairs:
        found[key] = None if key in found else value
    return found


def _holds(live: Any, wanted: Any) -> bool:
    """Whether `live` is `wanted` but for defaults, and for zero values, which the server leaves out."""
    if isinstance(wanted, dict) and isinstance(live, dict):
        return all(_holds(live.get(key), item) for key, item in wanted.items())
    if isinstance(wanted, list) and isinstance(live, list):
        return len(live) == len(wanted) and all(map(_holds, live, wanted))
    return bool(live == wanted) or (live is None and not wanted)
