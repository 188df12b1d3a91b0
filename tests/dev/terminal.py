"""A user's folder and shell, in which `kubereactor dev` runs as the foreground job."""

import re
import subprocess
import sys
from pathlib import Path

from bus.sandbox import clean_environment, wait_until
from tests.demo.terminal import Job


class Terminal(Job):
    def __init__(self, line, folder, env=None, files=None):
        """`line` is for the shell, and its last command is `exec`ed. `files` are written first."""
        self.folder, self._seen = folder / "cwd", 0
        self._env = {"PATH": f"{Path(sys.executable).parent}:{clean_environment()['PATH']}", **(env or {})}
        (given := folder / "given").mkdir()
        for name, text in (files or {}).items():
            (given / name).write_text(text)
        *first, last = line.strip().splitlines()
        super().__init__(
            ["sh", "-ec", "\n".join(["cp -R ../given/. .", *first, f"exec {last}"])], folder, self._env
        )

    def expect(self, pattern, within=90):
        """Waits for it in what was printed since the last save, and returns the match."""

        def found():
            has_ended = self._child.poll() is not None
            match = re.search(pattern, self.output()[self._seen :])
            assert match or not has_ended, f"it ended without {pattern!r}"
            return match

        return wait_until(found, repr(pattern), within)

    def save(self, name, text):
        """By rename, as many editors do."""
        self._seen = len(self.output())
        (self.folder / "draft").write_text(text)
        (self.folder / "draft").replace(self.folder / name)

    def edit(self, name, old, new):
        text = (self.folder / name).read_text()
        assert old in text
        self.save(name, text.replace(old, new))

    def second(self, line):
        """Runs this in another terminal, into which the exports were pasted."""
        self.expect_start()
        exports = re.findall(r"^export .*", self.output(), re.MULTILINE)
        done = subprocess.run(
            ["sh", "-ec", "\n".join([*exports, line])],
            cwd=self.folder,
            env=clean_environment(self._env),
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def expect_start(self):
        self.wait_for("Ctrl-C stops everything")

    def stop(self, number):
        self.send(number)
        assert self.wait() == 0
        assert self.command_lines() == []
        assert list(self._temporary.iterdir()) == []


def blocks(page, language):
    text = (Path(__file__).parents[2] / page).read_text()
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def expect_as_shown(terminal, shown):
    """Each line of a page's sample output, but for its times."""
    for line in shown.splitlines():
        untimed = re.escape(re.sub(r"^\d\d:\d\d:\d\d ", "", line))
        terminal.expect(untimed.replace(re.escape("in 1s"), r"in [\d.]+s"))
