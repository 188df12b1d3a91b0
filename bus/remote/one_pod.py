"""Finds the StatefulSet of a standalone reactor."""

import contextlib
import os
import re

from bus.kube.transport import Transport
from bus.model import standalone
from bus.model.errors import UserError
from bus.model.install import NAMESPACE_SETTING, named_namespace
from bus.model.objects import Object
from bus.model.settings import NAMESPACE_NAME
from bus.remote import reading
from bus.remote.reading import Denied

HINT = f"for a standalone reactor, set {standalone.SETTING} to its name"
_LABELS = {"app.kubernetes.io/part-of": "kubereactor", "app.kubernetes.io/component": standalone.COMPONENT}


def named_reactor() -> str:
    name = os.environ.get(standalone.SETTING, "").strip()
    if name and not re.fullmatch(NAMESPACE_NAME, standalone.name_of(name)):
        raise UserError(f"{standalone.SETTING}={name!r}: expected the name of one reactor")
    return name


async def named(transport: Transport, reactor: str) -> Object:
    name, namespace = standalone.name_of(reactor), named_namespace()
    labels = _LABELS | {"app.kubernetes.io/name": name}
    try:
        found = await _list(transport, namespace or name, labels)
        if not found and not namespace:
            found = await _list(transport, None, labels)
    except Denied as error:
        hint = f"; if {reactor} is not in the namespace {name}, set {NAMESPACE_SETTING}" * (not namespace)
        raise Denied(f"{error}{hint}") from error
    if not found:
        place = f"namespace {namespace}" if namespace else "any namespace"
        raise UserError(f"there is no standalone reactor {reactor} in {place} at {transport.server}")
    if len(found) > 1:
        places = ", ".join(sorted(each["metadata"]["namespace"] for each in found))
        raise UserError(f"{reactor} is installed in {places}: choose one with {NAMESPACE_SETTING}")
    return found[0]


async def only(transport: Transport) -> Object | None:
    """None if there is none that we may see. Raises UserError if there are several."""
    found: list[Object] = []
    with contextlib.suppress(Denied):
        found = await _list(transport, named_namespace(), _LABELS)
    if len(found) > 1:
        names = sorted(each["metadata"]["name"].removeprefix(standalone.name_of("")) for each in found)
        raise UserError(f"{', '.join(names)} are standalone reactors: choose one with {standalone.SETTING}")
    return found[0] if found else None


async def _list(transport: Transport, namespace: str | None, labels: dict[str, str]) -> list[Object]:
    return await reading.labelled(transport, "/apis/apps/v1", "statefulsets", namespace, labels)
