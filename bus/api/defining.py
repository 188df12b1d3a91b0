"""What `reactor.defines` does with its arguments. Importing this imports pydantic."""

from typing import Any

from bus.api.access import AccessList
from bus.crd import versions
from bus.crd.definitions import completed, definition_of
from bus.model.errors import UserError
from bus.model.objects import Object


def define(
    definitions: list[Object],
    access: AccessList,
    api_version: str,
    kind: str,
    *,
    crd: Object | None,
    plural: str | None,
    namespaced: bool | None,
    **parts: Any,
) -> None:
    """Adds the CRD, or a version of it, and allows status writes. `parts` are those of `definition_of`."""
    if crd is not None:
        if any(parts.values()) or plural or namespaced is not None:
            raise UserError("a hand-written crd says everything itself: give no other keyword with it")
        definition = completed(crd, api_version, kind)
        plural, namespaced = definition["spec"]["names"]["plural"], definition["spec"]["scope"] != "Cluster"
    elif parts["spec"] is None:
        raise UserError(f"say what a {kind} is, with spec=Model or with crd= and a hand-written CRD")
    namespaced = True if namespaced is None else namespaced
    allowed = access.checked(api_version, kind, ("get", "status"), None, None, plural, namespaced)
    if crd is None:
        plural = access.plural_of(api_version, kind)
        definition = definition_of(api_version, kind, plural=plural, namespaced=namespaced, **parts)
    for place, earlier in enumerate(definitions):
        if earlier["metadata"]["name"] == definition["metadata"]["name"]:
            definitions[place] = versions.joined(earlier, definition)
            break
    else:
        definitions.append(definition)
    access.own.append(allowed)
