"""The in-memory apply, by itself and beside the real API server's."""

import copy
import random

import pytest

from bus.backends import merge_rules
from bus.backends.applied_fields import after_edit, applied
from bus.model.errors import Refused
from bus.model.objects import at_path
from bus.sandbox import RequestFailed, minimal_crd


def config(**data):
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}, "data": data}


def pod(*containers):
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": "a"},
        "spec": {"containers": [*containers]},
    }


def owners(obj):
    entries = obj["metadata"].get("managedFields", [])
    return {entry["manager"]: entry["fieldsV1"] for entry in entries if entry["operation"] == "Apply"}


def test_an_apply_removes_its_own_fields_and_keeps_those_of_others():
    first = applied(None, config(a="1", b="1"), "us")
    assert first["metadata"]["managedFields"] == [
        {
            "manager": "us",
            "operation": "Apply",
            "apiVersion": "v1",
            "fieldsType": "FieldsV1",
            "fieldsV1": {"f:data": {"f:a": {}, "f:b": {}}},
        }
    ]
    edited = after_edit(first, config(a="1", b="theirs", c="theirs"))
    assert owners(edited) == {"us": {"f:data": {"f:a": {}}}}
    assert applied(edited, config(d="1"), "us")["data"] == {"b": "theirs", "c": "theirs", "d": "1"}


def test_the_result_shares_nothing_with_the_arguments():
    wanted = pod({"name": "c", "args": ["one"]})
    live = applied(None, wanted, "us")
    untouched = copy.deepcopy((live, wanted))
    for result in (applied(live, wanted, "them"), after_edit(live, wanted)):
        result["spec"]["containers"][0]["args"].clear()
        result["metadata"]["managedFields"][-1]["fieldsV1"].clear()
    assert (live, wanted) == untouched


def test_an_edit_cannot_replace_the_entries_but_can_bring_the_first():
    ours, theirs = applied(None, config(a="1"), "us"), applied(None, config(a="1"), "them")
    assert after_edit(ours, theirs) == ours
    assert after_edit(config(), theirs) == theirs
    assert after_edit(config(), config(a="1")) == config(a="1")
    assert after_edit(ours, config(a="2")) == config(a="2")


@pytest.mark.parametrize(
    ("env", "problem"),
    [([{"name": "A"}, {"name": "A"}], 'two items with the key {"name":"A"}'), (["A"], "an item with no key")],
)
def test_a_keyed_list_needs_distinct_keys(env, problem):
    with pytest.raises(Refused, match=rf"spec.containers\[\].env has {problem}"):
        applied(None, pod({"name": "c", "env": env}), "us")


def test_empty_lists_and_maps_are_owned_as_on_the_real_server(stack):
    wanted = pod({"name": "c", "image": "none", "env": [], "args": [], "resources": {"claims": []}})
    wanted["metadata"] |= {"namespace": stack.namespace, "finalizers": []}
    wanted["spec"] |= {"securityContext": {}, "nodeSelector": {}}
    assert owners(applied(None, wanted, "us")) == owners(stack.api.apply(wanted, "us"))


class Author:
    """Makes random objects. The server adds no default that `visible` does not take away again."""

    def __init__(self, rng, mark=""):
        self.rng, self.mark = rng, mark

    def some(self, **fields):
        return {name: value for name, value in fields.items() if value and self.rng.random() < 0.7}

    def picks(self, *choices, least=0):
        return self.rng.sample(choices, self.rng.randint(least, len(choices)))

    def names(self, least=0):
        return [name + self.mark for name in self.picks("a", "b", "c", least=least)]

    def numbers(self, least=0):
        return [number + len(self.mark) for number in self.picks(80, 443, 8080, least=least)]

    def word(self):
        return self.rng.choice("xy") + self.mark

    def words(self):
        return {name: self.word() for name in self.picks("a", "b", "selector")}

    def metadata(self):
        references = [
            {"apiVersion": "v1", "kind": "Pod", "name": self.word(), "uid": u} for u in self.names()
        ]
        finalizers = [f"acme.dev/{name}" for name in self.names()]
        return self.some(labels=self.words(), finalizers=finalizers, ownerReferences=references)

    def config_map(self):
        return self.some(data=self.words())

    def service(self):
        ports = [
            {"name": f"p{port}", "port": port} | self.some(appProtocol=self.word())
            for port in self.numbers(1)
        ]
        return {"spec": {"ports": ports} | self.some(selector=self.words())}

    def container(self, name):
        source = {"secretKeyRef": {"name": self.word(), "key": "k"}}
        return {"name": name, "image": self.word()} | self.some(
            args=self.names(),
            env=[
                {"name": n} | ({"valueFrom": source} if n == "a" else {"value": self.word()})
                for n in self.names()
            ],
            ports=[{"containerPort": port} for port in self.numbers()],
            volumeMounts=[{"name": "v", "mountPath": f"/{path}"} for path in self.names()],
        )

    def deployment(self):
        spec = {
            "containers": [*map(self.container, self.names(1))],
            "volumes": [{"name": "v", "emptyDir": {}}],
        }
        spec |= self.some(
            nodeSelector=self.words(),
            imagePullSecrets=[{"name": name} for name in self.names()],
            tolerations=[{"key": name, "operator": "Exists"} for name in self.names()],
        )
        template = {"metadata": {"labels": {"app": "a"}} | self.some(annotations=self.words()), "spec": spec}
        return {"spec": {"selector": {"matchLabels": {"app": "a"}}, "template": template}}

    def thing(self):
        containers = [{"name": name} for name in self.names()]
        return {"spec": {"size": self.word()} | self.some(selector=self.words(), containers=containers)}


KINDS = {
    "config_map": ("v1", "ConfigMap"),
    "service": ("v1", "Service"),
    "deployment": ("apps/v1", "Deployment"),
    "thing": ("applied.example/v1", "Thing"),
}
SET_BY_THE_SERVER = {
    *("uid", "resourceVersion", "generation", "creationTimestamp", "managedFields", "status"),
    *("clusterIP", "clusterIPs", "internalTrafficPolicy", "ipFamilies", "ipFamilyPolicy", "sessionAffinity"),
    *("type", "protocol", "targetPort", "progressDeadlineSeconds", "replicas", "revisionHistoryLimit"),
    *("strategy", "dnsPolicy", "restartPolicy", "schedulerName", "securityContext", "resources"),
    *(
        "terminationGracePeriodSeconds",
        "imagePullPolicy",
        "terminationMessagePath",
        "terminationMessagePolicy",
    ),
}


def visible(value, within=""):
    if isinstance(value, list):
        return [visible(item, within) for item in value]
    if not isinstance(value, dict):
        return value
    hidden = SET_BY_THE_SERVER - ({"uid"} if within == "ownerReferences" else set())
    return {name: visible(part, name) for name, part in value.items() if name not in hidden}


KEYS = ("uid", "port", "containerPort", "mountPath", "name")


def key_of(item):
    return next((item[key] for key in KEYS if key in item), item) if isinstance(item, dict) else item


def edited(rng, value, other):
    """`value` with some parts removed, and some changed or added as in `other`."""
    if isinstance(value, dict) and isinstance(other, dict):
        result = dict(value)
        for name in sorted(value.keys() | other.keys()):
            if name in value and name in other:
                result[name] = value[name] if name in KEYS else edited(rng, value[name], other[name])
            elif rng.random() < 0.3 and name not in ("name", "namespace", "value", "valueFrom"):
                result.pop(name) if name in value else result.update({name: other[name]})
        return {name: part for name, part in result.items() if part or name == "emptyDir"}
    if isinstance(value, list):
        items = [edited(rng, item, other[0]) if isinstance(item, dict) else item for item in value]
        if len(items) > 1 and rng.random() < 0.3:
            items.pop(rng.randrange(len(items)))
        if rng.random() < 0.3 and key_of(other[0]) not in map(key_of, items):
            items.insert(rng.randint(0, len(items)), other[0])
        return items
    return other if rng.random() < 0.3 else value


def lacks_an_image(obj):
    """One manager took over the image of another's container, and then dropped it."""
    return any("image" not in each for each in at_path(obj, "spec.template.spec.containers") or ())


@pytest.fixture(scope="module")
def things(sandbox):
    crd = minimal_crd("applied.example", "Thing", "v1")
    names = {"type": "array", "items": {"type": "object", "properties": {"name": {"type": "string"}}}}
    words = {"type": "object", "additionalProperties": {"type": "string"}}
    spec = {
        "type": "object",
        "properties": {"size": {"type": "string"}, "selector": words, "containers": names},
    }
    crd["spec"]["versions"][0]["schema"] = {
        "openAPIV3Schema": {"type": "object", "properties": {"spec": spec}}
    }
    sandbox.api.install_crd(crd)


@pytest.mark.parametrize("shape", KINDS)
def test_applies_and_edits_end_as_on_the_real_server(stack, things, shape):
    api_version, kind = KINDS[shape]
    for seed in range(25):
        rng, name = random.Random(seed), f"seed-{seed}"
        path = stack.api.path(api_version, kind, name, stack.namespace)
        ours = real = None
        for step in range(8):
            is_edit = step and rng.random() < 0.35
            # An editor has names and values of its own: nothing here records that it shares a field.
            author = Author(rng, "-e" if is_edit else "")
            metadata = {"name": name, "namespace": stack.namespace} | author.metadata()
            wanted = {"apiVersion": api_version, "kind": kind, "metadata": metadata} | getattr(
                author, shape
            )()
            if is_edit:
                after = edited(rng, visible(ours), wanted)
                version = {"resourceVersion": real["metadata"]["resourceVersion"]}
                real = stack.api.request("PUT", path, after | {"metadata": after["metadata"] | version})
                ours = after_edit(ours, after)
            else:
                manager = rng.choice(["us", "us", "them"])
                result = applied(ours, wanted, manager)
                if lacks_an_image(result):
                    with pytest.raises(RequestFailed, match="image: Required value"):
                        stack.api.apply(wanted, manager)
                    continue
                real, ours = stack.api.apply(wanted, manager), result
                assert applied(ours, wanted, manager) == ours
            assert visible(ours) == visible(real), (seed, step)
            assert owners(ours) == owners(real), (seed, step)
        stack.api.delete(stack.api.patch(real, {"metadata": {"finalizers": None}}))


CHECKED = {
    "api/v1": "Pod Service ConfigMap Secret ServiceAccount PersistentVolumeClaim ResourceQuota LimitRange",
    "apis/apps/v1": "Deployment StatefulSet DaemonSet",
    "apis/batch/v1": "Job CronJob",
    "apis/networking.k8s.io/v1": "Ingress NetworkPolicy",
    "apis/policy/v1": "PodDisruptionBudget",
    "apis/rbac.authorization.k8s.io/v1": "Role RoleBinding ClusterRole",
    "apis/admissionregistration.k8s.io/v1": "ValidatingWebhookConfiguration",
}


def differences(schemas, node, way):
    if reference := node.get("$ref") or node.get("allOf", [{}])[0].get("$ref"):
        node = schemas[reference.rpartition("/")[2]] | node
    if node.get("type") == "array":
        keys = {"map": node.get("x-kubernetes-list-map-keys"), "set": []}.get(
            node.get("x-kubernetes-list-type")
        )
        ours = merge_rules.keys_of(way)
        if (keys and sorted(keys)) != (ours if ours is None else sorted(ours)):
            yield way
        if keys:
            yield from differences(schemas, node["items"], (*way, "[]"))
    elif node.get("type") == "object":
        is_atomic = node.get("x-kubernetes-map-type") == "atomic"
        if is_atomic != merge_rules.is_atomic_map(way):
            yield way
        for name, field in node.get("properties", {}).items():
            if not is_atomic and name != "status":
                yield from differences(schemas, field, (*way, name))


@pytest.mark.parametrize("group", CHECKED)
def test_the_tables_agree_with_the_servers_schemas(sandbox, group):
    schemas = sandbox.api.request("GET", f"/openapi/v3/{group}")["components"]["schemas"]
    for kind in CHECKED[group].split():
        [schema] = [schema for name, schema in schemas.items() if name.endswith(f".v1.{kind}")]
        assert list(differences(schemas, schema, (kind,))) == []
