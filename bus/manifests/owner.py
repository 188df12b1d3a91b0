"""The names and labels of generated objects. The components in deploy/ select by these."""

import dataclasses

from bus.model import standalone
from bus.model.install import USUAL_NAMESPACE, named_namespace
from bus.model.objects import Object


@dataclasses.dataclass(frozen=True)
class Owner:
    """The bridge or one reactor."""

    name: str
    is_standalone: bool = False
    """Its pod is its own bridge."""

    @property
    def namespace(self) -> str:
        if self.is_standalone:
            return named_namespace() or standalone.name_of(self.name)
        return named_namespace() or USUAL_NAMESPACE

    @property
    def component(self) -> str:
        if self.is_standalone:
            return standalone.COMPONENT
        return "bridge" if self == BRIDGE else "reactor"

    @property
    def full_name(self) -> str:
        return f"kubereactor-{self.name}"

    @property
    def selector(self) -> dict[str, str]:
        return {"app.kubernetes.io/name": self.full_name}

    @property
    def labels(self) -> dict[str, str]:
        return self.selector | {
            "app.kubernetes.io/component": self.component,
            "app.kubernetes.io/part-of": "kubereactor",
        }

    def object(self, api_version: str, kind: str, **fields: object) -> Object:
        metadata = {"name": self.full_name, "namespace": self.namespace, "labels": self.labels}
        return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}


BRIDGE = Owner("bridge")
