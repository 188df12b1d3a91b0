"""The context that this process was given. Choosing one contacts nothing, and loads no client."""

import os
import shlex
import sys
from pathlib import Path
from typing import NamedTuple

from bus.model.errors import UserError
from bus.model.settings import CoreSettings
from bus.model.text import one_line


class Place(NamedTuple):
    context: str
    server: str
    namespace: str
    covers: tuple[str, ...]
    """The namespaces that the bridge is set to. If there are none, all."""


chosen: str | None = None
entered: Place | None = None


def choose(name: str) -> None:
    global chosen
    if not name.strip():
        raise UserError("--context needs the name of a context in the kubeconfig")
    if name != name.strip():
        # Settings are stripped, which could lead to another context.
        raise UserError(f"--context {name!r} starts or ends with a space: correct it, or rename the context")
    if chosen not in (None, name):
        raise UserError(f"--context is given twice, as {chosen!r} and {name!r}")
    chosen = name


def command(*words: str) -> str:
    """As a person would type it for the chosen context."""
    return one_line(shlex.join(["kubereactor", "--context", chosen or "", *words]))


def kubeconfig_files() -> str:
    """Naming a context is asking for ~/.kube/config."""
    return os.environ.get("KUBECONFIG") or str(Path.home() / ".kube" / "config")


def enter(*users: str) -> None:
    """Points this process's settings, Kubernetes clients and NATS connections at the chosen install.

    It signs in to NATS as the first of `users` whose Secret it may read. Without a chosen context it does
    nothing. Call it outside an event loop, before reading settings. Raises UserError.
    """
    global entered
    if chosen is None or entered:
        return
    import asyncio

    from bus.jetstream import address
    from bus.remote import install

    os.environ.update(KUBECONFIG=kubeconfig_files(), KUBEREACTOR_CONTEXT=chosen)
    found = asyncio.run(install.find(users))
    try:
        theirs = CoreSettings.from_environment(found.settings)
    except UserError as error:
        raise UserError(f"context {chosen}: the install's {error}") from error
    place, remarks = Place(chosen, found.server, found.namespace, theirs.namespaces), list(found.unread)
    ours = CoreSettings.from_environment()
    for field in install.SHARED:
        name = f"KUBEREACTOR_{field.upper()}"
        if not (given := os.environ.get(name, "").strip()):
            os.environ.update({name: found.settings[name]} if name in found.settings else {})
        elif getattr(ours, field) != (value := getattr(theirs, field)):
            shown = found.settings.get(name, value) or "default"
            remarks.append(f"{name}={given} overrides the install's {shown}")
    address.use(found.address)
    entered = place
    line = f"using context {place.context}, server {place.server}, namespace {place.namespace}"
    line += f", pod {found.pod}" * bool(found.pod)
    print(one_line("; ".join([line, *remarks])), file=sys.stderr)
