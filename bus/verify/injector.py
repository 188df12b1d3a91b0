"""The backend of one attempt: it notes each effect, and makes the planned faults happen to them."""

import asyncio
import inspect
import os
import sysconfig
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bus.ctx.backend import Wrapper
from bus.model import effects
from bus.model.errors import ExecFailed, HttpError, Unavailable
from bus.model.objects import Ref
from bus.verify import faults
from bus.verify.trace import Attempted, Performed

if TYPE_CHECKING:
    from bus.verify.replica import Replica

_OURS = f"{Path(__file__).parents[1]}{os.sep}"
_EVENT_LOOP = f"{Path(asyncio.__file__).parent}{os.sep}events.py"
_CONTEXTLIB = f"{sysconfig.get_path('stdlib')}{os.sep}contextlib.py"
_AFTER_THE_EFFECT = ("crash-after", "crash-and-stay-down", "crash-with-stale-bus", "lost-reply")


class Crash(BaseException):
    """Not an Exception, since no handler can catch the end of its process."""


class Injector(Wrapper):
    def __init__(self, replica: "Replica", attempt: Attempted) -> None:
        super().__init__(replica.cluster)
        self._replica, self._attempt = replica, attempt
        self.has_crashed = self.was_disturbed = False
        self.stopped: asyncio.Future[None] = replica.loop.create_future()
        """Done when the attempt has ended, or waits for `resumed`."""
        self.resumed = asyncio.Event()
        self.resumed.set()

    def stop(self, *_: object) -> None:
        if not self.stopped.done():
            self.stopped.set_result(None)

    async def perform(self, effect: effects.Effect[Any]) -> Any:
        if self.has_crashed:
            # Neither a `finally` nor another task of a dead process does anything.
            raise Crash
        replica, trace = self._replica, self._replica.trace
        number, place = len(trace.effects) + 1, _callers_line()
        performed = Performed(number, len(trace.steps), effect, place, self._attempt, replica.has_rivals())
        if isinstance(effect, effects.ClusterWrite) and not isinstance(effect, effects.Report):
            performed.is_watched = bool(replica.bound.routes_of_kind(replica.cluster.placed(effect.subject)))
        trace.effects.append(performed)
        self._attempt.effects.append(performed)
        fault = replica.faults_of_effects.get(number, "")
        performed.fault = faults.OF_EFFECTS.get(fault, "")
        if fault in ("interleave", "overtake"):
            replica.is_held |= fault == "overtake"
            self.resumed.clear()
            self.stop()
        await self.resumed.wait()
        trace.lines.append(performed)
        if fault == "conflict":
            self._touch(effect)
        if fault in ("crash-before", "outage"):
            raise self._failure(fault, effect)
        try:
            result = await self._perform(effect)
            performed.was_made = True
            if isinstance(effect, effects.Call) and effect.writes:
                performed.answer = result
        except Exception as error:
            performed.error = type(error).__name__
            if fault not in _AFTER_THE_EFFECT:
                raise
        if fault in _AFTER_THE_EFFECT:
            if fault == "crash-with-stale-bus":
                replica.bridge.lagging.update(after["kind"] for _, after, _ in replica.cluster.changes)
            replica.is_held |= fault == "crash-and-stay-down"
            raise self._failure(fault, effect)
        if fault == faults.SLOW:
            replica.lose_time()
        return result

    async def _perform(self, effect: effects.Effect[Any]) -> Any:
        replica = self._replica
        if isinstance(effect, effects.ListCached) and not replica.has_fresh_cache:
            return replica.bridge.read(effect)
        if isinstance(effect, effects.GetRecord):
            return replica.queue.record_of(effect.route, effect.tail)
        if isinstance(effect, effects.Call | effects.Exec):
            with replica.memory.watching(is_handler=False):
                return await self.inner.perform(effect)
        return await self.inner.perform(effect)

    def _touch(self, effect: effects.Effect[Any]) -> None:
        self.was_disturbed = True
        before = effect.before if isinstance(effect, effects.ClusterWrite) else None
        if before and (live := self._replica.cluster.find(Ref.of(before))):
            self._replica.cluster.write(live)

    def _failure(self, fault: str, effect: effects.Effect[Any]) -> BaseException:
        """What the live backend would raise."""
        self.was_disturbed = True
        self._replica.lose_time()
        if faults.is_of(fault, "crash"):
            self.has_crashed = True
            return Crash()
        if isinstance(effect, effects.Http):
            return HttpError(f"no reply from {effect.host}", passing=True, unsent=fault == "outage")
        if isinstance(effect, effects.Exec) and fault != "outage":
            return ExecFailed("the connection was lost", reason="Disconnected")
        if isinstance(effect, effects.Call):
            return ConnectionError("the connection was lost")
        return Unavailable("the connection was lost")


def _callers_line() -> str:
    frame = inspect.currentframe()
    while frame and (file := frame.f_code.co_filename) != _EVENT_LOOP:
        if not file.startswith(_OURS) and file != _CONTEXTLIB:
            return f"{file}:{frame.f_lineno}"
        frame = frame.f_back
    return ""
