"""Admission policies, for the limits that RBAC cannot express."""

from bus.manifests.owner import Owner
from bus.model.objects import Object

GROUP = "admissionregistration.k8s.io"


def enforced(owner: Owner, name: str, policy: Object) -> list[Object]:
    """A ValidatingAdmissionPolicy with this spec, and the binding that makes it refuse."""
    binding = {"policyName": name, "validationActions": ["Deny"]}
    metadata = {"name": name, "labels": owner.labels}
    return [
        {"apiVersion": f"{GROUP}/v1", "kind": kind, "metadata": dict(metadata), "spec": spec}
        for kind, spec in (
            ("ValidatingAdmissionPolicy", policy),
            ("ValidatingAdmissionPolicyBinding", binding),
        )
    ]
