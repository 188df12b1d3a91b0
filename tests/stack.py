"""One test's share of the sandbox: a namespace, a subject prefix and the processes that it starts."""

import secrets
import subprocess

from bus.sandbox import KUBEREACTOR, clean_environment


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
        process = self.box.spawn(*args, env={**self.env, **(env or {})})
        self.processes.append(process)
        return process

    def cli(self, *args, env=None, input=None):
        return subprocess.run(
            [*KUBEREACTOR, *map(str, args)],
            env=clean_environment({**self.env, **(env or {})}),
            input=input or "",
            capture_output=True,
            text=True,
            timeout=120,
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.processes:
            process.kill()
