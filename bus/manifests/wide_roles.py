"""What `manifests` says of a role that has a wildcard."""

from collections.abc import Iterator

from bus.manifests.roles import grants_of
from bus.model.declarations import Declaration


def notes_on(declaration: Declaration) -> Iterator[str]:
    for grant in grants_of(declaration):
        chosen = [grant.namespace] if grant.namespace else declaration.namespaces
        place = f"in {', '.join(chosen)}" if chosen else "in the whole cluster"
        who = (
            "the bridge"
            if grant.name.startswith(f"kubereactor:{declaration.name}:bridge")
            else declaration.name
        )
        for rule in (each for each in grant.rules if "*" in each["resources"]):
            [group], verbs = rule["apiGroups"], rule["verbs"]
            kinds = {"*": "every kind", "": "every kind of v1"}.get(group, f"every kind of {group}")
            note = f"the role {grant.name} lets {who} {', '.join(verbs)} {kinds} {place}"
            if group in ("*", ""):
                note += ". RBAC has no exceptions, so that includes Secrets with their data"
                note += ", and subresources such as pods/exec" * bool({"get", "create"} & set(verbs))
            yield note
