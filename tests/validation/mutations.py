"""Mutates pod templates by the API server's OpenAPI schema and odd values. It knows none of our rules."""

import copy
import random

from tests.validation.templates import TEMPLATES

TEXTS = [
    *("", " ", "a ", "a b", "a\n", "é", "A", "a", "b", "a-", "-a", "a--b", "a_b", "_a", "a.b", "a..b", "a."),
    *("1", "-1", "+1", "01", "a=b", "a:b", "a:1,b:2", "a/b", "a/b/c", "example.com/a", "Example.com/a"),
    *("a\\b", "a\\", ".", "..", "..a", "../a", "a/../b", "/", "/a", "/a/..", "a" * 16, "a" * 64, "a" * 65),
    *("a." * 127 + "a", "192.0.2.1", "192.0.02.1", "192.0.2.256", "::1", "fe80::1%a", "[::1]:1"),
    *("tensorflow", "orphan", "v1", "v2", "Always", "Never", "OnFailure", "linux", "windows"),
    *("CAP_SYS_ADMIN", "cpu", "memory", "RestartContainer", "metadata.name", "metadata.labels"),
    *("metadata.annotations['A.b/c']", "metadata.labels['A.b/c']", "spec.nodeName", "spec.host"),
    *("status.podIPs", "status.phase", "limits.cpu", "requests.hugepages-2Mi", "limits.gpu", "net.a"),
    *("kernel/sem", "kernel.msgmax", "unconfined", "localhost/a", "localhost/../a", "/subscriptions/a"),
    *("iqn.2001-04.a", "naa." + "0" * 32, "example.com:a:b", "Exists", "NotIn", "Merge"),
]
KEYS = [
    *("", "a", "A", "a b", "a/b/c", "example.com/a", "Example.com/a", "a" * 64, "team", "tier", "k8s.io/a"),
    *("kubernetes.io/config.mirror", "controller.kubernetes.io/pod-deletion-cost"),
    "container.apparmor.security.beta.kubernetes.io/a",
    "container.apparmor.security.beta.kubernetes.io/tensorflow",
    "container.seccomp.security.alpha.kubernetes.io/tensorflow",
    "scheduler.alpha.kubernetes.io/tolerations",
]
RESOURCES = [
    *("cpu", "memory", "ephemeral-storage", "storage", "gpu", "pods", "CPU", "nvidia.com/gpu", "a b/c"),
    *("hugepages-2Mi", "hugepages-1Gi", "hugepages-a", "hugepages-0", "kubernetes.io/a", "requests.a/b"),
]
QUANTITIES = [
    *(0, 1, 2, -1, 0.5, "0", "1", "3", "-1", "+1", "1.5", ".5", "1.", "1m", "500m", "1000m", "1u", "1k"),
    *("1000", "1024", "1Ki", "1Mi", "3Mi", "4Mi", "1Gi", "1024Mi", "2Gi", "1e3", "1E", "1e3Ki", "1K", "1GB"),
    *(" 1", "", "a"),
]
NUMBERS = [-1, 0, 1, 2, 21, 31, 80, 100, 101, 255, 256, 511, 512, 599, 600, 3600, 65535, 65536]
NUMBERS += [2**31 - 1, 2**31, 2**32 + 1, 2**63]
TYPOS = ["", "a" * 60, *"aA01 \t\n.-_/\\:,;=+*@$%'\"[]é"]
WRONG = [None, "a", 1, 1.5, True, [], ["a"], [None], {}]
# The API server admits any text as an image, and only the kubelet reads it. So images keep to the grammar.
IMAGES = ["", "a", "example/a:1"]
_ROOT = "io.k8s.api.core.v1.PodTemplateSpec"


class Mutator:
    def __init__(self, schemas):
        self.schemas = schemas

    def template(self, seed):
        """One to three changes, of a valid template or of two that are merged."""
        dice = random.Random(seed)
        template = copy.deepcopy(dice.choice(TEMPLATES))
        if dice.random() < 0.1:
            other = copy.deepcopy(dice.choice(TEMPLATES))
            other["spec"]["containers"][0] |= template["spec"]["containers"][0]
            template["spec"] |= other["spec"]
        for _ in range(dice.choice((1, 1, 1, 2, 3))):
            self._change(dice, template)
        return template

    def sweep(self):
        """Each odd value in each field of each type, one at a time. Chance would miss many of these."""
        dice, seen = random.Random(0), set()
        for number, template in enumerate(copy.deepcopy(TEMPLATES)):
            unset, present = self._slots(template, self.schemas[_ROOT], ([], []))
            for parent, key, schema, owner in present + unset:
                old = parent[key] if isinstance(parent, list) or key in parent else None
                # A field that a template sets is tried again there, since its neighbours differ.
                if (mark := (owner, key, None if old is None else number)) in seen:
                    continue
                seen.add(mark)
                is_first = (owner, key) not in seen
                seen.add((owner, key))
                for value in (*self._values(dice, key, schema, template, is_first), None):
                    parent[key] = value
                    yield copy.deepcopy(template)
                parent[key] = old
                if old is None:
                    del parent[key]

    def _values(self, dice, key, schema, template, is_first):
        if schema.get("name") in ("Quantity", "IntOrString"):
            return QUANTITIES if schema["name"] == "Quantity" else NUMBERS + TEXTS
        if schema.get("type") == "string" and key not in ("image", "reference"):
            return dict.fromkeys([*schema.get("enum", ()), *(TEXTS if is_first else ["", *_texts(template)])])
        return {"integer": NUMBERS, "boolean": [True, False], "string": IMAGES}.get(schema.get("type")) or [
            self._value(dice, key, schema, template) for _ in range(8)
        ]

    def resolved(self, schema):
        reference = schema.get("allOf", [schema])[0].get("$ref")
        name = reference and reference.rpartition("/")[2]
        return {**self.schemas[name], "name": name.rpartition(".")[2]} if name else schema

    def _slots(self, value, schema, found, owner=None):
        """Adds each place that holds a value or could: its parent, key, schema and owning type."""
        if isinstance(value, list) and "items" in schema:
            children = dict.fromkeys(range(len(value)), schema["items"])
        elif isinstance(value, dict) and "additionalProperties" in schema:
            children = dict.fromkeys(value, schema["additionalProperties"])
        elif isinstance(value, dict):
            children = schema.get("properties", {})
            if schema.get("name") == "ObjectMeta":  # an operator copies no more
                children = {key: children[key] for key in ("labels", "annotations", "finalizers")}
        else:
            return found
        owner = schema.get("name", owner)
        for key, child in children.items():
            is_set = isinstance(value, list) or key in value
            found[is_set].append((value, key, self.resolved(child), owner))
            if is_set:
                self._slots(value[key], self.resolved(child), found, f"{owner}.{key}")
        return found

    def _change(self, dice, template):
        unset, present = self._slots(template, self.schemas[_ROOT], ([], []))
        # Every template has these, and most mutations would be spent on them.
        present = [slot for slot in present if slot[0] is not template and slot[1] != "containers"] or present
        if unset and dice.random() < 0.35:
            parent, key, schema, _ = dice.choice(unset)
            parent[key] = self._value(dice, key, schema, template)
            return
        parent, key, schema, _ = dice.choice(present)
        old, roll = parent[key], dice.random()
        if roll < 0.15:
            del parent[key]
        elif roll < 0.2:
            parent[key] = copy.deepcopy(dice.choice(WRONG))
        elif roll < 0.55 and isinstance(old, str) and key not in ("image", "reference"):
            at = dice.randrange(len(old) + 1)
            parent[key] = old[:at] + dice.choice(TYPOS) + old[at + dice.randrange(2) :]
        elif roll < 0.5 and old and isinstance(old, list):
            old += [copy.deepcopy(dice.choice(old)) for _ in range(dice.choice((1, 1, 1, 3, 33)))]
        elif (
            roll < 0.8
            and type(old) in (list, dict)
            and isinstance(new := self._value(dice, key, schema, template), type(old))
        ):
            parent[key] = old + new if isinstance(old, list) else old | new
        else:
            parent[key] = self._value(dice, key, schema, template)

    def _value(self, dice, key, schema, template, tame=0.2):
        """A value of the right type. `tame` is the chance of a harmless one, which lets a mapping pass."""
        is_tame, kind = dice.random() < tame, schema.get("type")
        if schema.get("name") == "Quantity":
            return "1" if is_tame else dice.choice(QUANTITIES)
        if schema.get("name") == "IntOrString":
            return 80 if is_tame else dice.choice(dice.choice((NUMBERS, TEXTS)))
        if kind == "boolean":
            return dice.random() < 0.5
        if kind == "integer":
            return 1 if is_tame else dice.choice(NUMBERS)
        if kind == "string":
            if key in ("image", "reference"):
                return dice.choice(IMAGES)
            if "enum" in schema and (is_tame or dice.random() < 0.6):
                return dice.choice(schema["enum"])
            return (
                "a" if is_tame else dice.choice(TEXTS if dice.random() < 0.75 else _texts(template) or TEXTS)
            )
        if kind == "array":
            item = self.resolved(schema["items"])
            return [self._value(dice, None, item, template, 0.6) for _ in range(dice.choice((0, 1, 1, 1, 2)))]
        if "additionalProperties" in schema:
            item = self.resolved(schema["additionalProperties"])
            keys = RESOURCES if item.get("name") == "Quantity" else KEYS
            return {dice.choice(keys): self._value(dice, None, item, template, 0.4)}
        fields = schema.get("properties", {})
        if schema.get("name") == "ObjectMeta":
            fields = {key: fields[key] for key in ("labels", "annotations", "finalizers")}
        chosen = [
            *schema.get("required", ()),
            *dice.sample(sorted(fields), min(len(fields), dice.choice((0, 1, 1, 2)))),
        ]
        return {name: self._value(dice, name, self.resolved(fields[name]), template, 0.8) for name in chosen}


def _texts(value):
    """Those that the template has already, so that names collide and refer to each other."""
    children = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return [value] if isinstance(value, str) else [text for child in children for text in _texts(child)]
