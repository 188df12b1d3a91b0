"""Writes reactors/validation/pod_types.json from the models of the installed Kubernetes client.

Run `python -m tests.validation.make_pod_types` to learn the fields of a newer Kubernetes.
"""

import json
import re
from pathlib import Path

from kubernetes.client import models

TARGET = Path(__file__).parents[2] / "reactors/validation/pod_types.json"
ROOTS = ["V1PodTemplateSpec", "V2MetricSpec"]
SCALARS = {"str": "string", "datetime": "string", "int": "int32", "bool": "boolean", "object": "any"}
# The models do not tell these from plain strings and free-form objects.
QUANTITIES = {
    "limits",
    "requests",
    "overhead",
    "sizeLimit",
    "divisor",
    "averageValue",
    "V2MetricTarget.value",
}
# Nor do they give the width of a number.
WIDE = {
    "activeDeadlineSeconds",
    "defaultUser",
    "deletionGracePeriodSeconds",
    "expirationSeconds",
    "fsGroup",
    "generation",
    "runAsGroup",
    "runAsUser",
    "seconds",
    "supplementalGroups",
    "terminationGracePeriodSeconds",
    "tolerationSeconds",
    "user",
}


def short(model):
    return re.sub(r"^V\d", "", model)


def describe():
    types, queue = {}, list(ROOTS)
    while queue:
        model = getattr(models, queue.pop())
        fields = types[short(model.__name__)] = {}
        for attribute, annotation in model.openapi_types.items():
            key = model.attribute_map[attribute]
            inner = re.findall(r"\w+", annotation)[-1]
            if QUANTITIES & {key, f"{model.__name__}.{key}"}:
                name = "quantity"
            elif (key, inner) == ("port", "object"):
                name = "port"
            elif inner == "int" and key in WIDE:
                name = "int64"
            elif not (name := SCALARS.get(inner)):
                name = short(inner)
                queue += [] if name in types else [inner]
            container = {"list": "[]", "dict": "{}"}.get(annotation.lower().partition("[")[0], "")
            required = attribute in model.model_fields and model.model_fields[attribute].is_required()
            fields[key] = container + name + ("!" if required else "")
    return types


if __name__ == "__main__":
    rows = (f"{json.dumps(name)}: {json.dumps(fields)}" for name, fields in sorted(describe().items()))
    TARGET.write_text("{\n" + ",\n".join(rows) + "\n}\n")
