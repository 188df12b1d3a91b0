"""The time, as an argument, so that the protocol can run on a virtual clock."""

import dataclasses
import time
from collections.abc import Callable


@dataclasses.dataclass(frozen=True)
class Clock:
    now: Callable[[], float] = time.time
    """For times that are stored, such as when a timer is due."""
    monotonic: Callable[[], float] = time.monotonic
    """For leases. Unlike the event loop's clock, it moves on while a handler blocks the loop."""
