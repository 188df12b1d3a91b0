"""`python -m tests.deploy.measure [OBJECTS]`: the memory and CPU that the installed processes use."""

import concurrent.futures
import json
import os
import sys
import time

import psutil

from benchmarks.memory import peak_bytes
from bus.cli.output import say_table
from bus.sandbox import Sandbox, interrupt_on_termination, wait_until
from reactors._demo.scenes import _tekton
from reactors._demo.scenes._shinyproxy import IDLE, Operator, Server
from reactors._demo.scenes._training import spec_with
from tests import forks
from tests.deploy.generated import REACTORS
from tests.deploy.install import REGISTRATION, install
from tests.deploy.pods import Node
from tests.reporting.armada import pod

QUIET_SECONDS = 60


def create_objects(api, number):
    """An invalid job, an Armada pod, and a failed TaskRun. One in ten of those has a pod that lives on."""
    metadata = {"name": f"object-{number}", "namespace": "default"}
    job = {"apiVersion": "kubeflow.org/v1", "kind": "TFJob", "metadata": metadata}
    api.create(job | {"spec": spec_with("tensorlow")})
    armada = pod(run=f"run-{number}")
    api.create(armada | {"metadata": armada["metadata"] | metadata | {"uid": None}})
    states = {"build": {"running": {"startedAt": "2025-01-01T10:00:00Z"}}}
    run = _tekton.failed_run("default", metadata["name"], "TaskRunTimeout", states)
    _tekton.load(api, run, None if number % 10 else _tekton.pod_of(run, "Running", states))


def cpu_seconds(pods):
    return [sum(psutil.Process(each.pid).cpu_times()[:2]) for each in pods]


def peak_mib(each):
    return peak_bytes(each.pid) // 2**20


def quiet_millicores(pods):
    before = cpu_seconds(pods)
    time.sleep(QUIET_SECONDS)
    return [
        round((now - then) / QUIET_SECONDS * 1000)
        for then, now in zip(before, cpu_seconds(pods), strict=True)
    ]


def main(count):
    interrupt_on_termination()
    os.environ.update(forks.NO_FORK)
    with Sandbox() as box, Node(box, box.directory / "node") as node, Server(IDLE) as shiny:
        install(box, box.directory, enable=[REGISTRATION])
        pods = [*node.start_nats(), *(node.start(name).wait_until_ready() for name in ("bridge", *REACTORS))]
        bridge = pods[1]

        def is_settled():
            replies = [bridge.get(f"/due/{name}") for name in REACTORS]
            return all(status == 200 and json.loads(body)["due"] == 0 for status, body in replies)

        wait_until(is_settled, "an empty install to settle", 120)
        empty = list(zip(quiet_millicores(pods), map(peak_mib, pods), strict=True))

        # The bridge is away, so that it finds everything at once, as on a first install.
        bridge.stop()
        with concurrent.futures.ThreadPoolExecutor(4) as pool:
            list(pool.map(lambda number: create_objects(box.api, number), range(count)))
        for number in range(count // 100):
            box.api.namespace(f"shiny-{number}")
            operator = Operator(box.api, f"shiny-{number}", "apps")
            for version in ("old", "new"):
                operator.roll_out(operator.spec(version), shiny.address)
        proxy = {"name": "inverse-proxy-config", "namespace": "kubeflow"}
        box.api.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": proxy})
        bridge.start()
        wait_until(lambda: not is_settled() and bridge.passes("readinessProbe"), "the bridge", 120)
        wait_until(
            lambda: len(box.api.events({"kind": "TFJob", "metadata": {"name": "object-0"}})), "work", 3600
        )
        wait_until(is_settled, "the backlog to be worked off", 3600)
        loaded = zip(quiet_millicores(pods), map(peak_mib, pods), map(round, cpu_seconds(pods)), strict=True)
        header = ("PROCESS", "EMPTY mCPU", "EMPTY MiB", "LOADED mCPU", "PEAK MiB", "CPU SECONDS")
        say_table(header, ((each.name, *a, *b) for each, a, b in zip(pods, empty, loaded, strict=True)))


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 5000)
