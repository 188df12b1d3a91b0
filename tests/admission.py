"""Has the real API server refuse some writes, as a webhook that fails closed would."""

import contextlib

from bus.sandbox import RequestFailed, wait_until


@contextlib.contextmanager
def refusing(stack, group, resource, rehearse, operation="*"):
    """In the stack's namespace. `rehearse` tries such a write as a dry run, to see the policy take hold."""
    header = {"apiVersion": "admissionregistration.k8s.io/v1", "metadata": {"name": stack.prefix}}
    writes = {"apiGroups": [group], "apiVersions": ["*"], "operations": [operation], "resources": [resource]}
    here = {"matchLabels": {"kubernetes.io/metadata.name": stack.namespace}}
    policy = {
        "matchConstraints": {"resourceRules": [writes], "namespaceSelector": here},
        "validations": [{"expression": "false", "message": "refused for the test"}],
    }
    binding = {"policyName": stack.prefix, "validationActions": ["Deny"]}
    created = [
        stack.api.create(header | {"kind": "ValidatingAdmissionPolicy", "spec": policy}),
        stack.api.create(header | {"kind": "ValidatingAdmissionPolicyBinding", "spec": binding}),
    ]

    def is_refused():
        try:
            rehearse()
        except RequestFailed as error:
            assert "refused for the test" in str(error)
            return True
        return False

    try:
        wait_until(is_refused, "the policy to take hold")
        yield
    finally:
        for each in created:
            stack.api.delete(each)
