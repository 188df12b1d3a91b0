"""RBAC for the service accounts of tests."""

RBAC = "rbac.authorization.k8s.io"


def bind(stack, account, *verbs):
    """Allows these verbs on Widgets and Events in the test's namespace, and returns the binding."""
    metadata = {"name": f"{account}-{'-'.join(verbs)}", "namespace": stack.namespace}
    rules = [{"apiGroups": ["example.test", ""], "resources": ["widgets", "events"], "verbs": verbs}]
    role = {"apiVersion": f"{RBAC}/v1", "kind": "Role", "metadata": metadata, "rules": rules}
    if not stack.api.refresh(role):
        stack.api.create(role)
    return stack.api.create(
        {
            "apiVersion": f"{RBAC}/v1",
            "kind": "RoleBinding",
            "metadata": metadata,
            "roleRef": {"apiGroup": RBAC, "kind": "Role", "name": metadata["name"]},
            "subjects": [{"kind": "ServiceAccount", "name": account, "namespace": stack.namespace}],
        }
    )
