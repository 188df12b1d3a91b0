"""One test's share of the sandbox: a namespace, a subject prefix and the processes that it starts."""

import re
import secrets
from pathlib import Path

from bus.sandbox import KUBEREACTOR
from tests import forks


class Stack:
    def __init__(self, box):
        self.box = box
        self.api = box.api
        self.events = box.api.events
        self.prefix = f"t{secrets.token_hex(4)}"
        self.namespace = f"test-{self.prefix}"
        self.env = {**box.env, "KUBEREACTOR_PREFIX": self.prefix, "KUBEREACTOR_NAMESPACES": self.namespace}
        self.processes = []
        self.api.namespace(self.namespace)

    def spawn(self, *args, env=None):
        label = "-".join(re.findall(r"\w+", " ".join(Path(arg).stem for arg in args[:2])))
        log = self.box.directory / f"{label[:60]}-{self.prefix}-{len(self.processes)}.log"
        self.processes.append(forks.Forked([*KUBEREACTOR, *args], log, {**self.env, **(env or {})}))
        return self.processes[-1].start()

    def cli(self, *args, env=None, input=None):
        return forks.run(*args, env={**self.env, **(env or {})}, input=input or "")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.processes:
            process.kill()
