"""One line on stderr that says how far a long job is and when it will end. Only a terminal gets it."""

import contextlib
import shutil
import sys
import time
from collections.abc import Callable, Iterator

from bus.model.text import span_of_time

_QUIET_FOR, _REDRAWN_EVERY = 0.5, 0.2
_ERASE = "\r\x1b[K"


def progress_line(label: str, done: int, total: int, elapsed: float) -> str:
    done = min(max(done, 0), total)
    left = f", about {span_of_time(elapsed * (total - done) / done)} left" if 0 < done < total else ""
    return f"{label}: {done:,} of {total:,}{left}"


@contextlib.contextmanager
def progress(label: str) -> Iterator[Callable[[int, int], None]]:
    """Gives the function to call with what is done and the total. The line goes at the end of the block."""
    began, is_terminal = time.monotonic(), sys.stderr.isatty()
    next_at, is_shown = began + _QUIET_FOR, False

    def report(done: int, total: int) -> None:
        nonlocal next_at, is_shown
        if is_terminal and (now := time.monotonic()) >= next_at:
            next_at, is_shown = now + _REDRAWN_EVERY, True
            line = progress_line(label, done, total, now - began)[: shutil.get_terminal_size().columns - 1]
            print(_ERASE + line, end="", file=sys.stderr, flush=True)

    try:
        yield report
    finally:
        if is_shown:
            print(_ERASE, end="", file=sys.stderr, flush=True)
