"""A reactor's dry run and its armed instance share a name, so an action must know which of them is meant.

`of_dry_run` is True for dry runs, False for armed instances, and None if the person has not said.
"""

from collections.abc import Iterable, Sequence
from typing import Protocol

from bus.admin.lookup import declarations
from bus.model.declarations import Declaration
from bus.model.errors import UserError
from bus.store.streams import Store

FLAGS = "--of-dry-run or --of-armed"


class _OfReactor(Protocol):
    @property
    def reactor(self) -> str: ...

    @property
    def dry_run(self) -> bool: ...


async def meant(store: Store, reactor: str | None, of_dry_run: bool | None) -> list[Declaration]:
    """As `declarations`, without the other kind of instance. Raises UserError if that leaves none."""
    found = await declarations(store, reactor)
    chosen = [each for each in found if of_dry_run in (None, each.dry_run)]
    if found and not chosen:
        wanted = "dry run" if of_dry_run else "armed instance"
        raise UserError(f"{f'{reactor} has no' if reactor else 'no reactor has any'} {wanted} on this bus")
    return chosen


def require_one_each(reached: Iterable[Declaration]) -> None:
    """Raises UserError if both instances of some reactor are among them."""
    _require_one_each({(each.name, each.dry_run) for each in reached}, FLAGS)


def require_one_owner_each(items: Sequence[_OfReactor], how: str = FLAGS) -> None:
    """The same for things that instances own, such as dead letters."""
    _require_one_each({(each.reactor, each.dry_run) for each in items}, how)


def _require_one_each(reached: set[tuple[str, bool]], how: str) -> None:
    if both := sorted(name for name, dry_run in reached if dry_run and (name, False) in reached):
        raise UserError(
            f"this would reach both the dry run and the armed instance of {', '.join(both)}: "
            f"say which with {how}"
        )
