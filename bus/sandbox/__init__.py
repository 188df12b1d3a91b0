"""A real etcd, kube-apiserver and nats-server on loopback, for the demo and for tests."""

from bus.sandbox.api import Api, Object, RequestFailed
from bus.sandbox.binaries import binary
from bus.sandbox.box import Sandbox
from bus.sandbox.crds import minimal_crd
from bus.sandbox.process import (
    KUBEREACTOR,
    Process,
    clean_environment,
    free_port,
    interrupt_on_termination,
    wait_until,
)
from bus.sandbox.servers import ApiServer, Etcd, NatsServer, nats_cluster

__all__ = [
    "KUBEREACTOR",
    "Api",
    "ApiServer",
    "Etcd",
    "NatsServer",
    "Object",
    "Process",
    "RequestFailed",
    "Sandbox",
    "binary",
    "clean_environment",
    "free_port",
    "interrupt_on_termination",
    "minimal_crd",
    "nats_cluster",
    "wait_until",
]
