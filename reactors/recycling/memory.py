"""What recycling keeps on the bus about one ShinyProxy. Losing it restarts the waits."""

from collections.abc import Iterable, Mapping
from typing import Any, Self

from pydantic import BaseModel, ValidationError

from bus import Context
from reactors.recycling.survey import Survey

_DAY = 86400
_KEEP_DAYS = 30
_REMEMBER_NAMESPACE_DAYS = 7


class Removal(BaseModel):
    """The Event for a removal. It is stored first, so that a crash after the write does not lose it."""

    reason: str
    message: str
    key: str


class Memory(BaseModel):
    """Times are seconds since the epoch."""

    day: int = 0
    """Makes the entry change daily, which renews its expiry."""
    routing: str = ""
    unsettled_since: float | None = None
    unrouted_since: dict[str, float] = {}
    unlisted_since: dict[str, float] = {}
    apps_seen_on: dict[str, int] = {}
    realms: list[str] = []
    unreported: dict[str, Removal] = {}
    deleted_at: float | None = None

    def observe(self, survey: Survey, now: float) -> None:
        """Starts the waits of instances that became obsolete, and drops those of the others."""
        self.day = int(now // _DAY)
        if survey.routing != self.routing:
            self.routing, self.unrouted_since = survey.routing, {}
        waiting = [i for i in survey.obsolete if not survey.unsettled or i.key in self.unrouted_since]
        self.unrouted_since = {i.key: self.unrouted_since.get(i.key, now) for i in waiting}
        self.unlisted_since = {i.key: self.unlisted_since.get(i.key, now) for i in waiting if not i.listed}
        self.unsettled_since = (self.unsettled_since or now) if survey.unsettled else None

    def observe_apps(self, has_apps: Mapping[str, bool], realms: Iterable[str]) -> None:
        """With Redis an app outlives the only configuration that named its namespace."""
        recent = self.day - _REMEMBER_NAMESPACE_DAYS
        unlisted = {
            name: day for name, day in self.apps_seen_on.items() if name not in has_apps and day >= recent
        }
        self.apps_seen_on = unlisted | {name: self.day for name, found in has_apps.items() if found}
        self.realms = sorted({*self.realms, *realms})


class Store:
    """Holds a `Memory` and writes it back by compare-and-set."""

    def __init__(self, ctx: Context[Any], key: str, entry: Any) -> None:
        self._ctx, self._key, self._entry = ctx, key, entry
        try:
            self.memory = Memory.model_validate(entry.value if entry else {})
        except ValidationError:
            self.memory = Memory()

    @classmethod
    async def open(cls, ctx: Context[Any], uid: str) -> Self:
        return cls(ctx, uid, await ctx.state.get(uid))

    async def save(self) -> None:
        value = self.memory.model_dump(mode="json", exclude_defaults=True)
        if self._entry is None or self._entry.value != value:
            await self._ctx.state.set(self._key, value, replaces=self._entry, ttl=_KEEP_DAYS * _DAY)
            self._entry = await self._ctx.state.get(self._key)

    async def forget(self) -> None:
        if self._entry:
            await self._ctx.state.delete(self._entry)
