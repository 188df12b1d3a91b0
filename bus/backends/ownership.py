"""Which fields a reactor must own alone before it applies, so that the apply removes them.

Server-side apply removes only what the applier gave before and nobody else owns. Moving a field between the
entries of `metadata.managedFields` changes no content, so the apply that follows is still one change.
"""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from bus.backends.applied_fields import fields_of, parts_of
from bus.backends.merge_rules import Way, start_of
from bus.model.applied import STAMP_PREFIX, entries_of
from bus.model.objects import Object, copied, merged

Path = tuple[str, ...]
"""Names in the notation of `fieldsV1`."""

_STEP = re.compile(r"[^.\[\]]+")
_DEFAULTED_FROM = {
    "imagePullPolicy": "image",
    "policyTypes": "egress",
    "rollingUpdate": "type",
    "serviceAccount": "serviceAccountName",
}
"""Fields that the server fills in from a neighbour, and keeps when that neighbour changes."""


class Field(NamedTuple):
    path: Path
    inner: Object
    """What it holds, in the notation of `fieldsV1`."""


def reclaimed(live: Object, wanted: Object, manager: str) -> Object:
    """`live`, with the manager as the only owner of all that a fresh apply would not make.

    That is what it has stopped giving, its edited items, and defaults that follow from a changed field.
    """
    if not (own := entries_of(live, manager)):
        return live
    is_as_before = all(
        (live["metadata"].get("annotations") or {}).get(key) == value
        for key, value in (wanted["metadata"].get("annotations") or {}).items()
        if key.startswith(STAMP_PREFIX)
    )
    content = {key: value for key, value in wanted.items() if key != "metadata"}
    edited = _edited_items(live, content, start_of(wanted), (), is_as_before)
    fields = [each for each in edited if not is_applied_by_another(live, each, manager)]
    # Those of a pod cannot be changed.
    stale = _stale_defaults(live, content, start_of(wanted), ()) if wanted["kind"] != "Pod" else ()
    result = taken(live, fields + [each for each in stale if not owners_of(live, each)], manager)
    if own[0].get("apiVersion") == wanted["apiVersion"]:
        for path in _dropped(own[0].get("fieldsV1") or {}, wanted, ()):
            _disown(result, path, keeps_content=path[-1].startswith("f:"))
    return result


def taken(live: Object, fields: list[Field], manager: str) -> Object:
    """A copy in which the manager has applied these fields, and no ordinary update owns them."""
    result: Object = copied(live)
    if fields and not entries_of(result, manager):
        entry = {"manager": manager, "operation": "Apply", "apiVersion": live["apiVersion"]}
        result["metadata"].setdefault("managedFields", []).append(entry | {"fieldsType": "FieldsV1"})
    for path, inner in fields:
        _disown(result, path)
        node = entries_of(result, manager)[0].setdefault("fieldsV1", {})
        for name in path[:-1]:
            if node.get(name) == {}:
                node[name] = {".": {}}
            node = node.setdefault(name, {})
        node[path[-1]] = merged(node.get(path[-1]), {".": {}, **inner}) if inner else node.get(path[-1], {})
    return result


def owners_of(live: Object, field: Field) -> list[Object]:
    return [
        entry
        for entry in live["metadata"].get("managedFields") or ()
        if _node_at(entry, field.path) is not None
    ]


def is_applied_by_another(live: Object, field: Field, manager: str) -> bool:
    """Such an owner has declared that it wants the field, and would only put it back."""
    return any(each["operation"] == "Apply" and each["manager"] != manager for each in owners_of(live, field))


def suspects(result: Object, wanted: Object, refused: str) -> list[Field]:
    """What `wanted` does not give, and may be why the server finds the field `refused` of `result` invalid.

    That is the field itself, or else what it holds, its neighbours, and the other items of its list.
    """
    value: Any = result
    given: Any = wanted
    way, path, neighbours, items = start_of(wanted), Path(), list[Field](), list[Field]()
    for step in _STEP.findall(refused):
        if not (parts := parts_of(value, way)):
            break
        ours = {name: part for name, _, part in parts_of(given, way) or ()}
        others = _not_given(value, given, way, path)
        if isinstance(value, list):
            items, neighbours = list(others.values()), []
            found = parts[int(step) : int(step) + 1] if step.isdecimal() else []
        else:
            neighbours = list(others.values())
            found = [each for each in parts if each[0] == f"f:{step}"]
        if not found:
            break
        [(name, way, value)] = found
        if name in others:
            items, neighbours = [], [others[name]]
            break
        path, given = (*path, name), ours.get(name)
    else:
        neighbours = [*_not_given(value, given, way, path).values(), *neighbours]
    return [each for each in neighbours + items if each.path[0] not in ("f:metadata", "f:status")]


def _not_given(value: Any, given: Any, way: Way, path: Path) -> dict[str, Field]:
    ours = {name for name, _, _ in parts_of(given, way) or ()}
    return {
        name: Field((*path, name), fields_of(part, further))
        for name, further, part in parts_of(value, way) or ()
        if name not in ours
    }


def _edited_items(live: Any, wanted: Any, way: Way, path: Path, is_as_before: bool) -> Iterator[Field]:
    """To the server, an item whose key was edited, such as a port's number, is somebody else's new item.

    It is recognised by its name. Only a port's name is unique, so another item counts as ours only if
    `is_as_before`: the same content was applied last time, which shows that ours was there and is gone.
    """
    given = {name: part for name, _, part in parts_of(wanted, way) or ()}
    parts = parts_of(live, way) or []
    present = {name for name, _, _ in parts}
    missing = [_name_of(item) for name, item in given.items() if _is_item(name, item) and name not in present]
    for name, further, part in parts:
        if name in given:
            yield from _edited_items(part, given[name], further, (*path, name), is_as_before)
        elif (
            _is_item(name, part)
            and _name_of(part) in missing
            and (is_as_before or (way[-1] == "ports" and part.get("name")))
        ):
            missing.remove(_name_of(part))
            yield Field((*path, name), fields_of(part, further))


def _stale_defaults(live: Any, wanted: Any, way: Way, path: Path) -> Iterator[Field]:
    given = {name: part for name, _, part in parts_of(wanted, way) or ()}
    for name, further, part in parts_of(live, way) or ():
        if name in given:
            yield from _stale_defaults(part, given[name], further, (*path, name))
        elif (source := _DEFAULTED_FROM.get(name[2:])) and live.get(source) != (wanted or {}).get(source):
            yield Field((*path, name), fields_of(part, further))


def _name_of(item: Object) -> tuple[Any, Any]:
    """One volume is often mounted several times, with a `subPath` for each."""
    return item.get("name"), item.get("subPath")


def _is_item(name: str, value: Any) -> bool:
    return name.startswith("k:") and isinstance(value, dict)


def _dropped(ours: Object, wanted: Any, path: Path) -> Iterator[Path]:
    """The values and items in `ours` that are no longer given."""
    for name, inner in ours.items():
        if name == ".":
            continue
        given = _part_named(name, wanted)
        if given is None and (name[0] != "f" or not inner):
            yield (*path, name)
        else:
            yield from _dropped(inner, given, (*path, name))


def _part_named(name: str, value: Any) -> Any:
    if name[0] == "f":
        return value.get(name[2:]) if isinstance(value, dict) else None
    key = json.loads(name[2:])
    for item in value if isinstance(value, list) else ():
        # The server fills in the keys that an item leaves out, such as a port's protocol.
        if item == key or (
            _is_item(name, item) and all(item.get(part, its) == its for part, its in key.items())
        ):
            return item
    return None


def _node_at(entry: Object, path: Path) -> Object | None:
    node: Object | None = entry.get("fieldsV1")
    for name in path:
        node = (node or {}).get(name)
    return node


def _disown(obj: Object, path: Path, *, keeps_content: bool = False) -> None:
    """With `keeps_content`, an owner keeps a map that it has put fields in.

    A write to a subresource always keeps its fields, so that an autoscaler's count stays.
    """
    for entry in obj["metadata"]["managedFields"]:
        if entry["operation"] == "Apply" or entry.get("subresource"):
            continue
        if (node := _node_at(entry, path)) is not None and not (keeps_content and node):
            _remove(entry["fieldsV1"], path)


def _remove(node: Object, path: Path) -> None:
    name, rest = path[0], path[1:]
    if rest:
        _remove(node[name], rest)
    # Left empty, a map or a list would count as owned, and stay.
    if not rest or not node[name].keys() - {"."}:
        del node[name]
