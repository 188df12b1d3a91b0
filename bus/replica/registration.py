"""Keeps this reactor registered on the bus, and finds out whether this replica should be working."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable

from bus.jetstream.connection import Unsendable
from bus.model.declarations import Declaration, Registration
from bus.model.errors import ApiError, Conflict, UserError
from bus.model.messages import ProcessState
from bus.process import health
from bus.process.clock import Clock
from bus.process.tasks import wait_at_most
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
        code: str,
    ) -> None:
        """`code` is a digest of the handlers' source."""
        self._require_own_cluster, self._code = require_own_cluster, code
        self._store, self._declaration, self._clock = store, declaration, clock
        self._document = store.control.registration(declaration.instance)
        self._renewal = _BEATS_PER_RENEWAL * store.settings.heartbeat
        self._has_registered = False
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

    async def until(self, *, working: bool) -> None:
        while (self.state == ProcessState.WORKING) != working:
            self._changed.clear()
            await self._changed.wait()

    async def run(self) -> None:
        connection, heartbeat = self._store.connection, self._store.settings.heartbeat
        registered_on, is_ours = 0, False
        while True:
            health.beat("registration", next_within=60 + heartbeat)
            health.set_problem("registration", "" if self._has_registered else self._problem)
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
                is_paused = await self._store.control.is_paused(self._declaration.name)
                at_work = ProcessState.WORKING if is_ours else ProcessState.STANDBY
                self._become(ProcessState.PAUSED if is_paused else at_work)
            await asyncio.sleep(heartbeat)

    def _become(self, state: ProcessState) -> None:
        if state != self.state:
            self.state = state
            self._changed.set()
            if state == ProcessState.STANDBY:
                log.warning(
                    "standing by: a replica with another version, watches or namespaces started later"
                )
            else:
                log.info(state.value, reactor=self._declaration.name, dry_run=self._declaration.dry_run)

    async def _register(self) -> bool:
        """Returns whether the declaration on the bus is ours."""
        while True:
            found, revision, _ = await self._document.read()
            now, is_anothers = self._clock.now(), found and found.declaration != self._declaration
            if is_anothers and self._has_registered and not self._rival_is_gone(revision):
                return False
            if not found or is_anothers:
                await self._wait_for_cluster_check()
                self._warn_of_dropped_finalizers(found)
            if found and not self._has_registered:
                self._warn_of_changed_code(found)
            self.installed_at = found.installed_at if found else self.installed_at or now
            # With hundreds of namespaces it is large, so a renewal by another replica counts as ours.
            if found and not is_anothers and self._has_registered and revision != self._revision:
                self._revision = revision
                return True
            with contextlib.suppress(Conflict):
                await self._write(now, revision, found)
                return True

    def _warn_of_dropped_finalizers(self, found: Registration | None) -> None:
        before = {route.finalizer for route in found.declaration.routes} if found else set()
        dropped = before - {"", *(route.finalizer for route in self._declaration.routes)}
        if dropped and not self._declaration.dry_run:
            log.warning(
                "this version has no clean-up for a finalizer: objects that carry it cannot be deleted",
                finalizers=sorted(dropped),
            )

    def _warn_of_changed_code(self, found: Registration) -> None:
        ours, theirs = self._declaration, found.declaration
        kept = {route.id for route in ours.routes if route.handles_changes} & {
            each.id for each in theirs.routes
        }
        if kept and ours.version == theirs.version and found.code not in ("", self._code) and self._code:
            log.warning(
                "the code has changed but its version has not, so existing objects are not handled again",
                version=ours.version,
                fix=f"run `kubereactor trigger --all --to {ours.name}`, or raise Reactor(version=...)",
            )

    async def _wait_for_cluster_check(self) -> None:
        try:
            await self._require_own_cluster()
        except ApiError as error:
            self._problem = f"not registered yet: {error}"
            raise

    def _replaced(self, found: Registration | None) -> dict[str, str]:
        if not found:
            return {}
        ids = {watch.id for watch in self._declaration.watches}
        still = {new: old for new, old in found.replaced.items() if new in ids}
        return still | self._declaration.successors_of(found.declaration)

    async def _write(self, now: float, replaces: int, found: Registration | None) -> None:
        declaration = self._declaration
        earlier = found.scheduled_at if found else {}
        ours = Registration(
            declaration=declaration,
            installed_at=self.installed_at,
            seen_at=now,
            replaced=self._replaced(found),
            scheduled_at={each.id: earlier.get(each.id, now) for each in declaration.routes if each.schedule},
            code=self._code,
        )
        try:
            self._revision = await self._document.write(ours, replaces=replaces)
        except Unsendable as error:
            raise UserError(
                f"{declaration.name} cannot register its {len(declaration.watches)} watches: {error}. "
                "Name fewer namespaces in KUBEREACTOR_NAMESPACES, or none, or raise max_payload in NATS"
            ) from error
        self._has_registered = True

    def _rival_is_gone(self, revision: int) -> bool:
        if self._rival[0] != revision:
            self._rival = (revision, self._clock.monotonic())
        return self._clock.monotonic() - self._rival[1] > _RENEWALS_MISSED * self._renewal
