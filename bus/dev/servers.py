"""The servers behind `dev`. Its bus is always its own, so it never meets a deployed reactor there."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from bus.kube import kubeconfig
from bus.model.errors import UserError
from bus.sandbox import Process, Sandbox
from bus.sandbox.process import ExitCommand
from bus.sandbox.servers import PrivateNatsServer

_OF_ANOTHER_BUS = (
    "NATS_",
    "KUBEREACTOR_LISTEN",
    "KUBEREACTOR_ADMISSION_LISTEN",
    "KUBEREACTOR_STREAM_REPLICAS",
    "KUBEREACTOR_GATEWAY_SECRETS",
)
_OF_ANOTHER_CLUSTER = ("KUBECONFIG", "KUBERNETES_", "KUBEREACTOR_CONTEXT")


class Servers(NamedTuple):
    directory: Path
    processes: list[Process]
    exports: dict[str, str]
    """What a second terminal needs."""
    box: Sandbox | None = None


@contextlib.contextmanager
def sandboxed(*, controllers: bool) -> Iterator[Servers]:
    """Points this process's environment at a new sandbox."""
    _unset(_OF_ANOTHER_BUS + _OF_ANOTHER_CLUSTER)
    with Sandbox(controllers=controllers) as box:
        processes = [each for each in (box.etcd, box.apiserver, box.nats, box.controllers) if each]
        yield Servers(box.directory, processes, _exported(box.env), box)


@contextlib.contextmanager
def beside_a_cluster(context: str) -> Iterator[Servers]:
    """Points this process's environment at a new NATS, and keeps it with the cluster that it names now."""
    if not (files := os.environ.get("KUBECONFIG")):
        raise UserError("--cluster needs KUBECONFIG, since ~/.kube/config is never used unasked")
    # Otherwise a reload would follow a `kubectl config use-context`.
    cluster = {"KUBECONFIG": files, "KUBEREACTOR_CONTEXT": kubeconfig.choose(context).context}
    _unset(_OF_ANOTHER_BUS)
    with contextlib.ExitStack() as cleanup:
        directory = Path(tempfile.mkdtemp(prefix="kubereactor-dev-"))
        cleanup.callback(ExitCommand('sleep 1; rm -rf -- "$1"', str(directory)).revoke)
        cleanup.callback(shutil.rmtree, directory, ignore_errors=True)
        # It will hold the objects of a real cluster.
        nats = PrivateNatsServer(directory)
        cleanup.callback(nats.kill)
        yield Servers(directory, [nats.start()], _exported(cluster | {"NATS_URL": nats.url}))


def _unset(starts: tuple[str, ...]) -> None:
    for name in [each for each in os.environ if each.startswith(starts)]:
        del os.environ[name]


def _exported(variables: dict[str, str]) -> dict[str, str]:
    os.environ.update(variables)
    prefix = os.environ.get("KUBEREACTOR_PREFIX")
    return variables | ({"KUBEREACTOR_PREFIX": prefix} if prefix else {})
