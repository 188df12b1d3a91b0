"""examples/website.py on real servers, under its generated role."""

import json

import pytest

from bus.sandbox import wait_until

API = "acme.dev/v1"
CHILDREN = (("v1", "ConfigMap"), ("apps/v1", "Deployment"), ("v1", "Service"))


@pytest.fixture
def it(install):
    installed = install("website.py")
    installed.bridge()
    return installed


def ready(it, name):
    conditions = it.get(API, "Website", name).get("status", {}).get("conditions", [{}])
    return conditions[0].get("status")


def writes(calls):
    return [(method, path) for method, path, status in calls if method != "GET" and status < 300]


def settled_site(it, name="blog", **spec):
    site = it.create(API, "Website", name, spec={"html": "hi", "expose": True} | spec)
    wait_until(lambda: ready(it, name), "the first look", 60)
    return site


@pytest.mark.slow
def test_it_creates_repairs_prunes_restarts_and_then_rests(it):
    replica = it.replica()
    secret = it.create("v1", "Secret", "env", stringData={"KEY": "1"})
    site = settled_site(it, secret="env")
    assert writes(it.settle()) == [
        ("PATCH", "configmaps/blog"),
        ("PATCH", "deployments/blog"),
        ("PATCH", "services/blog"),
        ("PATCH", "websites/blog/status"),
    ]
    page, deployment, service = (it.get(*kind, "blog") for kind in CHILDREN)
    own_read = ("GET", "websites/blog", 200)

    it.api.patch(deployment, {"spec": {"replicas": 9}})
    wait_until(lambda: it.api.refresh(deployment)["spec"]["replicas"] == 1, "the repair")
    assert [call for call in it.settle() if call != own_read] == [
        ("GET", "deployments/blog", 200),
        ("PATCH", "deployments/blog", 200),
    ]
    it.api.delete(page)
    wait_until(lambda: it.api.refresh(page), "the page to come back")
    assert [call for call in it.settle() if call != own_read] == [("PATCH", "configmaps/blog", 201)]

    it.api.patch(deployment, {"status": {"replicas": 1, "readyReplicas": 1}}, status=True)
    wait_until(lambda: ready(it, "blog") == "True", "Ready")
    assert writes(it.settle()) == [("PATCH", "websites/blog/status")]

    it.create("v1", "Secret", "unrelated", stringData={"KEY": "1"})
    it.api.patch(site, {"metadata": {"labels": {"team": "a"}}})
    wait_until(lambda: it.rig.event_of("unrelated"), "the Secret to reach the bus")
    assert it.settle() == []
    template = it.api.refresh(deployment)["spec"]["template"]
    it.api.patch(secret, {"stringData": {"KEY": "2"}})
    wait_until(lambda: it.api.refresh(deployment)["spec"]["template"] != template, "the restart")
    assert writes(it.settle()) == [("PATCH", "deployments/blog")]

    it.api.patch(site, {"spec": {"expose": False}})
    wait_until(lambda: not it.api.refresh(service), "the Service to be pruned")
    assert writes(it.settle()) == [("DELETE", "services/blog"), ("PATCH", "websites/blog/status")]
    assert it.api.refresh(site)["status"]["observedGeneration"] == 2
    told = it.rig.cli("why", "service", f"{it.rig.namespace}/blog").stdout
    assert "woke Website" in told and "destructive: the Website no longer asks for it" in told

    replica.stop()
    it.replica()
    it.rig.cli("trigger", "--all")
    wait_until(lambda: it.proxy.calls and own_read in it.settle(), "another look")
    it.rig.cli("trigger", "--all")
    assert it.settle() == [own_read]
    assert it.rig.json("status")["healthy"]


def test_it_leaves_alone_what_is_not_its_own_and_tells_the_author(it):
    theirs = it.create("v1", "ConfigMap", "taken", data={"precious": "1"})
    it.replica()
    site = settled_site(it)
    owner = {
        "apiVersion": API,
        "kind": "Website",
        "name": "blog",
        "uid": site["metadata"]["uid"],
        "controller": True,
    }
    marks = {"labels": {"kubereactor/applied-by": "website"}, "ownerReferences": [owner]}
    look_alike = it.create("v1", "ConfigMap", "look-alike", metadata=marks)
    refused = it.create(API, "Website", "taken", spec={"html": "hi"})
    [told] = wait_until(lambda: it.api.events(refused), "the Event", 60)
    assert (told["type"], told["reason"]) == ("Warning", "HandlingFailed")
    assert "ConfigMap" in told["message"] and "made by someone else" in told["message"]
    it.settle()
    assert (it.api.refresh(theirs), it.api.refresh(look_alike)) == (theirs, look_alike)


def test_a_dry_run_and_a_test_event_plan_the_same_and_change_nothing(it, tmp_path):
    site = it.create(API, "Website", "blog", spec={"html": "hi"})
    it.replica("--dry-run")
    wait_until(
        lambda: it.rig.cli("why", "website", f"{it.rig.namespace}/blog").stdout.count("would"), "a plan", 60
    )
    [entry] = it.rig.json("why", "website", f"{it.rig.namespace}/blog")["journal"]
    (file := tmp_path / "site.json").write_text(json.dumps(site | {"spec": {"html": "hi"}}))
    [answer] = it.rig.json("publish", file)
    assert [(each["verb"], each["kind"]) for each in entry["writes"]] == [
        ("apply", "ConfigMap"),
        ("apply", "Deployment"),
        ("status", "Website"),
    ]
    for tested, planned in zip(answer["writes"][:2], entry["writes"], strict=False):
        assert set(tested["diff"].splitlines()) <= set(planned["diff"].splitlines())
    assert "imagePullPolicy" in entry["writes"][1]["diff"], "only the server knows its defaults"
    it.settle()
    assert not [path for path in it.proxy.real_writes() if it.rig.namespace in path]


def test_its_role_is_the_least_that_does_this(it):
    [role] = [
        each
        for each in it.objects
        if (each["kind"], each["metadata"]["name"]) == ("ClusterRole", "kubereactor:website")
    ]
    assert {resource: rule["verbs"] for rule in role["rules"] for resource in rule["resources"]} == {
        **{
            child: ["create", "delete", "get", "patch"] for child in ("configmaps", "deployments", "services")
        },
        "events": ["create", "get"],
        "websites": ["get"],
        "websites/finalizers": ["update"],
        "websites/status": ["patch"],
    }
    assert len(it.file.read_text().splitlines()) <= 45


@pytest.mark.slow
def test_with_real_controllers_it_does_not_fight_them(it):
    it.replica()
    with it.rig.box.start_controllers():
        sites = {
            policy: settled_site(it, policy.lower()) for policy in ("Background", "Foreground", "Orphan")
        }
        wait_until(
            lambda: len(it.api.list("apps/v1", "ReplicaSet", it.rig.namespace)) == 3, "the ReplicaSets"
        )
        assert len(writes(it.settle())) == 3 * 4
        for policy, site in sites.items():
            it.api.request(
                "DELETE",
                it.api.path(API, "Website", policy.lower(), it.rig.namespace),
                {"propagationPolicy": policy},
            )
            wait_until(lambda: not it.api.refresh(site), f"the deletion with {policy}", 60)  # noqa: B023
        wait_until(lambda: not any(it.get(*kind, "background") for kind in CHILDREN), "the collector", 60)
        assert [path for _, path in writes(it.settle()) if not path.endswith("/status")] == []
    left = [
        each["metadata"]
        for kind in CHILDREN
        for each in it.api.list(*kind, it.rig.namespace, labels="kubereactor/applied-by")
    ]
    assert [(each["name"], each.get("ownerReferences")) for each in left] == [("orphan", None)] * 3
