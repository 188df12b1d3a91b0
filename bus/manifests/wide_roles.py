"""What `manifests` says of a role that has a wildcard."""

from collections.abc import Iterator

from bus.manifests.owner import BRIDGE
from bus.manifests.roles import grants_of
from bus.model.declarations import Declaration
from bus.model.kinds import ANY, described


def notes_on(declaration: Declaration) -> Iterator[str]:
    for grant in grants_of(declaration):
        chosen = [grant.namespace] if grant.namespace else declaration.namespaces
        place = f"in {', '.join(chosen)}" if chosen else "in the whole cluster"
        who = "the bridge" if grant.holder == BRIDGE else declaration.name
        for rule in grant.rules:
            [group], verbs = rule["apiGroups"], rule["verbs"]
            for wildcard, _, subresource in (each.partition("/") for each in rule["resources"]):
                if wildcard != ANY:
                    continue
                what = f"the {subresource} of " * bool(subresource) + described(f"{group}/*", ANY)
                note = f"the role {grant.name} lets {who} {', '.join(verbs)} {what} {place}"
                if group in (ANY, "") and not subresource:
                    note += ". RBAC has no exceptions, so that includes Secrets with their data"
                    note += ", and subresources such as pods/exec" * bool({"get", "create"} & set(verbs))
                yield note
