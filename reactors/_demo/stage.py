"""What a scene works with."""

import textwrap
from collections.abc import Callable, Generator, Mapping
from typing import TypeVar

from bus.cli.plugin import say
from bus.sandbox import Process, Sandbox, wait_until

T = TypeVar("T")

# A scene yields once, with its reactor's settings. The processes are running when it resumes.
Script = Generator[Mapping[str, str], None, None]


class SceneFailed(Exception):
    """A scene did not see its result."""


class Stage:
    def __init__(self, box: Sandbox, namespace: str) -> None:
        self.box = box
        self.api = box.api
        self.namespace = namespace
        self.processes: dict[str, Process] = {}
        self.api.namespace(namespace)

    def say(self, text: str) -> None:
        """Tells what the scene does next."""
        say(textwrap.indent(text, "  "))

    def show(self, text: str) -> None:
        """Quotes something read from the cluster."""
        for line in text.splitlines():
            say(textwrap.fill(line, 110, initial_indent="       ", subsequent_indent="         "))

    def expect(self, what: str, condition: Callable[[], T | None], timeout: float = 60) -> T:
        """Waits until `condition` is truthy and returns its value. Otherwise the scene fails."""

        def seen() -> T | None:
            for name, process in self.processes.items():
                if not process.running:
                    raise SceneFailed(f"{name} exited with code {process.returncode}")
            return condition()

        try:
            value = wait_until(seen, f"this: {what}", timeout)
        except TimeoutError as error:
            raise SceneFailed(str(error)) from error
        say(f"  [ok] {what}")
        return value
