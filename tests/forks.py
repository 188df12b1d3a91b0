"""Starts `kubereactor` as a fork of a process that has imported it. Imports were half of the tests' CPU time.

A fork is a real process with its own pid, variables, files and signals. It only starts with more modules
loaded, so a test of imports or of memory adds `NO_FORK` to its variables.
"""

import atexit
import contextlib
import functools
import json
import os
import select
import signal
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

from bus.sandbox import KUBEREACTOR, Process, clean_environment
from bus.sandbox.process import ExitCommand

NO_FORK = {"PYTHONSAFEPATH": "no fork"}
_READ_AT_THE_START = ("PYTHON", "SSL_", "LANG", "LC_", "TZ")
_LAG = str(Path(__file__).with_name("lag.py"))

lagging = ()
"""The commands that `--lag` slows down."""


def _read_at_the_start(env):
    return {name: value for name, value in env.items() if name.startswith(_READ_AT_THE_START)}


_USUAL = clean_environment()


@functools.cache
def _server():
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    command = [sys.executable, "-P", Path(__file__).with_name("fork_server.py"), str(theirs.fileno())]
    with theirs:
        # Pipes, since Python looks at its standard files only once, to see whether they can seek.
        pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE) | {"stderr": subprocess.STDOUT}
        server = subprocess.Popen(command, env=_USUAL, pass_fds=[theirs.fileno()], process_group=0, **pipes)
    atexit.register(_end, ours, server)
    return ours, server


def _end(requests, server):
    with requests, server:
        server.kill()


def _can_fork(command, env):
    is_ours = tuple(command[: len(KUBEREACTOR)]) == KUBEREACTOR
    return is_ours and _read_at_the_start(env) == _read_at_the_start(_USUAL)


class _Fork:
    """As much of a `Popen` as `Process` uses."""

    def __init__(self, command, env, standard_files, group, folder=None):
        self._command, self.returncode = command, None
        request = {"args": command[len(KUBEREACTOR) :], "env": env, "group": group}
        request["folder"] = str(folder or Path.cwd())
        request["run_first"] = _LAG if set(request["args"][:1]) & set(lagging) else None
        requests, server = _server()
        self._report, theirs = os.pipe()
        files = [theirs, *(each.fileno() for each in standard_files)]
        socket.send_fds(requests, [json.dumps(request).encode()], files)
        os.close(theirs)
        if not (pid := os.read(self._report, 16)):
            server.kill()
            raise ChildProcessError(f"cannot fork: {server.stdout.read().decode()}")
        self.pid = int(pid)

    def wait(self, timeout=None):
        if self.returncode is None:
            (waiting := select.poll()).register(self._report)
            if not waiting.poll(timeout and 1000 * timeout):
                raise subprocess.TimeoutExpired(self._command, timeout)
            self.returncode = int(os.read(self._report, 16))
            os.close(self._report)
        return self.returncode

    def poll(self):
        with contextlib.suppress(subprocess.TimeoutExpired):
            return self.wait(0)

    def terminate(self, number=signal.SIGTERM):
        if self.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def kill(self):
        self.terminate(signal.SIGKILL)


class Forked(Process):
    """Any other command, and one with variables that Python reads at its start, starts as usual."""

    def _launch(self, env, log, group):
        if not _can_fork(self.command, env):
            return super()._launch(env, log, group)
        with Path(os.devnull).open("rb") as nothing:
            return _Fork(self.command, env, (nothing, log, log), group)


def run(*args, env=None, input="", cwd=None, timeout=120):
    """`subprocess.run` of `kubereactor ARGS`, with its output as text."""
    command, env = [*KUBEREACTOR, *map(str, args)], clean_environment(env)
    if not _can_fork(command, env):
        options = {"env": env, "input": input, "cwd": cwd, "timeout": timeout}
        return subprocess.run(command, capture_output=True, text=True, **options)
    with contextlib.ExitStack() as stack:
        stdin, *output = files = [stack.enter_context(tempfile.TemporaryFile("w+")) for _ in range(3)]
        stdin.write(input)
        stdin.seek(0)
        stack.callback((will := ExitCommand("kill -s KILL 0")).revoke)
        code = _Fork(command, env, files, will.group, cwd).wait(timeout)
        for each in output:
            each.seek(0)
        return subprocess.CompletedProcess(command, code, *(each.read() for each in output))
