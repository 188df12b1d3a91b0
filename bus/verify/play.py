"""One run of a story."""

import dataclasses
import datetime
import inspect
import time
from collections.abc import Callable, Iterable
from typing import Any

from bus.api.bound import BoundReactor
from bus.api.reactor import Reactor
from bus.model.errors import UserError
from bus.model.objects import Object
from bus.model.settings import CoreSettings
from bus.verify import ends
from bus.verify.director import Director
from bus.verify.faults import Plan
from bus.verify.loop import Loop
from bus.verify.memory import Memory
from bus.verify.replica import Replica, Start
from bus.verify.trace import Step, Trace
from bus.verify.world import World


@dataclasses.dataclass
class Run:
    plan: Plan
    trace: Trace
    end: dict[str, Any] = dataclasses.field(default_factory=dict)
    troubles: dict[str, str] = dataclasses.field(default_factory=dict)
    """By its label, the error of the work that is dead or still failing."""
    objects: list[Object] = dataclasses.field(default_factory=list)
    has_timers: bool = False
    error: BaseException | None = None
    """What the story raised."""
    is_void: bool = False
    """The story could not go on without the reactor, so a user would have waited: it shows nothing."""


class Setup:
    def __init__(
        self,
        reactor: Reactor[Any],
        story: Callable[[World], object],
        objects: Iterable[Object] = (),
        *,
        settings: dict[str, Any] | None = None,
        now: datetime.datetime | None = None,
        installed_at: datetime.datetime | None = None,
        dry_run: bool = False,
        resources: Any = None,
    ) -> None:
        if not callable(story) or inspect.iscoroutinefunction(story):
            raise UserError("a story is a plain function that takes the world: def story(world): ...")
        self.bound = BoundReactor(reactor, CoreSettings(), settings, resources)
        # A wrong setting would otherwise fail every run alike, and so pass.
        _ = self.bound.settings
        self._story, self._objects = story, list(objects)
        self._memory = Memory(self.bound.handlers.values(), story)
        began = now.timestamp() if now else float(int(time.time()))
        self._start = Start(began, installed_at.timestamp() if installed_at else 0, dry_run)
        self.script: list[Step] = []
        self.is_patient = True

    def play(self, plan: Plan = (), *, shift: float = 0) -> Run:
        loop = Loop()
        replica = Replica(self.bound, self._start._replace(shift=shift), plan, loop, self._memory)
        director, run = Director(replica, plan, self.script, self.is_patient), Run(plan, replica.trace)
        try:
            returned = self._story(World(director, self._objects))
            director.end()
        except (KeyboardInterrupt, SystemExit):
            raise
        except BaseException as error:
            # pytest's own failures are no Exceptions.
            run.error, run.is_void = error, director.is_behind or bool(replica.queue.passed_over)
        else:
            run.has_timers = bool(replica.queue.unfinished())
            run.objects = list(replica.cluster.objects.values())
            run.end, run.troubles = ends.end_of(run.objects, returned), ends.troubles_of(replica.queue)
        finally:
            loop.cancel_tasks()
            loop.close()
            self._memory.reset()
        return run
