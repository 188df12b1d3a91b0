"""Keeps this reactor registered on the bus, and finds out whether this replica should be working."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable

from msgspec.structs import replace

from bus.jetstream.connection import Unsendable
from bus.model import deploys
from bus.model.declarations import Declaration, Registration
from bus.model.errors import ApiError, Conflict, UserError
from bus.model.messages import ProcessState
from bus.process import health
from bus.process.clock import Clock
from bus.process.tasks import wait_at_most
from bus.store import deploying
from bus.store.streams import Store
from bus.telemetry.log import log

_BEATS_PER_RENEWAL = 5
_RENEWALS_MISSED = 3


class Registrar:
    """During a rolling update, the replica that started last sets the declaration and the others stand by."""

    def __init__(
        self,
        store: Store,
        declaration: Declaration,
        clock: Clock,
        require_own_cluster: Callable[[], Awaitable[None]],
        digest: str,
        *,
        is_guest: bool,
    ) -> None:
        """`digest` is that of the code and settings."""
        self._require_own_cluster, self._digest, self._is_guest = require_own_cluster, digest, is_guest
        self._store, self._declared, self._clock = store, declaration, clock
        self.declaration = declaration
        """As it is registered, with what it has inherited from earlier deploys."""
        self._ours: Registration | None = None
        self._document = store.control.registration(declaration.instance)
        self._renewal = _BEATS_PER_RENEWAL * store.settings.heartbeat
        self._is_ready = False
        self._problem = "not registered yet"
        self._revision = 0
        """The last at which the declaration was known to be ours."""
        self._rival = (0, 0.0)
        """The revision of another declaration, and when it was first seen."""
        self._changed = asyncio.Event()
        self._renew_at = 0.0
        self.state = ProcessState.STARTING
        self.installed_at = 0.0

    def check_soon(self) -> None:
        """A replica that has just come may have another declaration."""
        self._renew_at = 0

    async def until(self, condition: Callable[[], bool]) -> None:
        """For a condition on `state` and `declaration`."""
        while not condition():
            self._changed.clear()
            await self._changed.wait()

    async def run(self) -> None:
        connection, heartbeat = self._store.connection, self._store.settings.heartbeat
        registered_on, is_ours = 0, False
        while True:
            self._beat()
            health.set_problem("registration", "" if self._is_ready else self._problem)
            if not connection.up.is_set():
                await wait_at_most(connection.up, heartbeat)
                continue
            with contextlib.suppress(ApiError):
                await self._store.ready()
                if (
                    registered_on != connection.generation
                    or self._clock.monotonic() > self._renew_at
                    or not is_ours
                ):
                    is_ours = await self._register()
                    # The bridge is about to add the kinds that the wildcards stand for.
                    awaits_kinds = self._declared.wildcards and not (self._ours and self._ours.kinds)
                    registered_on = connection.generation
                    self._renew_at = self._clock.monotonic() + (0 if awaits_kinds else self._renewal)
                    health.set_problem("registration", "")
                is_paused = await self._store.control.is_paused(self._declared.name, self._declared.dry_run)
                at_work = ProcessState.WORKING if is_ours else ProcessState.STANDBY
                self._become(ProcessState.PAUSED if is_paused else at_work)
            await asyncio.sleep(heartbeat)

    def _beat(self) -> None:
        health.beat("registration", next_within=60 + self._store.settings.heartbeat)

    def _become(self, state: ProcessState) -> None:
        if state != self.state:
            self.state = state
            self._changed.set()
            if state == ProcessState.STANDBY:
                log.warning("standing by: a replica with other code, settings or namespaces came later")
            else:
                log.info(state.value, reactor=self._declared.name, dry_run=self._declared.dry_run)

    async def _register(self) -> bool:
        """Returns whether the declaration on the bus is ours."""
        while True:
            found, revision, stored_at = earlier = await self._document.read()
            is_ours = found and deploys.is_of(found, self._declared, self._digest)
            if found and not is_ours and await self._gives_way(found, revision, stored_at):
                self._is_ready, self.installed_at = True, found.installed_at
                return False
            if not is_ours:
                await self._wait_for_cluster_check()
            # With hundreds of namespaces it is large, so a renewal by another replica counts as ours.
            if found and is_ours and self._ours and revision != self._revision:
                self._adopt(found, revision)
                return True
            now = self._clock.now()
            ours = deploys.registered(self._declared, self._digest, found or self._ours, now)
            ours = replace(ours, is_guest=self._is_guest)
            with contextlib.suppress(Conflict):
                if not found and self._ours:
                    # The store was wiped. Without its record, a schedule would run its last tick again.
                    ours = replace(ours, scheduled_at=dict.fromkeys(ours.scheduled_at, now))
                elif not (is_ours and self._ours):
                    # First, so that no replica works before it is done, and a crash leaves it to the next.
                    ours = await deploying.prepare(self._store, ours, earlier, now, self._beat)
                self._adopt(ours, await self._write(ours, revision))
                return True

    def _adopt(self, ours: Registration, revision: int) -> None:
        self._ours, self._revision = ours, revision
        self._is_ready, self.installed_at = True, ours.installed_at
        if ours.declaration != self.declaration:
            self.declaration = ours.declaration
            self._changed.set()

    async def _wait_for_cluster_check(self) -> None:
        try:
            await self._require_own_cluster()
        except ApiError as error:
            self._problem = f"not registered yet: {error}"
            raise

    async def _write(self, ours: Registration, replaces: int) -> int:
        try:
            return await self._document.write(ours, replaces=replaces)
        except Unsendable as error:
            raise UserError(
                f"{self._declared.name} cannot register its {len(self._declared.watches)} watches: {error}. "
                "Name fewer namespaces in KUBEREACTOR_NAMESPACES, or none, or raise max_payload in NATS"
            ) from error

    async def _gives_way(self, rival: Registration, revision: int, stored_at: float) -> bool:
        """A replica that starts takes over, unless its code is what the working replicas have replaced.

        Otherwise an old pod that restarts in a rolling update would have every object handled twice more.
        """
        if not self._is_ready and self._digest not in rival.digests[:-1]:
            return False
        settings, now = self._store.settings, self._clock.now()
        roster, _, beaten_at = await self._store.control.replicas(self._declared.instance).read()
        if self._rival[0] != revision:
            self._rival = (revision, self._clock.monotonic())
        if not self._is_ready:
            return bool(roster and roster.beats) and now - beaten_at < settings.lease
        have_left = roster and not roster.beats and stored_at < beaten_at < now - 2 * settings.heartbeat
        if have_left and not await self._store.control.is_paused(self._declared.name, self._declared.dry_run):
            return False
        return self._clock.monotonic() - self._rival[1] <= _RENEWALS_MISSED * self._renewal
