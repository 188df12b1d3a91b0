"""Idle, busy or unknown: what the servers say, what a shutdown would do, and what app pods prove."""

import pytest

from reactors._demo.scenes._shinyproxy import BUSY, HIDDEN, IDLE, NOT_FOUND
from reactors.recycling.objects import MAX_LIFETIME, REALM, SHARED_APP
from tests.recycling.site import WHOLE

SECRET = "hunter2-xyzzy"
STOPS = {"stop-proxies-on-shutdown": None}
NO_REDIS = {"store-mode": None}


def verdict(site, old):
    """`idle` if the instance is removed; else it must be whole, and explained by exactly one Event."""
    site.settle()
    holds = {"busy": site.told("InstanceBusy"), "unknown": site.told("InstanceUnknown")}
    assert SECRET not in str(site.results) + str(site.world.state)
    if not site.left_of(old):
        return "idle"
    [(state, message)] = [(state, message) for state, messages in holds.items() for message in messages]
    assert (site.left_of(old)[:2], site.removals) == (WHOLE[:2], [])
    return f"{state}: {message}"


def patching(text):
    return {"specs": [{"id": "a", "kubernetes-pod-patches": text}]}


def moving_to(namespace):
    return patching(f"- op: replace\n  path: /metadata/namespace\n  value: {namespace}")


def env(name, **source):
    return {"env": [{"name": name, **source}]}


@pytest.mark.parametrize(
    ("replies", "expected"),
    [
        ([], "idle"),
        ([IDLE, (200, {"isRecyclable": True, "more": 1})], "idle"),
        ([IDLE, BUSY], "busy"),
        ([(200, {"isRecyclable": False, "activeConnections": 0})], "busy"),
        ([(503, {}), BUSY], "busy"),
        ([IDLE, (503, IDLE[1])], "unknown"),
        ([(200, {"isRecyclable": "true"})], "unknown"),
        ([(200, {"isRecyclable": 1})], "unknown"),
        ([(200, {"activeConnections": 0, "password": SECRET})], "unknown"),
        ([(200, [True])], "unknown"),
        ([IDLE, NOT_FOUND], "unknown"),
    ],
)
def test_only_a_clear_yes_from_every_server_is_idle(site, replies, expected):
    assert verdict(site, site.replaced(*replies)).startswith(expected)


def containers(**states):
    return [{"name": name, "state": {state: {}}} for name, state in states.items()]


@pytest.mark.parametrize(
    ("status", "expected"),
    [
        ({"containerStatuses": containers(sidecar="running", shinyproxy="waiting")}, "idle"),
        ({"containerStatuses": containers(shinyproxy="terminated"), "phase": "Failed"}, "idle"),
        ({"containerStatuses": [], "phase": "Pending"}, "idle"),
        ({"containerStatuses": []}, "busy"),
        ({"podIP": ""}, "unknown"),
        ({"podIP": "example.org/"}, "unknown"),
        ({"containerStatuses": containers(shinyproxy="waiting"), "phase": "Unknown"}, "unknown"),
        ({"conditions": [{"type": "Ready", "status": "False", "reason": "NodeNotReady"}]}, "unknown"),
    ],
)
def test_a_pod_is_asked_unless_its_status_shows_that_no_server_runs(site, status, expected):
    old = site.replaced(BUSY)
    site.merge(old.pods[0], "status", **status)
    assert verdict(site, old).startswith(expected)


def test_an_ipv6_address_is_asked_in_brackets(site):
    old = site.replaced(BUSY)
    site.server(IDLE, "[::1]")
    site.merge(old.pods[0], "status", podIP="::1")
    assert verdict(site, old) == "idle"


@pytest.mark.parametrize(
    ("proxy", "reply", "kept_for"),
    [
        ({}, IDLE, []),
        ({}, NOT_FOUND, ["its own", "an earlier"]),
        (STOPS, IDLE, ["its own", "an earlier", "a later"]),
        (STOPS, NOT_FOUND, ["its own", "an earlier", "a later"]),
        (NO_REDIS, IDLE, ["its own"]),
        (NO_REDIS | STOPS, NOT_FOUND, ["its own"]),
        (
            NO_REDIS | {"recover-running-proxies-from-different-config": True},
            IDLE,
            ["its own", "an earlier", "a later"],
        ),
    ],
)
@pytest.mark.parametrize("app", ["its own", "an earlier", "a later", "a finished", "another realm's"])
def test_which_apps_keep_an_instance(site, proxy, reply, kept_for, app):
    old = site.replaced(reply, proxy=proxy, **({"management": HIDDEN} if reply is NOT_FOUND else {}))
    if app == "a later":
        blocker = site.launch_app(old)
        site.server(BUSY, address := site.api.refresh(old.pods[0])["status"]["podIP"])
        site.look()
        site.wait(70)
        site.api.delete(blocker)
        site.server(reply, address)
    pod = site.launch_app(site.latest if app in ("an earlier", "a later") else old)
    if app == "a finished":
        site.merge(pod, "status", phase="Succeeded")
    if app == "another realm's":
        site.merge(pod, "metadata", annotations={REALM: "shiny-other"})
    site.settle()
    assert site.left_of(old) == (WHOLE if app in kept_for else [])
    assert (app in kept_for) == any(pod["metadata"]["name"] in each for each in site.told("InstanceBusy"))

    site.api.delete(pod)
    site.wait(300)
    assert site.left_of(old) == []


def test_apps_of_a_later_revision_do_not_keep_an_earlier_one(site):
    spec = site.spec("same", management=HIDDEN)
    old, new = (site.roll_out(spec, site.server(NOT_FOUND)) for _ in range(2))
    blocker = site.launch_app(old)
    site.settle()
    assert site.left_of(old) == WHOLE
    site.launch_app(new)
    site.api.delete(blocker)
    site.wait(300)
    assert (site.left_of(old), site.left_of(new)) == (["config_map"], WHOLE)


@pytest.mark.parametrize(
    "place",
    [
        {"proxy": {"kubernetes": {"namespace": "far"}}},
        {"proxy": moving_to("far")},
        {
            "proxy": {
                "specs": [
                    {
                        "kubernetes-authorized-pod-patches": [
                            {"patches": "- {op: add, path: /metadata/namespace, value: far}"}
                        ]
                    }
                ]
            }
        },
        {"appNamespaces": ["near", "far"]},
        {"container": env("PROXY_KUBERNETES_NAMESPACE", value="far")},
    ],
)
def test_apps_are_sought_in_every_namespace_that_the_configuration_names(site, place):
    old = site.replaced(NOT_FOUND, management=HIDDEN, **place)
    # With no realm on it, only a list of that very namespace attributes the pod.
    site.merge(site.launch_app(old, "far"), "metadata", annotations={})
    assert "far/sp-pod-" in verdict(site, old)


def test_an_app_in_a_namespace_that_only_a_removed_instance_named_is_found(site):
    old = site.replaced(IDLE, proxy=STOPS)
    site.launch_app(site.latest, "forgotten")
    assert "forgotten/sp-pod-" in verdict(site, old)


@pytest.mark.parametrize(
    "proxy",
    [
        moving_to("#{proxy.userId}"),
        moving_to(f"'user-#{{{SECRET}}}'"),
        patching(f"- op: add\n path: {SECRET}"),
        patching("#{proxySpec.patches}"),
        patching("- {op: replace, path: /metadata, value: {}}"),
        patching("- {op: add, path: /metadata/labels, value: {}}"),
        patching("- {op: copy, from: /metadata/name, path: /metadata/namespace}"),
        patching("- {op: remove, path: /metadata/labels/openanalytics.eu~1sp-proxied-app}"),
        {"kubernetes": {"namespace": "${APPS}"}},
        {"kubernetes": {"namespace": "shiny", "url": f"https://{SECRET}.example"}},
        {"container-backend": "docker"},
    ],
)
def test_a_hidden_instance_is_kept_if_its_apps_cannot_all_be_found(site, proxy):
    old = site.replaced(NOT_FOUND, proxy=proxy, management=HIDDEN)
    assert verdict(site, old).startswith("unknown")
    assert "app pods cannot all be found" in site.told("InstanceUnknown")[0]


@pytest.mark.parametrize(("proxy", "expected"), [(STOPS, "unknown"), (NO_REDIS, "idle")])
def test_where_other_instances_launch_apps_matters_only_with_a_shared_store(site, proxy, expected):
    old = site.roll_out(site.spec("old", proxy), site.server())
    site.roll_out(site.spec("new", moving_to("#{proxy.userId}")), site.server())
    assert verdict(site, old).startswith(expected)


def test_an_app_that_a_hidden_instance_launched_late_keeps_it(site):
    old = site.replaced(NOT_FOUND, management=HIDDEN)
    site.look()
    site.wait(90)
    site.launch_app(old)
    site.wait(300)
    assert site.left_of(old) == WHOLE[1:]


def test_a_template_that_differs_from_the_running_pods_is_not_trusted(site):
    old = site.replaced(IDLE, proxy=NO_REDIS)
    container = site.api.refresh(old.pods[0])["spec"]["containers"][0] | env(
        "PROXY_STORE_MODE", value="Redis"
    )
    site.merge(old.pods[0], "spec", containers=[container])
    assert "differs between its pods and their template" in verdict(site, old)


def test_a_namespace_is_remembered_after_the_last_instance_that_named_it(site):
    old = site.replaced(IDLE, proxy=moving_to("far"))
    site.launch_app(old, "far")
    site.look()
    site.unlist(old)
    site.api.delete(old.replica_set)
    site.look()
    assert "far/sp-pod-" in site.told("AppsLingering")[0]


def test_expressions_that_leave_the_namespace_alone_are_no_obstacle(site):
    proxy = patching("- op: add\n  path: /metadata/labels/user\n  value: #{proxy.userId}")
    assert verdict(site, site.replaced(NOT_FOUND, proxy=proxy, management=HIDDEN)) == "idle"


@pytest.mark.parametrize(
    ("container", "reply", "expected"),
    [
        (env("REDIS_PASSWORD", valueFrom={"secretKeyRef": {}}), IDLE, "idle"),
        (env("PROXY_STOP_PROXIES_ON_SHUTDOWN", value="true"), IDLE, "busy"),
        ({"args": ["--proxy.stop-proxies-on-shutdown=true"]}, IDLE, "busy"),
        (env("MANAGEMENT_ENDPOINTS_WEB_EXPOSURE_INCLUDE", value="health"), NOT_FOUND, "busy"),
        (env("PROXY_STOPPROXIESONSHUTDOWN", valueFrom={"configMapKeyRef": {}}), IDLE, "unknown"),
        (env("PROXY_STOP_PROXIES_ON_SHUTDOWN", value=SECRET), IDLE, "unknown"),
        (env("SPRING_APPLICATION_JSON", value="{" + SECRET), IDLE, "unknown"),
        (env("SPRING_CONFIG_IMPORT", value="file:/etc/more.yml"), IDLE, "unknown"),
        ({"envFrom": [{"secretRef": {"name": "a"}}]}, IDLE, "unknown"),
        ({"envFrom": [{"secretRef": {"name": "a"}, "prefix": "REDIS_"}]}, IDLE, "idle"),
        ({"volumeMounts": [{"mountPath": "/opt/shinyproxy/config"}]}, IDLE, "unknown"),
    ],
)
def test_the_environment_beats_the_file(site, container, reply, expected):
    old = site.replaced(reply, container=container)
    site.launch_app(site.latest)
    assert verdict(site, old).startswith(expected)


def test_the_current_spec_does_not_explain_the_404_of_an_older_instance(site):
    old = site.roll_out(site.spec("old"), site.server(NOT_FOUND))
    site.roll_out(site.spec("new", management=HIDDEN), site.server(NOT_FOUND))
    assert "does not hide" in verdict(site, old)


@pytest.mark.parametrize("text", [None, f"a: [{SECRET}", "just text"])
@pytest.mark.parametrize(("replies", "expected"), [([IDLE], "unknown"), ([], "idle")])
def test_an_unreadable_configuration_keeps_only_a_running_instance(site, text, replies, expected):
    old = site.replaced(*replies)
    site.change(old.config_map, "data", lambda _: {"application.yml": text} if text else {})
    assert verdict(site, old).startswith(expected)


def test_a_config_map_that_was_edited_says_nothing_about_running_servers(site):
    old = site.replaced(IDLE)
    site.change(old.config_map, "data", lambda data: {"application.yml": data["application.yml"] + "a: b\n"})
    site.merge(old.config_map, "metadata", managedFields=[{"time": "2030-01-01T00:10:00Z"}])
    assert "was edited" in verdict(site, old)


@pytest.mark.parametrize(
    ("proxy", "launcher", "change", "expected"),
    [
        ({}, "latest", {}, None),
        ({}, "latest", {"annotations": {MAX_LIFETIME: "-1"}}, None),
        ({}, "latest", {"annotations": {MAX_LIFETIME: "10"}}, "past their maximum lifetime"),
        ({}, "latest", {"annotations": {MAX_LIFETIME: "10"}, "labels": {SHARED_APP: "true"}}, None),
        ({}, "latest", {"phase": "Failed"}, "have ended"),
        ({}, "gone", {}, "normal with Redis"),
        (NO_REDIS, "gone", {}, "no server left"),
        (NO_REDIS, "gone", {"labels": {SHARED_APP: "true"}}, "Leave shared pods"),
        (NO_REDIS, "gone", {"annotations": {REALM: "another"}}, None),
    ],
)
def test_lingering_apps_are_reported_once_and_never_deleted(site, proxy, launcher, change, expected):
    gone = site.roll_out(site.spec("gone", proxy))
    latest = site.roll_out(site.spec("new", proxy), site.server())
    pod = site.launch_app(latest if launcher == "latest" else gone)
    site.merge(
        pod,
        "metadata",
        **{key: pod["metadata"][key] | change.get(key, {}) for key in ("labels", "annotations")},
    )
    site.merge(pod, "status", phase=change.get("phase", "Running"))
    site.look()
    site.wait(2400)
    assert [expected in message for message in site.told("AppsLingering")] == ([True] if expected else [])
    assert site.api.refresh(pod)


def test_apps_that_outlast_their_shinyproxy_get_the_event_themselves(site):
    pod = site.launch_app(site.roll_out(site.spec("only", moving_to("far")), site.server()), "far")
    site.look()
    site.results.append(site.world.deliver(site.api.refresh(site.resource), deleted=True))
    site.wait(60)
    assert [(write.verb, write.name) for write in site.writes] == [("report", pod["metadata"]["name"])]
    assert site.world.state == {}
