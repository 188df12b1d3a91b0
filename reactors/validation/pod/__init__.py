"""What the Pod API refuses. An operator admits such a template, and then never gets its pods created.

Each module has a table of rules, by the name of a type in pod_types.json.
"""

from reactors.validation.checks import Check
from reactors.validation.pod import (
    containers,
    downward,
    metadata,
    resources,
    scheduling,
    security,
    spec,
    volumes,
)

RULES: dict[str, Check] = {
    **containers.RULES,
    **downward.RULES,
    **metadata.RULES,
    **resources.RULES,
    **scheduling.RULES,
    **security.RULES,
    **spec.RULES,
    **volumes.RULES,
}
