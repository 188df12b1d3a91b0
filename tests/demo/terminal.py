"""Runs a command as a shell's foreground job, and finds what it leaves behind."""

import contextlib
import os
import signal
import subprocess

import psutil

from bus.sandbox import clean_environment, wait_until


class Job:
    """It gets a working directory and a TMPDIR of its own. Every descendant inherits both."""

    def __init__(self, command, folder, env=None):
        self._cwd, self._temporary, self._log = folder / "cwd", folder / "tmp", folder / "output"
        for each in (self._cwd, self._temporary):
            each.mkdir()
        with self._log.open("w") as log:
            self._child = subprocess.Popen(
                command,
                cwd=self._cwd,
                env=clean_environment({"TMPDIR": str(self._temporary), **(env or {})}),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )

    def output(self):
        return self._log.read_text()

    def wait_for(self, text):
        wait_until(lambda: text in self.output() or self._child.poll() is not None, repr(text), 180)
        assert text in self.output()

    def send(self, number):
        """To the whole job, as a terminal does."""
        os.killpg(self._child.pid, number)

    def wait(self):
        return self._child.wait(280)

    def processes(self):
        found = psutil.process_iter(["cwd", "cmdline"])
        return [each for each in found if each.info["cwd"] == str(self._cwd.resolve())]

    def command_lines(self):
        return [" ".join(each.info["cmdline"] or ()) for each in self.processes()]

    def leftovers(self):
        return [*self.command_lines(), *self._temporary.iterdir(), *self._cwd.iterdir()]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.processes():
            with contextlib.suppress(psutil.NoSuchProcess):
                process.send_signal(signal.SIGKILL)
        self._child.wait()
        print(self.output())
