"""Stops a process without ending it, as a stalled node would."""

import os
import signal
from pathlib import Path

from bus.sandbox import wait_until


def freeze(pid):
    """The signal is only queued. Until its last thread has stopped, a busy server can still answer."""

    def is_frozen():
        try:
            stats = [each.read_text() for each in Path(f"/proc/{pid}/task").glob("*/stat")]
        except (FileNotFoundError, ProcessLookupError):
            return False
        return all(each.rpartition(") ")[2][0] == "T" for each in stats)

    os.kill(pid, signal.SIGSTOP)
    wait_until(is_frozen, "every thread to stop")
