"""The status writer, as a user of kopf would write it: it needs no read, and no setting is changed."""

from typing import Any

import kopf

from benchmarks.handlers.work import note


@kopf.on.login()
async def login(**arguments: Any) -> kopf.ConnectionInfo | None:
    return kopf.login_with_kubeconfig(**arguments)


@kopf.on.create("kubeflow.org", "v1", "tfjobs")
@kopf.on.update("kubeflow.org", "v1", "tfjobs")
async def handle(name: str | None, spec: kopf.Spec, patch: kopf.Patch, **_: Any) -> None:
    note(str(name), spec["edit"])
    patch.status["observedEdit"] = spec["edit"]
