"""Child processes that inherit none of the user's settings and never outlive their parent."""

import atexit
import collections
import contextlib
import os
import random
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import BinaryIO, Self, TypeVar

T = TypeVar("T")

# -P keeps a `bus` or `reactors` folder in the working directory from shadowing ours.
KUBEREACTOR = (sys.executable, "-P", "-m", "bus")

_USER_SETTINGS = ("KUBECONFIG", "KUBERNETES_", "KUBEREACTOR_", "NATS_", "OTEL_", "ETCD")
_BELOW_EPHEMERAL_PORTS = range(15000, 32000)
_port_claims: collections.deque[socket.socket] = collections.deque()


def clean_environment(extra: Mapping[str, str] | None = None) -> dict[str, str]:
    """The environment without whatever could lead a child to the user's cluster, bus, collector or proxy."""
    kept = {
        name: value
        for name, value in os.environ.items()
        if not name.upper().startswith(_USER_SETTINGS) and not name.upper().endswith("_PROXY")
    }
    # With no KUBECONFIG at all, clients fall back to ~/.kube/config.
    return {**kept, "KUBECONFIG": os.devnull, "PYTHONUNBUFFERED": "1", **(extra or {})}


def wait_until(condition: Callable[[], T | None], what: str, timeout: float = 30) -> T:
    """Returns the first truthy value of `condition`, or raises `TimeoutError`."""
    deadline = time.monotonic() + timeout
    pause = 0.01
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout:g}s for {what}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.2)
    return value


def free_port() -> int:
    """A loopback port that no outgoing connection or other sandbox takes while its server is down."""
    for port in random.SystemRandom().sample(_BELOW_EPHEMERAL_PORTS, 200):
        # Holding the UDP port of the same number tells other sandboxes that it is spoken for.
        claim = socket.socket(type=socket.SOCK_DGRAM)
        try:
            claim.bind(("127.0.0.1", port))
            with socket.socket() as probe:
                probe.bind(("127.0.0.1", port))
        except OSError:
            claim.close()
            continue
        _port_claims.append(claim)
        if len(_port_claims) > 100:
            _port_claims.popleft().close()
        return port
    raise OSError("found no free port on 127.0.0.1")


@atexit.register
def _release_ports() -> None:
    for claim in _port_claims:
        claim.close()


def interrupt_on_termination() -> None:
    """Makes SIGTERM and a closed terminal unwind like Ctrl-C, so that clean-up has finished when we exit."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)


class ExitCommand:
    """Runs a shell command when this process dies, however it dies, unless revoked first.

    A shell waits for the end of a pipe that only we hold. Unlike Linux's parent-death signal, that works on
    any Unix and is not tied to the thread that started the child.
    """

    def __init__(self, script: str, *args: str) -> None:
        self._shell = subprocess.Popen(
            ["/bin/sh", "-c", f"read -r _; {script}", "sh", *args],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            process_group=0,
        )
        self.group = self._shell.pid
        """A process group that others can join. Its id is not reused before `revoke`."""

    def revoke(self) -> None:
        """Kills the shell and its whole group."""
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.group, signal.SIGKILL)
        self._shell.wait()
        if self._shell.stdin:
            self._shell.stdin.close()


class Process:
    """A command that can be stopped, killed and started again. All its output gathers in `log`."""

    def __init__(
        self, command: Sequence[str | Path], log: Path, env: Mapping[str, str] | None = None
    ) -> None:
        self.command = [str(word) for word in command]
        self.log = log
        self.env = dict(env or {})
        self._child: subprocess.Popen[bytes] | None = None
        self._will: ExitCommand | None = None

    @property
    def name(self) -> str:
        return self.log.stem

    @property
    def pid(self) -> int:
        if self._child is None:
            raise RuntimeError(f"{self.name} was never started")
        return self._child.pid

    @property
    def returncode(self) -> int | None:
        return self._child.poll() if self._child else None

    @property
    def running(self) -> bool:
        return self._child is not None and self._child.poll() is None

    def start(self) -> Self:
        if self.running:
            return self
        self.kill()
        self.log.parent.mkdir(parents=True, exist_ok=True)
        # The will comes first, so that there is no instant at which our death or Ctrl-C orphans the child.
        self._will = ExitCommand("kill -s KILL 0")
        with self.log.open("ab") as log:
            self._child = self._launch(clean_environment(self.env), log, self._will.group)
        return self

    def _launch(self, env: Mapping[str, str], log: BinaryIO, group: int) -> subprocess.Popen[bytes]:
        return subprocess.Popen(
            self.command, env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log, process_group=group
        )

    def stop(self, timeout: float = 15) -> int | None:
        """Sends SIGTERM, then SIGKILL after `timeout`. Returns the exit code."""
        if self._child and self.running:
            self._child.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._child.wait(timeout)
        self.kill()
        return self.returncode

    def kill(self) -> None:
        """Kills the command and the children that it started."""
        will, self._will = self._will, None
        if will:
            will.revoke()
        if self._child:
            # It may have left the group.
            self._child.kill()
            self._child.wait()

    def output(self) -> str:
        return self.log.read_text(errors="replace") if self.log.exists() else ""

    def tail(self, lines: int = 20) -> str:
        return "\n".join(self.output().splitlines()[-lines:])

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.kill()
