"""A process of `dev`. Unlike the sandbox's, it gets the user's settings, and its output is shown."""

import multiprocessing
import os
import subprocess
import threading
from collections.abc import Callable, Iterator, Sequence

from bus.sandbox.process import ExitCommand

_LONGEST_LINE = 2**22


class Child:
    """It dies with us, however we die, and so do the processes that it starts."""

    def __init__(
        self, command: Sequence[str], on_line: Callable[[str], None], *, talks: bool = False
    ) -> None:
        """One that `talks` gets its end of our connection as a last argument."""
        self._connection, theirs = multiprocessing.Pipe()
        self._will = ExitCommand("kill -s KILL 0")
        self._is_killed = False
        with theirs:
            shared = [theirs.fileno()] if talks else []
            self._process = subprocess.Popen(
                [*command, *map(str, shared)],
                env={**os.environ, "PYTHONUNBUFFERED": "1"},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                pass_fds=shared,
                process_group=self._will.group,
            )
        self._reader = threading.Thread(target=self._read, args=(on_line,), daemon=True)
        self._reader.start()

    def _read(self, on_line: Callable[[str], None]) -> None:
        assert self._process.stdout
        with self._process.stdout as output:
            while line := output.readline(_LONGEST_LINE):
                on_line(line.decode(errors="replace").rstrip("\r\n"))

    @property
    def exit_code(self) -> int | None:
        return self._process.poll()

    def send(self, message: object) -> None:
        try:
            self._connection.send(message)
        except ConnectionError:
            # `exit_code` tells of it.
            return

    def messages(self) -> Iterator[object]:
        """Those that have arrived."""
        try:
            while self._connection.poll():
                yield self._connection.recv()
        except (EOFError, OSError):
            return

    def kill(self) -> None:
        """Returns once its last words are shown."""
        if not self._is_killed:
            self._is_killed = True
            self._will.revoke()
            # It may have left the group.
            self._process.kill()
            self._process.wait()
            self._connection.close()
            self._reader.join(0.5)
