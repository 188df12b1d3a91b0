"""What the watches of one kind share, so that hundreds of namespaces do not each ask the same question."""

import asyncio
import contextlib
import math

from bus.kube.client import Kube
from bus.kube.errors import Expired, NotFound
from bus.model.declarations import Watch
from bus.model.errors import ApiError
from bus.model.settings import CoreSettings
from bus.process.clock import Clock

FIRST_PAUSE = 0.2
_LISTS_AT_ONCE = 8


class WatchedKind:
    def __init__(self, kube: Kube, settings: CoreSettings, clock: Clock, api_version: str, kind: str) -> None:
        self._kube, self._settings, self._clock, self._name = kube, settings, clock, (api_version, kind)
        self.listing = asyncio.Semaphore(_LISTS_AT_ONCE)
        """Held during a comparison, which keeps a page of objects in memory."""
        self._polling, self._probing = asyncio.Lock(), asyncio.Lock()
        self._discovered_at = self._poll_ended_at = self._probed_at = -math.inf
        self._version = 0

    async def discover(self) -> None:
        """Raises NotFound if the kind is not served."""
        if (now := self._clock.monotonic()) - self._discovered_at > self._settings.heartbeat:
            await self._kube.resource(*self._name, fresh=True)
            self._discovered_at = now

    async def wait_while_absent(self) -> None:
        """One caller polls for all. An outage ends the wait too, so that the watches can report it."""
        since, pause = self._clock.monotonic(), FIRST_PAUSE
        async with self._polling:
            while self._poll_ended_at < since:
                try:
                    await self._kube.resource(*self._name, fresh=True)
                except NotFound:
                    pause = min(2 * pause, self._settings.parked_retry, self._settings.lease / 2)
                    await asyncio.sleep(pause)
                    continue
                except ApiError:
                    self._discovered_at = -math.inf
                self._poll_ended_at = self._clock.monotonic()

    async def require_no_rollback(self, watch: Watch, version: str, *, as_of: float) -> None:
        """After etcd is restored, a watch from a version that is now in the future just stays silent.

        Raises Expired then. An answer that another watch asked for after `as_of` is good enough.
        """
        if not version.isdecimal():
            return
        async with self._probing:
            if self._probed_at > as_of and self._version >= int(version):
                return
            asked_at = self._clock.monotonic()
            probe = Watch(watch.api_version, watch.kind, watch.namespace, fields=watch.fields, only=())
            async with contextlib.aclosing(self._kube.pages(probe, size=1)) as pages:
                current, _ = await anext(pages)
            if current.isdecimal():
                self._probed_at, self._version = asked_at, int(current)
                if self._version < int(version):
                    raise Expired(f"the cluster's version went back from {version} to {current}")
