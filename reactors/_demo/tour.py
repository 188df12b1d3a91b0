"""`demo --console`: keeps a cluster busy, so that each page of the console has something to show."""

import itertools
import math
import random
import re
import time
from typing import NoReturn

from bus.cli.plugin import UserError, say
from bus.sandbox import Api, Object, Process, Sandbox, wait_until
from reactors._demo.scenes._tekton import failed_run, load, pod_of
from reactors._demo.scenes.termination import RUNNING

_SHOP = "reactors._demo.shop"
_CAST = (
    ("bridge",),
    ("run", f"{_SHOP}:autoscaler"),
    ("run", f"{_SHOP}:certificates"),
    ("run", f"{_SHOP}:previews", "--require-approval"),
    ("run", "termination", "--dry-run"),
)
_QUEUES = ("checkout", "emails", "invoices", "search", "thumbnails")
_INGRESSES = {
    "main": ("shop", "api", "admin", "*.previews", "*.tenants"),
    "busy": ("blog", "careers", "docs", "help", "partners", "press", "status"),
    "legacy": ("billing", "reports", "warehouse"),
}
_STEP = 0.5


def run(box: Sandbox) -> NoReturn:
    """Until KeyboardInterrupt."""
    queues = _furnish(box.api)
    processes = [box.spawn(*args, env={"KUBEREACTOR_RETRY": "0.25"}) for args in _CAST]
    processes.append(console := box.spawn("console", "--listen", "127.0.0.1:0"))

    def link() -> re.Match[str] | None:
        _require_running(processes)
        return re.search(r"The console is at .*\n", console.output())

    announcement = wait_until(link, "the console to start", 120)[0]
    say("For kubectl and kubereactor in a second terminal:")
    for name, value in box.env.items():
        say(f"export {name}={value}")
    say(f"{announcement}Ctrl-C stops everything.")
    steps = itertools.count()
    while True:
        _require_running(processes)
        _keep_busy(box.api, queues, next(steps))
        time.sleep(_STEP)


def _require_running(processes: list[Process]) -> None:
    for each in processes:
        if not each.running:
            raise UserError(f"{each.name} exited with code {each.returncode}. Its log ends: {each.tail(3)}")


def _furnish(api: Api) -> list[Object]:
    """Returns the queues."""
    for namespace in ("shop", "previews", "ci"):
        api.namespace(namespace)
    for number, state in enumerate(["merged", "open", "merged", "closed"] * 4, 412):
        api.create(_deployment("previews", f"pr-{number}", {"shop/preview": state, "shop/pull": str(number)}))
    for issuer, hosts in _INGRESSES.items():
        for host in hosts:
            api.create(_ingress(host, issuer))
    killed = {"terminated": {"exitCode": 137, "reason": "OOMKilled"}}
    for name, reason, steps in (
        ("build-api", "TaskRunTimeout", {"build": RUNNING}),
        ("build-web", "StepOOM", {"build": killed, "publish": RUNNING}),
        ("e2e-nightly", "TaskRunTimeout", {"test": RUNNING}),
    ):
        leaked = failed_run("ci", name, reason, steps)
        load(api, leaked, pod_of(leaked, "Running", steps))
    queues = []
    for name in _QUEUES:
        api.create(_deployment("shop", name, {"shop/workers": "yes"}))
        metadata = {"name": name, "namespace": "shop", "labels": {"shop/queue": "yes"}}
        queue = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"length": "0"}}
        queues.append(api.create(queue))
    return queues


def _keep_busy(api: Api, queues: list[Object], step: int) -> None:
    """The load comes in waves of about a minute. It changes only what nobody has deleted."""
    wave = (1 + math.sin(step / 18)) / 2
    for queue in queues:
        if random.random() < 0.15 + 0.6 * wave and api.refresh(queue):
            api.patch(queue, {"data": {"length": str(round(wave * 200 + random.uniform(0, 25)))}})
    if not step % 12:
        campaign = _ingress(f"campaign-{step // 12 % 10}", "main")
        if api.refresh(campaign):
            api.delete(campaign)
        api.create(campaign)


def _deployment(namespace: str, name: str, labels: dict[str, str]) -> Object:
    pod = {"metadata": {"labels": {"app": name}}, "spec": {"containers": [{"name": "app", "image": "shop"}]}}
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": name, "namespace": namespace, "labels": labels},
        "spec": {"selector": {"matchLabels": {"app": name}}, "template": pod},
    }


def _ingress(host: str, issuer: str) -> Object:
    return {
        "apiVersion": "networking.k8s.io/v1",
        "kind": "Ingress",
        "metadata": {"name": host.removeprefix("*."), "namespace": "shop", "labels": {"shop/issuer": issuer}},
        "spec": {"rules": [{"host": f"{host}.shop.example"}]},
    }
