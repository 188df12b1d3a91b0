"""What an attempt is given to reach the world: a backend that performs its effects, and brakes."""

from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple, Protocol

from bus.model.effects import Effect
from bus.model.stored import JournalEntry, PlannedWrite


class Backend(Protocol):
    """The live world, a fake one, or a wrapper around another backend. It checks and records nothing."""

    @property
    def dry_run(self) -> bool: ...

    @property
    def installed_at(self) -> float: ...

    def now(self) -> float: ...

    def monotonic(self) -> float: ...

    async def perform(self, effect: Effect[Any]) -> Any: ...


class Wrapper:
    """A backend that leaves everything to another. A subclass overrides what it does differently."""

    def __init__(self, inner: Backend) -> None:
        self.inner = inner

    @property
    def dry_run(self) -> bool:
        return self.inner.dry_run

    @property
    def installed_at(self) -> float:
        return self.inner.installed_at

    def now(self) -> float:
        return self.inner.now()

    def monotonic(self) -> float:
        return self.inner.monotonic()

    async def perform(self, effect: Effect[Any]) -> Any:
        return await self.inner.perform(effect)


class DestructiveWrite(NamedTuple):
    planned: PlannedWrite
    route: str
    tail: str
    """With `route`, the key of its record."""
    precondition: str
    """As `Effect.precondition`."""
    follows_another: bool
    """The brakes have let an earlier write of this attempt through."""


Refund = Callable[[], Awaitable[None]]
"""To be awaited if the write that was permitted surely was not made."""


class Brakes(Protocol):
    """Only an armed replica has them. A plan shows all that would happen, however long it would take."""

    async def permit(self, intent: JournalEntry, write: DestructiveWrite) -> Refund:
        """Raises Held unless this destructive write may be made now."""
