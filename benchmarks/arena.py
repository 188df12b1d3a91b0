"""One measurement's objects, processes and bus, on a sandbox that all measurements share."""

import concurrent.futures
import contextlib
import secrets
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Self

import psutil

from benchmarks import bulk, go, memory
from bus.model.objects import Object
from bus.sandbox import KUBEREACTOR, NatsServer, Process, Sandbox, wait_until

OURS, DURABLE, FIRE_AND_FORGET = CONTENDERS = ("kubereactor", "kopf durable", "kopf fire-and-forget")
BARE, GO = LIMITS = ("bare loop", "client-go")
"""These only write statuses."""
_ROOT = Path(__file__).resolve().parents[1]
_PATIENCE = 300


def job(namespace: str, number: int, container: str = "tensorflow") -> Object:
    """A valid TFJob of about 2 kB."""
    spec = {
        "name": container,
        "image": "registry.example/team/train:2.17",
        "command": ["python", "/opt/model/train.py", "--batch-size=64", "--learning-rate=0.001"],
        "env": [{"name": f"OPTION_{n}", "value": f"value-{n}-{number:06}"} for n in range(12)],
        "resources": {"limits": {"cpu": "2", "memory": "4Gi"}, "requests": {"cpu": "1", "memory": "2Gi"}},
    }
    role = {"replicas": 1, "restartPolicy": "OnFailure", "template": {"spec": {"containers": [spec]}}}
    return {
        "apiVersion": "kubeflow.org/v1",
        "kind": "TFJob",
        "metadata": {"name": f"job-{number:06}", "namespace": namespace, "labels": {"team": "research"}},
        "spec": {"edit": 0, "tfReplicaSpecs": {"Chief": role, "Worker": role}},
    }


def shipped_nats(directory: Path) -> NatsServer:
    """With the limits and the syncing of `deploy/`, but not its users."""
    server = NatsServer(directory)
    shipped = (_ROOT / "deploy/core/nats/nats.conf").read_text()
    config = shipped[shipped.index("max_payload") : shipped.index("include")].replace(
        "/data", str(server.data)
    )
    addresses = f'listen: "127.0.0.1:{server.port}"\nhttp: "127.0.0.1:{server.monitor_port}"\n'
    server.config_file.write_text(addresses + config)
    return server


class Arena:
    def __init__(self, box: Sandbox, contender: str = OURS, *, writes: bool = False, **env: str) -> None:
        """With `writes`, the handler is the status writer. Otherwise it only notes that it was called."""
        self.box, self.contender, self._writes = box, contender, writes
        self.namespace = f"bench-{secrets.token_hex(4)}"
        self._directory = box.directory / self.namespace
        self.nats = shipped_nats(self._directory)
        self._log = self._directory / "handled"
        self._log.touch()
        self._read_up_to = 0
        self.handled: dict[tuple[str, int], float] = {}
        """When each edit of each object first reached the handler."""
        self.calls = 0
        self.processes: dict[str, Process] = {}
        self.env = box.env | env
        self.env |= {"NATS_URL": self.nats.url, "KUBEREACTOR_NAMESPACES": self.namespace}
        self.env |= {"BENCH_LOG": str(self._log), "PYTHONPATH": str(_ROOT)}

    def __enter__(self) -> Self:
        self.box.api.namespace(self.namespace)
        if self.contender == OURS:
            self.processes["nats-server"] = self.nats.start()
        return self

    def __exit__(self, *_: object) -> None:
        for process in self.processes.values():
            process.kill()
        bulk.unload(self.box, job(self.namespace, 0))
        self.wait_for_calm()

    def load(self, jobs: Iterable[Object] | int) -> None:
        bulk.load(self.box, (job(self.namespace, n) for n in range(jobs)) if isinstance(jobs, int) else jobs)
        self.wait_for_calm()

    def wait_for_calm(self) -> None:
        """Until the servers have digested the set-up, so that it is not charged to a contender."""
        servers = [psutil.Process(each.pid) for each in (self.box.etcd, self.box.apiserver)]
        with contextlib.suppress(TimeoutError):
            wait_until(lambda: sum(each.cpu_percent(0.2) for each in servers) < 15, "calm", 30)

    def spawn(self, name: str, *command: str, **env: str) -> Process:
        self.processes[name] = Process(command, self._directory / f"{name}.log", self.env | env).start()
        return self.processes[name]

    def start_bridge(self) -> Process:
        return self.spawn("bridge", *KUBEREACTOR, "bridge")

    def start_handler(self, name: str = "reactor") -> Process:
        if self.contender == OURS:
            module = "status_ours" if self._writes else "ours"
            return self.spawn(name, *KUBEREACTOR, "run", f"benchmarks.handlers.{module}:reactor")
        if self.contender == GO:
            return self.spawn("go", str(go.controller()))
        if self.contender == BARE:
            command = (sys.executable, "-m", "benchmarks.handlers.status_bare")
            return self.spawn("bare", *command, BENCH_CA=str(self.box.apiserver.certificate))
        if self._writes:
            options = (
                "--standalone",
                "--namespace",
                self.namespace,
                "-m",
                "benchmarks.handlers.status_theirs",
            )
            return self.spawn("kopf", sys.executable, "-m", "kopf", "run", *options)
        return self.spawn("kopf", sys.executable, "-m", "benchmarks.handlers.theirs", self.contender[5:])

    def start(self) -> float:
        """Returns the time at which it started."""
        began = time.time()
        if self.contender == OURS:
            self.start_bridge()
        self.start_handler()
        return began

    def wait_for(self, count: int) -> float:
        """Returns the time at which the handler had seen that many different edits."""
        self.wait_until(lambda: len(self.read()) >= count)
        return sorted(self.handled.values())[count - 1]

    def wait_until(self, finished: Callable[[], bool]) -> None:
        deadline = time.monotonic() + _PATIENCE
        while not finished():
            for name, process in self.processes.items():
                if not process.running or time.monotonic() > deadline:
                    raise RuntimeError(f"stuck with {len(self.read())} handled; {name}: {process.tail()}")
            time.sleep(0.1)

    def read(self) -> dict[tuple[str, int], float]:
        with self._log.open("rb") as log:
            log.seek(self._read_up_to)
            lines = [line for line in log.readlines() if line.endswith(b"\n")]
        self._read_up_to += sum(map(len, lines))
        self.calls += len(lines)
        for name, edit, at in map(bytes.split, lines):
            self.handled.setdefault((name.decode(), int(edit)), float(at))
        return self.handled

    def edit(self, number: int, edit: int) -> None:
        self.box.api.patch(job(self.namespace, number), {"spec": {"edit": edit}})

    def burst(self, count: int, edit: int) -> None:
        with concurrent.futures.ThreadPoolExecutor(8) as pool:
            list(pool.map(lambda number: self.edit(number, edit), range(count)))

    def cpu(self, *names: str) -> float:
        """Seconds used so far, by these processes or by all of the contender's."""
        return sum(
            sum(psutil.Process(self.processes[name].pid).cpu_times()[:2]) for name in names or self.processes
        )

    def cpu_of_the_cluster(self) -> float:
        return sum(
            sum(psutil.Process(each.pid).cpu_times()[:2]) for each in (self.box.etcd, self.box.apiserver)
        )

    def peak_memory(self, name: str) -> float:
        """In MB."""
        return memory.peak_bytes(self.processes[name].pid) / 1e6

    def resident_memory(self) -> float:
        """Of all the contender's processes now, in MB."""
        return sum(psutil.Process(each.pid).memory_info().rss for each in self.processes.values()) / 1e6

    def mapped_memory(self) -> float:
        """The part of that which is pages of programs and libraries, and which the kernel can drop."""
        return sum(psutil.Process(each.pid).memory_info().shared for each in self.processes.values()) / 1e6
