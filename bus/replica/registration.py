"""Keeps this reactor registered on the bus, and finds out whether this replica should be working."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable

from msgspec.structs import replace

from bus.jetstream.connection import Unsendable
from bus.model import deploys, former_finalizers, keys
from bus.model.declarations import Declaration, Registration
from bus.model.errors import ApiError, Conflict, UserError
from bus.model.messages import ProcessState
from bus.process import health
from bus.process.clock import Clock
from bus.process.tasks import wait_at_most
from bus.store.handover import Handing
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
    ) -> None:
        """`digest` is that of the code and settings."""
        self._require_own_cluster, self._digest = require_own_cluster, digest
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
                    registered_on, self._renew_at = (
                        connection.generation,
                        self._clock.monotonic() + self._renewal,
                    )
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
            found, revision, stored_at = await self._document.read()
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
            ours = deploys.registered(
                self._declared, self._digest, found or self._ours, now := self._clock.now()
            )
            with contextlib.suppress(Conflict):
                if not found and self._ours:
                    # The store was wiped. Without its record, a schedule would run its last tick again.
                    ours = replace(ours, scheduled_at=dict.fromkeys(ours.scheduled_at, now))
                elif not (is_ours and self._ours):
                    # First, so that no replica works before it is done, and a crash leaves it to the next.
                    ours = await self._take_over(ours, found, revision)
                self._adopt(ours, await self._write(ours, revision))
                return True

    def _adopt(self, ours: Registration, revision: int) -> None:
        self._ours, self._revision, self._is_ready, self.installed_at = (
            ours,
            revision,
            True,
            ours.installed_at,
        )
        if ours.declaration != self.declaration:
            self.declaration = ours.declaration
            self._changed.set()

    async def _take_over(self, ours: Registration, found: Registration | None, revision: int) -> Registration:
        """Raises Conflict if another replica has registered meanwhile."""
        store, declared, now = self._store, self._declared, ours.seen_at
        if any(each.releases for each in ours.declaration.routes):
            everyone = (await store.control.registrations()).values()
            ours = former_finalizers.freed(ours, former_finalizers.taken_over(ours, everyone))
        has_history = any(not each.source.changes_of for each in declared.routes)
        dry_run = keys.instance_name(declared.name, dry_run=True)
        dry = (await store.control.registration(dry_run).read()).value if has_history else None
        dry, arming = None if declared.dry_run else dry, False
        if not found and (readers := [each for each in declared.routes if each.source.in_log]):
            for forgotten in dict.fromkeys([declared.instance] if dry else [declared.instance, dry_run]):
                await store.cursors.resume(declared.instance, readers, forgotten)
        if dry:
            armed = await self._presence(found) if found else None
            arming = deploys.is_arming(armed, await self._presence(dry), store.settings.abandoned_after)
        handovers = deploys.handovers(ours, found, dry, arming=arming)
        is_other_watch = ours.predecessors and found and ours.predecessors != found.predecessors
        if not (handovers or is_other_watch):
            return ours
        up_to = await store.emitted.last_sequence()
        if (await self._document.read()).revision != revision:
            raise Conflict("another replica has registered")
        handing, cursors, since = Handing(store, ours.declaration, now, up_to, self._beat), {}, {}
        await handing.take_letters_of_deletions(ours.predecessors)
        for each in handovers:
            cursors[each.route.id] = await handing.carry_out(each)
            if dry and each.dry_run and each.route.schedule:
                since[each.route.id] = dry.scheduled_at.get(each.dry_run[0].id, now)
        in_use = {each.id for each in (*ours.declaration.routes, *(each.route for each in ours.retired))}
        await store.cursors.advance(declared.instance, cursors, keeping=in_use)
        for each in (each for each in handovers if cursors[each.route.id].sequence):
            await store.emitted.remove_consumer(declared.instance, each.route)
            log.info(
                "passing over the events that the reactor or its dry run has dealt with",
                handler=each.route.handler,
                to_run_them=f"kubereactor rewind {declared.name} --handler {each.route.handler} --since 7d",
            )
        return replace(
            ours, scheduled_at=ours.scheduled_at | since, armed_at=now if arming else ours.armed_at
        )

    async def _presence(self, found: Registration) -> deploys.Presence:
        beaten_at = (await self._store.control.replicas(found.declaration.instance).read()).stored_at
        return deploys.Presence(found, max(found.seen_at, beaten_at))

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
