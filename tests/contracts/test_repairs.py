"""`ctx.apply` ends with the child as given, whatever was done to it before."""
# ruff: noqa: F811

import copy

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
