"""What the commands do on the bus. Imported only when one runs, so that `--help` loads no client."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

from bus.model.declarations import Declaration
from bus.model.errors import UserError
from bus.store.streams import Store, opened

T = TypeVar("T")


def on_the_bus(operation: Callable[[Store], Awaitable[T]]) -> T:
    async def connected() -> T:
        async with opened("kubereactor command") as store:
            return await operation(store)

    return asyncio.run(connected())


async def declarations(store: Store, reactor: str | None = None) -> list[Declaration]:
    """Armed and dry-run. A name that nothing has registered is an error, so a typo cannot pass silently."""
    found = [each.declaration for _, each in sorted((await store.control.registrations()).items())]
    if reactor is None:
        return found
    if not (named := [each for each in found if each.name == reactor]):
        known = ", ".join(dict.fromkeys(each.name for each in found)) or "none"
        raise UserError(f"no reactor named {reactor!r} has run on this bus; those that have: {known}")
    return named


def split_path(path: str) -> tuple[str | None, str]:
    namespace, _, name = path.rpartition("/")
    if not name or "/" in namespace:
        raise UserError(f"{path!r} is not NAMESPACE/NAME, or NAME for a cluster-wide kind")
    return namespace or None, name


def kind_named(word: str, found: list[Declaration]) -> str:
    """As kubectl does, takes any case and the plural."""
    for declaration in found:
        for access in (*declaration.bridge_access, *declaration.access):
            if word.lower() in (access.kind.lower(), access.plural):
                return access.kind
    return word


def title(reactor: str, dry_run: bool) -> str:
    return f"{reactor} (dry run)" if dry_run else reactor
