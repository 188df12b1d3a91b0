"""A prefix on the bus belongs to one cluster, and a process of another is refused (P11)."""

import asyncio
import contextlib

from bus.kube.client import Kube
from bus.kube.sharing import Shared
from bus.model.cluster import ClusterIdentity
from bus.model.errors import ApiError, Conflict, Unavailable, UserError
from bus.process import health
from bus.process.queueing import waiting_for_turn
from bus.store.streams import Store
from bus.telemetry.log import log


class WrongCluster(UserError):
    def __init__(self, prefix: str, owner: ClusterIdentity, ours: ClusterIdentity) -> None:
        super().__init__(
            f"the prefix {prefix!r} on this NATS belongs to the cluster {owner.shown_beside(ours)}, but this "
            f"process uses {ours.shown_beside(owner)}. Check KUBECONFIG and KUBEREACTOR_CONTEXT, or give "
            "each cluster its own KUBEREACTOR_PREFIX. To move on purpose, run `kubereactor move-cluster`"
        )


async def check_cluster(store: Store, kube: Kube) -> bool:
    """Raises WrongCluster, or ApiError in an outage. False means that it cannot tell. It stores nothing."""
    if not (owner := (await store.control.cluster.read()).value):
        return False
    if (is_same := owner.is_same_as(ours := await kube.identity())) is False:
        raise WrongCluster(store.settings.prefix, owner, ours)
    return bool(is_same)


class Ownership:
    """One process's check. A bridge `claims` a prefix that has no owner; a replica carries on without one."""

    def __init__(self, store: Store, kube: Kube, *, claims: bool) -> None:
        self._store, self._kube, self._claims = store, kube, claims
        self._document = store.control.cluster
        self._ours: ClusterIdentity | None = None
        self._levels_seen, self._identified_at = 0, 0.0
        """How many priority levels the replies had named when `_ours` was found, and when that was."""
        self._confirmed_on: int | None = None
        """The connection to NATS. The next one may lead to another store."""
        self._checks: Shared[None] = Shared()
        self._has_warned = self._is_in_doubt = False
        self._refusal: WrongCluster | None = None
        self.refused = asyncio.Event()

    async def require(self) -> None:
        """Returns if the process may use its cluster. Raises Unavailable if not, and during an outage."""
        if self._confirmed_on != self._store.connection.generation:
            with waiting_for_turn():
                await self._checks.run("", self._check)

    async def require_after_reply(self) -> None:
        """Asks again if the reply may have come from another cluster that has taken over the address."""
        levels, now = self._kube.transport.priority_levels, asyncio.get_running_loop().time()
        # Behind a proxy that drops the header, no reply shows which cluster it is from.
        is_overdue = levels == {""} and now - self._identified_at > self._store.settings.heartbeat
        if self._ours and (is_overdue or len(levels) > self._levels_seen):
            self.doubt()
        if self._is_in_doubt:
            await self.require()

    async def require_before_destroying(self) -> None:
        """Where replies do not show their cluster, the last one may have come from another just now."""
        if self._ours and self._kube.transport.priority_levels == {""}:
            self.doubt()
        await self.require()

    def doubt(self) -> None:
        """Has the next `require` ask again, since another cluster may have taken over the address."""
        self._ours = self._confirmed_on = None
        self._is_in_doubt = True

    def raise_if_refused(self) -> None:
        if self._refusal:
            raise self._refusal

    async def keep_checking(self) -> None:
        """The owner can appear or change later. This reads only the bus, once the cluster is known."""
        settings = self._store.settings
        try:
            while True:
                with contextlib.suppress(ApiError):
                    await self._store.ready()
                    await self._checks.run("", self._check)
                await asyncio.sleep(settings.heartbeat if self._confirmed_on is None else settings.lease)
        finally:
            await self._checks.cancel()

    async def _check(self) -> None:
        while not self._refusal:
            with contextlib.suppress(Conflict):
                return await self._compare()
        raise Unavailable(str(self._refusal))

    async def _compare(self) -> None:
        connection = self._store.connection.generation
        owner, revision, _ = await self._document.read()
        if not owner and not self._claims:
            self._confirmed_on = None
            return
        if not (ours := self._ours):
            ours = self._ours = await self._kube.identity()
            self._levels_seen = len(self._kube.transport.priority_levels)
            self._identified_at = asyncio.get_running_loop().time()
        is_same = owner.is_same_as(ours) if owner else None
        if owner and is_same is False:
            self._refusal, self._confirmed_on = WrongCluster(self._store.settings.prefix, owner, ours), None
            self.refused.set()
            raise Unavailable(str(self._refusal))
        if self._claims and (is_same or not owner or not owner.marks):
            known = owner.with_marks_of(ours) if owner else ours
            if known != owner:
                await self._document.write(known, replaces=revision)
            is_same = bool(ours.marks)
        if not is_same and not self._has_warned:
            log.warning(
                "cannot tell whether the prefix belongs to this cluster; carrying on", server=ours.server
            )
            self._has_warned = True
        self._confirmed_on, self._is_in_doubt = connection, False


async def wait_for_own_cluster(store: Store, kube: Kube) -> None:
    """Waits out an outage. Raises WrongCluster."""
    try:
        while True:
            try:
                await store.connection.up.wait()
                await store.ready()
                await check_cluster(store, kube)
                return
            except ApiError as error:
                if health.set_problem("cluster", f"cannot check which cluster this is: {error}"):
                    log.warning("cannot check which cluster this is; waiting", cause=str(error))
            await asyncio.sleep(store.settings.heartbeat / 2)
    finally:
        health.retire("cluster")
