"""Changes that a person has asked for, from their confirmation to their result.

An action holds the very writes or letters that its confirmation counted, and never looks for more.
"""

import asyncio
import dataclasses
import enum
import secrets
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import NamedTuple

from bus.admin.plans.plan import PlanEntry
from bus.console.trouble import Trouble, trouble_of
from bus.process.tasks import end_all

EXAMPLES = 10
"""How many of its items a confirmation lists."""
_OFFERED_FOR, _NEWS_FOR = 900.0, 6.0
_MOST_ACTIONS, _MOST_ITEMS = 100, 100_000


class Stage(enum.StrEnum):
    OFFERED = "offered"
    RUNNING = "running"
    DONE = "done"
    FAILED = "failed"


class Figure(NamedTuple):
    label: str
    value: int
    tone: str = ""


class Listing(NamedTuple):
    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[object]]


@dataclasses.dataclass(kw_only=True)
class Action:
    title: str
    """What is done to how many, such as "Purge 3 dead letters"."""
    back: str
    """The page that it came from."""
    work: Callable[["Action"], Awaitable[str]] | None
    """Returns what it did. It is dropped once it has begun, so it runs once."""
    consequence: str = ""
    is_dangerous: bool = False
    facts: Mapping[str, str] = dataclasses.field(default_factory=dict)
    tables: Sequence[Listing] = ()
    writes: Sequence[PlanEntry] = ()
    size: int = 0
    """How many items it holds."""
    id: str = dataclasses.field(default_factory=lambda: secrets.token_hex(8))
    offered_at: float = dataclasses.field(default_factory=time.monotonic)
    stage: Stage = Stage.OFFERED
    progress: tuple[int, int] = (0, 0)
    result: str = ""
    ended_at: float = 0
    warnings: list[str] = dataclasses.field(default_factory=list)
    """What did not go as asked, or will not happen yet. `work` adds them."""
    figures: Callable[[], Awaitable[list[Figure]]] | None = None
    """For a result that goes on changing."""
    trouble: Trouble | None = None

    @property
    def age(self) -> float:
        return time.monotonic() - self.offered_at

    def report(self, done: int, total: int) -> None:
        self.progress = (done, total)


class Actions:
    def __init__(self) -> None:
        self._actions: dict[str, Action] = {}
        self._running: set[asyncio.Task[None]] = set()

    def offer(self, action: Action) -> Action:
        """The oldest are forgotten, so that confirmations which nobody answers cannot fill the memory."""
        for old in [each for each in self._actions.values() if each.stage != Stage.RUNNING]:
            held = action.size + sum(each.size for each in self._actions.values())
            if len(self._actions) >= _MOST_ACTIONS or (old.size and held > _MOST_ITEMS):
                del self._actions[old.id]
        self._actions[action.id] = action
        return action

    def get(self, action_id: str) -> Action | None:
        action = self._actions.get(action_id)
        if action and action.stage == Stage.OFFERED and action.age > _OFFERED_FOR:
            del self._actions[action_id]
            return None
        return action

    def get_if_news(self, action_id: str) -> Action | None:
        """One that has only just ended, and that no later one can have undone."""
        latest = max(self._actions.values(), key=lambda each: each.ended_at, default=None)
        return (
            latest
            if latest and latest.id == action_id and time.time() < latest.ended_at + _NEWS_FOR
            else None
        )

    async def start(self, action: Action, patience: float) -> None:
        """Waits that many seconds for its end. It goes on when the browser leaves."""
        if work := action.work:
            action.work, action.stage = None, Stage.RUNNING
            task = asyncio.create_task(_perform(action, work))
            self._running.add(task)
            task.add_done_callback(self._running.discard)
            await asyncio.wait([task], timeout=patience)

    async def stop(self) -> None:
        await end_all(list(self._running))


async def _perform(action: Action, work: Callable[[Action], Awaitable[str]]) -> None:
    try:
        action.result, action.stage = await work(action), Stage.DONE
    except Exception as error:
        action.trouble, action.stage = trouble_of(error), Stage.FAILED
    action.ended_at = time.time()
