"""kopf at its fastest: no peering, no Events posted, no log line per object, no client library loaded."""

import os
import sys
from typing import Any

if not os.environ.get("BENCH_CLIENT"):
    sys.modules["kubernetes"] = None  # type: ignore[assignment]

import kopf
import kopf.cli

from benchmarks.handlers.work import note

RESOURCE = ("kubeflow.org", "v1", "tfjobs")


@kopf.on.login()
async def login(**arguments: Any) -> kopf.ConnectionInfo | None:
    return kopf.login_with_kubeconfig(**arguments)


@kopf.on.startup()
async def configure(settings: kopf.OperatorSettings, **_: Any) -> None:
    settings.posting.enabled = False


async def handle(name: str, spec: kopf.Spec, **_: Any) -> None:
    note(name, spec["edit"])


for cause in (kopf.on.create, kopf.on.update) if sys.argv[1] == "durable" else (kopf.on.event,):
    cause(*RESOURCE)(handle)
kopf.cli.main(["run", "--standalone", "--quiet", "--namespace", os.environ["KUBEREACTOR_NAMESPACES"]])
