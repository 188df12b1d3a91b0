"""Keeps this reactor registered on the bus, and finds out whether this replica should be working."""

import asyncio
import contextlib
import time

import msgspec

from bus.backends.live import LiveBackend
from bus.model.declarations import Declaration, Registration
from bus.model.errors import ApiError, Conflict
from bus.process import health
from bus.process.tasks import wait_at_most
from bus.store.streams import Store
from bus.telemetry.log import log

_BEATS_PER_RENEWAL = 5
_RENEWALS_MISSED = 3


class Membership:
    """During a rolling update, the replica that started last sets the declaration and the others stand by."""

    def __init__(self, store: Store, declaration: Declaration, backend: LiveBackend) -> None:
        self._store, self._declaration, self._backend = store, declaration, backend
        self._key = f"reactor.{declaration.instance}"
        self._renewal = _BEATS_PER_RENEWAL * store.settings.heartbeat
        self._has_registered = False
        self._rival = (0, 0.0)
        """The revision of another declaration, and when it was first seen."""
        self._changed = asyncio.Event()
        self.state = "starting"

    async def until(self, *, working: bool) -> None:
        while (self.state == "working") != working:
            self._changed.clear()
            await self._changed.wait()

    async def run(self) -> None:
        connection, heartbeat = self._store.connection, self._store.settings.heartbeat
        registered_on, renew_at, is_ours = 0, 0.0, False
        while True:
            health.beat("membership", next_within=60 + heartbeat)
            health.set_problem("registration", "" if self._has_registered else "not registered yet")
            if not connection.up.is_set():
                await wait_at_most(connection.up, heartbeat)
                continue
            with contextlib.suppress(ApiError):
                await self._store.ready()
                if registered_on != connection.generation or time.monotonic() > renew_at or not is_ours:
                    is_ours = await self._register()
                    registered_on, renew_at = connection.generation, time.monotonic() + self._renewal
                    health.set_problem("registration", "")
                is_paused = await self._store.is_paused(self._declaration.name)
                self._become("paused" if is_paused else "working" if is_ours else "standby")
            await asyncio.sleep(heartbeat)

    def _become(self, state: str) -> None:
        if state != self.state:
            self.state = state
            self._changed.set()
            if state == "standby":
                log.warning(
                    "standing by: a replica with another version, watches or namespaces started later"
                )
            else:
                log.info(state, reactor=self._declaration.name, dry_run=self._declaration.dry_run)

    async def _register(self) -> bool:
        """Returns whether the declaration on the bus is ours."""
        while True:
            found, revision = await self._store.control.read(self._key, Registration)
            now = time.time()
            if found and found.declaration != self._declaration:
                if self._has_registered and not self._rival_is_gone(revision):
                    return False
                # After a rollback, the old consumers would skip what another version has handled since.
                await self._store.deliver_again(self._declaration)
            self._backend.installed_at = found.installed_at if found else self._backend.installed_at or now
            ours = Registration(
                declaration=self._declaration, installed_at=self._backend.installed_at, seen_at=now
            )
            with contextlib.suppress(Conflict):
                await self._store.control.put(self._key, msgspec.json.encode(ours), replaces=revision)
                self._has_registered = True
                return True

    def _rival_is_gone(self, revision: int) -> bool:
        if self._rival[0] != revision:
            self._rival = (revision, time.monotonic())
        return time.monotonic() - self._rival[1] > _RENEWALS_MISSED * self._renewal
