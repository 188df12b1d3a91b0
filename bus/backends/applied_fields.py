"""Server-side apply without a server or its schemas. A test compares it with a real one.

Unlike the server, this records no owner for ordinary updates. So a field that somebody had set to the very
value that a manager later applies is that manager's alone. On a real server, `ownership` has that effect.
"""

import json
from collections import deque
from collections.abc import Iterator
from typing import Any

from bus.backends.merge_rules import Keys, Way, is_atomic_map, keys_of, start_of
from bus.model.errors import Refused
from bus.model.objects import Object, copied, is_same_value

_Fields = dict[str, Any]
"""A tree in the notation of `fieldsV1`. A node is owned itself if it is empty or holds "."."""
_Parts = list[tuple[str, Way, Any]]
"""What a map or a keyed list holds: each part's name in `fieldsV1`, the way to it, and its value."""

_NEVER_OWNED = ("name", "namespace", "uid", "resourceVersion", "generation", "creationTimestamp", "selfLink")
_ABSENT: Any = object()


def applied(live: Object | None, wanted: Object, manager: str, *, lists_all_owners: bool = False) -> Object:
    """The result of a forced apply. Neither argument is changed.

    `lists_all_owners` is true of an object from a real server, where what nobody owns is a default.
    Raises Refused if an item of a keyed list in `wanted` lacks its key, or has the same as another.
    """
    way = start_of(wanted)
    before, wanted = _with_entries(live or {}, []), _with_entries(wanted, [])
    ownable = {key: value for key, value in wanted.items() if key not in ("apiVersion", "kind", "metadata")}
    if metadata := {key: value for key, value in wanted["metadata"].items() if key not in _NEVER_OWNED}:
        ownable["metadata"] = metadata
    fields = fields_of(ownable, way)

    entries = _entries(live or {})
    is_own = [_is_apply(e) and e.get("manager") == manager and not e.get("subresource") for e in entries]
    earlier = next((entry for entry, own in zip(entries, is_own, strict=True) if own), {})
    others = [entry for entry, own in zip(entries, is_own, strict=True) if not own]
    kept = [fields, *(entry.get("fieldsV1") or {} for entry in others)]
    result = _pruned(_merged(before, wanted, way), earlier.get("fieldsV1") or {}, kept, way, lists_all_owners)

    own = {
        "manager": manager,
        "operation": "Apply",
        "apiVersion": wanted["apiVersion"],
        "fieldsType": "FieldsV1",
        "fieldsV1": fields,
    }
    entries = _less_changes(others, before, result) + ([own] if fields else [])
    # Without times to sort by, the names keep the order the same from one apply to the next.
    entries.sort(key=lambda entry: (not _is_apply(entry), entry.get("manager", "")))
    return dict(copied(_with_entries(result, entries)))


def after_edit(before: Object, after: Object) -> Object:
    """`after` as it is stored by an ordinary update: those who applied a field lose it if it was changed."""
    if not _entries(before):
        return dict(copied(after if _entries(after) else _with_entries(after, [])))
    entries = _less_changes([entry for entry in _entries(before) if _is_apply(entry)], before, after)
    return dict(copied(_with_entries(after, entries)))


def _entries(obj: Object) -> list[Object]:
    return obj.get("metadata", {}).get("managedFields") or []


def _is_apply(entry: Object) -> bool:
    return entry.get("operation") == "Apply"


def _with_entries(obj: Object, entries: list[Object]) -> Object:
    metadata = {key: value for key, value in obj.get("metadata", {}).items() if key != "managedFields"}
    return obj | {"metadata": metadata | ({"managedFields": entries} if entries else {})}


def parts_of(value: Any, way: Way) -> _Parts | None:
    """None for a value that is owned and replaced whole."""
    if isinstance(value, dict) and not is_atomic_map(way):
        return [(f"f:{name}", (*way, name), part) for name, part in value.items()]
    if isinstance(value, list) and (keys := keys_of(way)) is not None:
        return [(_item_name(item, keys), (*way, "[]"), item) for item in value]
    return None


def _item_name(item: Any, keys: Keys) -> str:
    if not keys:
        return f"v:{_json(item)}"
    found = {key: item.get(key, default) for key, default in keys.items()} if isinstance(item, dict) else {}
    return f"k:{_json({key: value for key, value in found.items() if value is not None})}"


def _json(value: Any) -> str:
    return json.dumps(value, sort_keys=True, separators=(",", ":"), ensure_ascii=False)


def _assembled(like: Any, parts: list[tuple[str, Any]]) -> Any:
    if isinstance(like, dict):
        return {name.removeprefix("f:"): part for name, part in parts if part is not _ABSENT}
    return [part for _, part in parts if part is not _ABSENT] or _ABSENT


def fields_of(value: Any, way: Way) -> _Fields:
    fields: _Fields = {}
    for name, further, part in parts_of(value, way) or ():
        if name in fields or name == "k:{}":
            problem = (
                f"has two items with the key {name[2:]}" if name in fields else "has an item with no key"
            )
            where = ".".join(way[1:]).replace(".[]", "[]")
            raise Refused(f"the object cannot be applied: {where} {problem}", status=422, reason="Invalid")
        inner = fields_of(part, further)
        # An empty keyed list is nobody's, and neither is a map for holding one.
        if inner or isinstance(value, list) or part == {} or parts_of(part, further) is None:
            fields[name] = {".": {}} | inner if inner and isinstance(value, list) else inner
    return fields


def _merged(live: Any, wanted: Any, way: Way) -> Any:
    old, new = parts_of(live, way), parts_of(wanted, way)
    if wanted is None:
        return live if old else _ABSENT
    if new is None:
        return wanted
    if old is None or isinstance(live, dict) != isinstance(wanted, dict):
        old = []
    found = {name: part for name, _, part in old}
    merged = {name: _merged(found.get(name), part, further) for name, further, part in new}
    parts = (found | merged).items() if isinstance(wanted, dict) else _interleaved(old, merged)
    return _assembled(wanted, list(parts))


def _interleaved(live: _Parts, wanted: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """Wanted items come in their own order. Each other item stays behind the item that it followed."""
    rest = deque((name, item) for name, _, item in live)
    present = {name for name, _ in rest}
    shared = deque(name for name in wanted if name in present)
    for name, item in wanted.items():
        while rest and not (shared and rest[0][0] == shared[0]):
            if (other := rest.popleft())[0] not in wanted:
                yield other
        yield name, item
        if name in present:
            shared.popleft()
    yield from (other for other in rest if other[0] not in wanted)


def _is_owned(node: _Fields) -> bool:
    return not node or "." in node


def _pruned(value: Any, earlier: _Fields, kept: list[_Fields], way: Way, lists_all_owners: bool) -> Any:
    """`value` less what is in `earlier` and in none of `kept`."""
    parts = []
    for name, further, part in parts_of(value, way) or ():
        if name in earlier:
            holders = [fields[name] for fields in kept if name in fields]
            is_held = any(map(_is_owned, holders))
            if isinstance(value, list) and not is_held:
                continue  # An item goes whole, with whatever others have added to it.
            if parts_of(part, further) is not None:
                part = _pruned(part, earlier[name], holders, further, lists_all_owners)
                if not holders and (lists_all_owners or not part):
                    continue
            elif not holders:
                continue
        parts.append((name, part))
    return _assembled(value, parts)


def _less_changes(entries: list[Object], before: Object, after: Object) -> list[Object]:
    way = start_of(after)
    left = [(entry, _unchanged(entry.get("fieldsV1") or {}, before, after, way)) for entry in entries]
    return [entry | {"fieldsV1": fields} for entry, fields in left if fields]


def _unchanged(node: _Fields, before: Any, after: Any, way: Way) -> _Fields | None:
    """What is left of `node` after the change, or None if nothing is."""
    if before is _ABSENT:
        return node if after is _ABSENT or parts_of(after, way) is not None else None
    old, new = parts_of(before, way), parts_of(after, way)
    if old is None or new is None:
        return node if after is not _ABSENT and is_same_value(before, after) else None
    was, now = ({name: part for name, _, part in parts} for parts in (old, new))
    left: _Fields = {}
    for name, child in node.items():
        further = (*way, name.removeprefix("f:") if isinstance(before, dict) else "[]")
        if name != ".":
            rest = _unchanged(child, was.get(name, _ABSENT), now.get(name, _ABSENT), further)
            left |= {} if rest is None else {name: rest}
    if not _is_owned(node):
        return left or None
    return {".": {}} | left if left else {}
