"""A dry run on a person's machine, which must leave the install's own reactors as they are."""

import dataclasses
import sys

from bus.admin.lookup import declarations, on_the_bus
from bus.api import loader
from bus.api.bound import BoundReactor
from bus.model.errors import UserError
from bus.model.settings import CoreSettings
from bus.remote import context


def load(spec: str) -> BoundReactor:
    """Enters the chosen context. Raises UserError."""
    context.enter("reactor")
    assert context.entered
    core, reactor = CoreSettings.from_environment(), loader.find(spec)
    name, covered = reactor.name, context.entered.covers
    forget = context.command("forget", name, "--only-dry-run")
    known = [each for each in on_the_bus(declarations) if each.name == name]
    # The replica that starts last sets the declaration, so a deployed one would stand by for ours.
    if any(each.dry_run for each in known):
        raise UserError(
            f"{name} has a dry run on this bus, which this one would replace. If you started it, stop it and "
            f"run `{forget}`. If it is deployed, compare with it by `{context.command('plan', 'FILE.py')}`"
        )
    if covered and (outside := sorted({*core.namespaces} - {*covered})):
        raise UserError(
            f"KUBEREACTOR_NAMESPACES has {', '.join(outside)}, "
            f"but the install covers only {', '.join(covered)}"
        )
    namespaces = core.namespaces or (known[0].namespaces if known else ()) or covered
    print(
        f"this dry run covers {', '.join(namespaces) or 'all namespaces'} and has this shell's settings. "
        f"It stays registered when it ends, and can make `status` unhealthy until you run `{forget}`",
        file=sys.stderr,
    )
    bound = BoundReactor(reactor, dataclasses.replace(core, namespaces=namespaces))
    bound.is_guest = True
    return bound
