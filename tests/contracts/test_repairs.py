"""`ctx.apply` ends with the child as given, whatever was done to it before."""
# ruff: noqa: F811

import copy
import random

import pytest

from bus.model.objects import merged
from tests.contracts.test_operating import crd, it, verbs  # noqa: F401

on_the_server = pytest.mark.parametrize("it", ["live"], indirect=True)
SELECTOR = {"matchLabels": {"app": "a"}}


def workload(it, name="child", kind="Deployment", volumes=None, spec=None, **container):
    pod = {"containers": [{"name": "web", "image": "web:1", **container}], "volumes": volumes}
    template = {"metadata": {"labels": {"app": "a"}}, "spec": pod}
    return it.object("apps/v1", kind, name, spec={"selector": SELECTOR, "template": template, **(spec or {})})


def container_of(obj):
    return obj["spec"]["template"]["spec"]["containers"][0]


def edit(it, obj, change):
    """As with `kubectl edit`."""
    change(edited := copy.deepcopy(it.get(obj)))
    it.edit(obj, {"spec": edited["spec"]})


def test_a_port_whose_number_was_edited_is_put_back_and_an_added_one_stays(it):
    it.apply(child := workload(it, ports=[{"name": "http", "containerPort": 8080}]))
    ports = [{"name": "http", "containerPort": 9000}, {"name": "debug", "containerPort": 5005}]
    edit(it, child, lambda obj: container_of(obj).update(ports=ports))
    assert [verbs(it.apply(child)) for _ in range(2)] == [["apply"], []]
    found = {each["name"]: each["containerPort"] for each in container_of(it.get(child))["ports"]}
    assert found == {"http": 8080, "debug": 5005}


@pytest.mark.parametrize("is_child", [True, False])
def test_a_default_gives_way_to_a_field_that_excludes_it(it, is_child):
    for spec in ({}, {"strategy": {"type": "Recreate", "rollingUpdate": None}}):
        child = workload(it, spec=spec)
        result = it.handle(lambda ctx, live: ctx.apply(child, owner=live if is_child else None))  # noqa: B023
        assert verbs(result) == ["apply"]
    assert it.get(child)["spec"]["strategy"] == {"type": "Recreate"}


def test_a_field_that_is_no_longer_given_goes_though_somebody_else_made_the_object(it):
    debug, mode, theirs = ({"name": name, "value": "1"} for name in ("DEBUG", "MODE", "THEIRS"))
    probe = {"httpGet": {"port": 80}}
    it.add(workload(it, env=[debug, mode, theirs], livenessProbe=probe, workingDir="/a"))
    it.apply(workload(it, env=[debug, mode], livenessProbe=probe, workingDir="/a"), adopt=True)
    child = workload(it, env=[mode])
    assert verbs(it.apply(child)) == ["apply"]
    container = container_of(it.get(child))
    assert (container["env"], container.keys() & {"livenessProbe", "workingDir"}) == ([mode, theirs], set())


def test_what_only_resembles_ours_stays(it):
    volumes, theirs = [{"name": "v", "emptyDir": {}}], {"name": "v", "mountPath": "/theirs"}
    it.apply(child := workload(it, volumes=volumes, securityContext={}))
    edit(
        it,
        child,
        lambda obj: container_of(obj).update(volumeMounts=[theirs], securityContext={"runAsUser": 7}),
    )
    it.apply(workload(it, volumes=volumes, volumeMounts=[{"name": "v", "mountPath": "/ours"}]))
    container = container_of(it.get(child))
    assert {each["mountPath"] for each in container["volumeMounts"]} == {"/theirs", "/ours"}
    assert container["securityContext"] == {"runAsUser": 7}


@on_the_server
def test_a_mistake_of_the_handler_costs_nobody_a_field(it):
    it.apply(child := workload(it))
    before = it.edit(child, {"spec": {"minReadySeconds": 5}})
    error = it.apply(workload(it, spec={"replicas": -1})).error
    assert "spec.replicas: Invalid value" in error and "immutable" not in error
    assert it.get(child) == before


@on_the_server
def test_of_an_object_that_is_no_child_nobody_loses_a_field(it):
    theirs = it.add(workload(it, livenessProbe={"tcpSocket": {"port": 80}}))
    wanted = workload(it, livenessProbe={"httpGet": {"port": 80}})
    assert "cannot be applied beside fields that" in it.handle(lambda ctx, _: ctx.apply(wanted)).error
    assert it.get(theirs) == theirs


@on_the_server
@pytest.mark.parametrize(
    ("kind", "change", "field"),
    [
        (
            "Deployment",
            {"selector": {"matchExpressions": [{"key": "app", "operator": "Exists"}]}},
            "spec.selector",
        ),
        ("StatefulSet", {"serviceName": "other"}, "spec"),
    ],
)
def test_an_immutable_field_is_named_with_what_to_do(it, kind, change, field):
    it.apply(child := workload(it, kind=kind))
    before = it.get(child)
    assert f"since {field} is immutable. Delete it" in it.apply(merged(child, {"spec": change})).error
    assert it.get(child) == before


def random_workload(it, choose, kind):
    def some(*items):
        return [each for each in items if choose.random() < 0.7] or None

    source = choose.choice([{"emptyDir": {}}, {"configMap": {"name": "c"}}])
    value = choose.choice([{"value": "1"}, {"valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}])
    strategy = {"strategy": choose.choice([None, {"type": "Recreate"}])} if kind == "Deployment" else {}
    return workload(
        it,
        kind=kind,
        spec={"replicas": choose.randrange(3), **strategy},
        volumes=[{"name": "v", **source}],
        image=choose.choice(["web:1", "web:2"]),
        env=[{"name": "A", **value}, *(some({"name": "DEBUG", "value": "1"}) or ())],
        ports=[{"name": "http", "containerPort": choose.choice([80, 8080])}],
        volumeMounts=[{"name": "v", "mountPath": choose.choice(["/a", "/b"])}],
        livenessProbe=choose.choice([{"httpGet": {"port": 80}}, {"tcpSocket": {"port": 80}}]),
        args=some("-a", "-b"),
    )


def random_service(it, choose, _):
    port = {"name": choose.choice(["http", None]), "port": choose.choice([80, 8080]), "targetPort": 80}
    spec = {"selector": {"app": choose.choice("ab")}, "ports": [port], "type": "ClusterIP"}
    return it.object("v1", "Service", "child", spec=spec)


def pod_of(obj):
    return obj["spec"]["template"]["spec"]


EDITS = [
    lambda obj: container_of(obj).update(image="theirs:1"),
    lambda obj: container_of(obj).pop("env", None),
    lambda obj: container_of(obj)["ports"][0].update(containerPort=9000),
    lambda obj: container_of(obj)["volumeMounts"][0].update(mountPath="/theirs"),
    lambda obj: obj["spec"].update(replicas=7),
]
SERVICE_EDITS = [
    lambda obj: obj["spec"]["ports"][0].update(port=9000),
    lambda obj: obj["spec"]["ports"][0].update(targetPort=9000),
    lambda obj: obj["spec"].update(type="NodePort"),
]
# Only a server knows which fields exclude each other.
EXCLUDING_EDITS = [
    lambda obj: container_of(obj).update(
        env=[{"name": "A", "valueFrom": {"secretKeyRef": {"name": "s", "key": "k"}}}]
    ),
    lambda obj: container_of(obj).update(livenessProbe={"exec": {"command": ["true"]}}),
    lambda obj: pod_of(obj).update(volumes=[{"name": "v", "secret": {"secretName": "s"}}]),
]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet", "Service"])
def test_any_specs_and_edits_end_as_a_fresh_apply_does(it, kind, seed):
    choose = random.Random(f"{kind} {seed}")
    make = random_service if kind == "Service" else random_workload
    edits = SERVICE_EDITS if kind == "Service" else EDITS + (EXCLUDING_EDITS if it.api else [])

    def applied(obj):
        verbs(it.apply(obj))
        return merged(it.get(obj)["spec"], {"clusterIP": None, "clusterIPs": None})

    for step in range(8):
        wanted = make(it, choose, kind)
        fresh = applied(merged(wanted, {"metadata": {"name": f"fresh-{step}"}}))
        assert applied(wanted) == fresh, step
        for change in choose.sample(edits, 3):
            edit(it, wanted, change)
        assert applied(wanted) == fresh, step
