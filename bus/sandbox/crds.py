"""Minimal definitions of the kinds that the built-in reactors watch: any fields, and a status subresource."""

from bus.sandbox.api import Object


def minimal_crd(group: str, kind: str, *versions: str, plural: str = "", status: bool = True) -> Object:
    """The first version is the stored one."""
    plural = plural or f"{kind.lower()}s"
    shape = {
        "served": True,
        "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}},
        "subresources": {"status": {}} if status else {},
    }
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{"name": name, "storage": name == versions[0], **shape} for name in versions],
        },
    }


CRDS = (
    *(
        minimal_crd("kubeflow.org", kind, "v1")
        for kind in ("TFJob", "PyTorchJob", "XGBoostJob", "PaddleJob", "JAXJob")
    ),
    minimal_crd("kubeflow.org", "MPIJob", "v1", "v2beta1"),
    minimal_crd("openanalytics.eu", "ShinyProxy", "v1", plural="shinyproxies"),
    minimal_crd("tekton.dev", "TaskRun", "v1"),
)
