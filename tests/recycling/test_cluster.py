"""The reactor on real servers, with the operator's real CRDs. Pods are HTTP servers on loopback addresses."""

import collections
import contextlib
import itertools
import json
import time
from pathlib import Path

import pytest

from bus.sandbox import RequestFailed, Sandbox, wait_until
from reactors._demo.scenes._shinyproxy import BUSY, HIDDEN, IDLE, NOT_FOUND, Operator, Server
from reactors.recycling.objects import name, uid
from tests.otlp import Collector
from tests.recycling.site import WHOLE
from tests.stack import Stack

EXAMPLE = Path(__file__).parents[2] / "examples/events/recycling.yaml"
WAIT = 0.5
SETTINGS = {
    "KUBEREACTOR_RECYCLING_WAIT": str(WAIT),
    "KUBEREACTOR_RECYCLING_RECHECK": "0.3",
    "KUBEREACTOR_RECYCLING_TIMEOUT": "2",
    "KUBEREACTOR_DESTRUCTIVE_PER_MINUTE": "1000",
    "KUBEREACTOR_API_QPS": "1000",
    "KUBEREACTOR_LEASE": "3",
    "KUBEREACTOR_PARKED_RETRY": "1",
    "KUBEREACTOR_LOG_LEVEL": "debug",
}
REMOVAL = {"InstanceRetired": 1, "ReplicaSetDeleted": 1, "ConfigMapDeleted": 1}
RULES = {
    "events": ("", "events", ["get", "create"]),
    "reads": (",apps", "pods,services,configmaps,replicasets", ["list"]),
    "shinyproxies": ("openanalytics.eu", "shinyproxies", ["get"]),
    "status": ("openanalytics.eu", "shinyproxies/status", ["patch"]),
    "replicasets": ("apps", "replicasets", ["delete"]),
    "configmaps": ("", "configmaps", ["delete"]),
}
NAMES = (f"apps{number}" for number in itertools.count())


@pytest.fixture(scope="module")
def box():
    """A sandbox of its own, since the CRD is replaced."""
    with Sandbox() as own:
        yield own


@pytest.fixture(scope="module", params=["2.2", pytest.param("2.0", marks=pytest.mark.slow)])
def version(request, box, real_crd):
    name = {"2.0": "crd-v2.0.0.yaml", "2.2": "crd-v2.2.1.yaml"}[request.param]
    if crd := real_crd(f"shinyproxy/{name}"):
        box.api.install_crd(crd)
    return request.param


@pytest.fixture(scope="module")
def shared(box, version):
    with Stack(box) as stack:
        stack.spawn("bridge")
        stack.spawn("run", "recycling", env=SETTINGS)
        yield stack


@pytest.fixture
def own(box, version):
    """For tests that start the reactor themselves."""
    with Stack(box) as stack:
        yield stack


@pytest.fixture
def serve():
    with contextlib.ExitStack() as servers:
        yield lambda reply: servers.enter_context(Server(reply))


@pytest.fixture
def operate(version):
    operators = []

    def operate(stack, layout=version):
        operators.append(Operator(stack.api, stack.namespace, next(NAMES), layout))
        return operators[-1]

    yield operate
    for operator in operators:
        operator.api.delete(operator.resource)


def replaced(operator, *servers, **spec):
    old = operator.roll_out(operator.spec("old", **spec), *(server.address for server in servers))
    return old, operator.roll_out(operator.spec("new"))


def reasons(operator):
    return collections.Counter(event["reason"] for event in operator.api.events(operator.resource))


def told(operator, reason, text=""):
    def find():
        events = operator.api.events(operator.resource)
        return [event for event in events if event["reason"] == reason and text in event["message"]]

    return wait_until(find, f"the Event {reason} {text}", 60)[0]


def reaches(operator, started, left):
    def reached():
        if "config_map" not in left:
            operator.collect_garbage()
        return operator.left_of(started) == left

    wait_until(reached, f"only {left} to be left of the instance", 60)


def outlasts_both_waits(server):
    """Returns once the server has been asked again after the time in which it could have been removed."""
    wait_until(lambda: server.requests, "a first request", 60)
    time.sleep(2 * WAIT)
    asked = len(server.requests)
    wait_until(lambda: len(server.requests) >= asked + 2, "two more requests", 60)


def grant(stack, namespace, *rules):
    for role in rules:
        groups, resources, verbs = RULES[role]
        head = {
            "apiVersion": "rbac.authorization.k8s.io/v1",
            "metadata": {"name": role, "namespace": namespace},
        }
        rule = {"apiGroups": groups.split(","), "resources": resources.split(","), "verbs": verbs}
        stack.api.create({**head, "kind": "Role", "rules": [rule]})
        account = {"kind": "ServiceAccount", "name": "recycling", "namespace": stack.namespace}
        stack.api.create(
            {**head, "kind": "RoleBinding", "roleRef": {"kind": "Role", "name": role}, "subjects": [account]}
        )


def start(stack, *flags, rules=tuple(RULES), **settings):
    """The bridge, and the reactor with a role in the test's namespace alone."""
    kubeconfig = stack.box.kubeconfig_for(stack.namespace, "recycling")
    grant(stack, stack.namespace, *rules)
    stack.spawn("bridge", env=settings)
    return stack.spawn(
        "run", "recycling", *flags, env={**SETTINGS, "KUBECONFIG": str(kubeconfig), **settings}
    )


@pytest.mark.slow
def test_a_hidden_endpoint_is_cleared_beside_a_healthy_resource_in_the_same_namespace(shared, operate, serve):
    broken, healthy, hiding = operate(shared), operate(shared), serve(NOT_FOUND)
    stuck = broken.roll_out(broken.spec("old", management=HIDDEN), hiding.address)
    app = broken.launch_app(stuck)
    # Equal specs give the two resources equal hashes.
    twin = healthy.roll_out(healthy.spec("new"), serve(IDLE).address)
    fixed = broken.roll_out(broken.spec("new"), serve(IDLE).address)
    newest = healthy.roll_out(healthy.spec("newer"))
    neighbour = healthy.launch_app(newest)
    assert twin.hash == fixed.hash

    reaches(healthy, twin, [])
    message = told(broken, "InstanceBusy")["message"]
    assert "exposure.include hides /actuator/recyclable" in message
    assert name(app) in message
    outlasts_both_waits(hiding)
    assert broken.left_of(stuck) == WHOLE

    later = broken.launch_app(fixed)
    shared.api.delete(app)
    reaches(broken, stuck, [])
    told(broken, "ConfigMapDeleted")
    assert (broken.left_of(fixed), healthy.left_of(newest)) == (WHOLE, WHOLE)
    assert broken.entries() == [fixed.entry | {"isLatestInstance": True}]
    assert [shared.api.refresh(pod) for pod in (later, neighbour)] == [later, neighbour]
    assert reasons(broken).items() >= {**REMOVAL, "InstanceBusy": 1}.items()


@pytest.mark.slow
def test_pods_that_disagree_are_asked_on_a_timer_until_all_are_idle(shared, operate, serve):
    operator, servers = operate(shared), [serve(IDLE), serve(BUSY), serve((500, {}))]
    old, _ = replaced(operator, *servers)
    told(operator, "InstanceBusy")
    outlasts_both_waits(servers[1])
    servers[1].reply = IDLE
    assert told(operator, "InstanceUnknown", "answered 500")["type"] == "Warning"
    outlasts_both_waits(servers[2])
    assert operator.left_of(old) == WHOLE
    servers[2].reply = IDLE
    reaches(operator, old, [])
    assert (reasons(operator)["InstanceBusy"], reasons(operator)["InstanceUnknown"]) == (1, 1)


@pytest.mark.slow
def test_each_bad_answer_keeps_its_own_instance_and_blocks_no_other(shared, operate, serve):
    yes, elsewhere = json.dumps(IDLE[1]).encode(), serve(IDLE)

    def drip(request):
        request.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n" + yes)
        while True:
            request.wfile.write(b" ")
            time.sleep(0.1)

    bad = {
        "time-out": lambda request: request.rfile.read(1),
        "endless": drip,
        "refusal": None,
        "hang-up": lambda request: None,
        "not HTTP": lambda request: request.wfile.write(yes),
        "HTML": lambda request: request.send(200, b"<html>Log in</html>", {"Content-Type": "text/html"}),
        "redirect": lambda request: request.send(
            302, yes, {"Location": f"http://{elsewhere.address}:9090{request.path}"}
        ),
        "oversized": lambda request: request.send(200, yes + b" " * 2**21, {}),
        "cut short": lambda request: request.wfile.write(
            b"HTTP/1.1 200 OK\r\nContent-Length: 999\r\n\r\n" + yes
        ),
        "deep": lambda request: request.send(200, b"[" * 16000, {}),
        "unexplained 404": NOT_FOUND,
    }
    operator = operate(shared)
    kept = {how: operator.roll_out(operator.spec(how), serve(reply).address) for how, reply in bad.items()}
    idle, _ = replaced(operator, serve(IDLE))
    reaches(operator, idle, ["config_map"])
    for how, started in kept.items():
        assert operator.left_of(started) == WHOLE, how
        told(operator, "InstanceUnknown", started.hash[:12])
    assert (reasons(operator)["InstanceUnknown"], elsewhere.requests) == (len(bad), [])


@pytest.mark.slow
@pytest.mark.parametrize(
    "left", [pytest.param(WHOLE, marks=pytest.mark.slow), WHOLE[1:]], ids=["first wait", "second wait"]
)
def test_a_rollback_during_the_last_check_of_a_wait_keeps_the_instance(shared, operate, serve, left):
    operator, server = operate(shared), serve(BUSY)
    old, new = replaced(operator, server)
    if "entry" not in left:
        operator.unlist(old)
    outlasts_both_waits(server)
    answers = []

    def roll_back(request):
        # The first yes makes a step due, and the second is the check just before it.
        if len(answers) == 1:
            operator.apply(operator.spec("old"))
        answers.append(request.send(200, json.dumps(IDLE[1]).encode(), {}))

    server.reply = roll_back
    wait_until(lambda: len(answers) >= 2, "the last check", 60)
    # An instance that fails later and is removed shows that there was time enough.
    reaches(operator, operator.start(operator.spec("failed"), [], ready=False), [])
    assert operator.left_of(old) == left

    again = operator.roll_out(operator.spec("old"))
    reaches(operator, new, [])
    assert operator.left_of(again) == WHOLE


@pytest.mark.slow
@pytest.mark.parametrize("version", ["2.2"], indirect=True)  # the CRD of 2.0 has no revisions
@pytest.mark.parametrize("layout", [pytest.param("2.1", marks=pytest.mark.slow), "2.2"])
def test_revisions_share_a_config_map_until_the_last_is_gone(shared, operate, serve, layout):
    operator, busy = operate(shared, layout), serve(BUSY)
    first = operator.roll_out(operator.spec("same"), serve(IDLE).address)
    second = operator.roll_out(operator.spec("same"), busy.address)
    operator.roll_out(operator.spec("new"))
    reaches(operator, first, ["config_map"])
    operator.collect_garbage()
    outlasts_both_waits(busy)
    assert operator.left_of(second) == WHOLE
    busy.reply = IDLE
    reaches(operator, second, [])


@pytest.mark.slow
def test_an_edited_config_map_holds_its_instance(shared, operate, serve):
    operator, server = operate(shared), serve(BUSY)
    old, _ = replaced(operator, server, proxy={"stop-proxies-on-shutdown": True})
    operator.launch_app(old)
    time.sleep(6)  # writes up to five seconds after the ReplicaSet count as part of its creation
    shared.api.patch(old.config_map, {"data": {"application.yml": json.dumps(operator.spec("old"))}})
    server.reply = IDLE
    told(operator, "InstanceUnknown", "was edited")
    outlasts_both_waits(server)
    assert operator.left_of(old) == WHOLE


@pytest.mark.slow
def test_apps_that_outlast_their_shinyproxy_are_reported(shared, version, serve):
    operator = Operator(shared.api, shared.namespace, "deleted", version)
    server = serve(BUSY)
    old, _ = replaced(operator, server)
    app = operator.launch_app(old)
    outlasts_both_waits(server)
    shared.api.delete(operator.resource)
    [event] = wait_until(lambda: shared.events(app), "the Event on the pod", 60)
    assert (event["reason"], shared.api.refresh(app)) == ("AppsLingering", app)


@pytest.mark.slow
def test_a_status_write_is_noticed_without_a_timer(own, operate):
    start(own, KUBEREACTOR_RECYCLING_RECHECK="1h")
    operator = operate(own)
    old = operator.roll_out(operator.spec("old"))
    operator.apply(operator.spec("new"))
    new = operator.start(operator.spec("new"), [])
    operator.route_to(new)
    own.api.patch(operator.resource, {"metadata": {"labels": {"look": "now"}}})
    told(operator, "RecyclingPaused", "does not select")
    operator.mark_latest(new)
    reaches(operator, old, [])


@pytest.mark.slow
def test_a_refused_removal_is_reported_and_blocks_no_other(shared, operate):
    operator = operate(shared)
    guarded = operator.roll_out(operator.spec("guarded"))
    head = {"apiVersion": "admissionregistration.k8s.io/v1", "metadata": {"name": shared.prefix}}
    rule = {
        "apiGroups": ["apps"],
        "apiVersions": ["v1"],
        "operations": ["DELETE"],
        "resources": ["replicasets"],
    }
    keep = {"expression": f"oldObject.metadata.uid != '{uid(guarded.replica_set)}'"}
    policy = {"matchConstraints": {"resourceRules": [rule]}, "validations": [keep]}
    shared.api.create({**head, "kind": "ValidatingAdmissionPolicy", "spec": policy})
    binding = {"policyName": shared.prefix, "validationActions": ["Deny"]}
    binding = shared.api.create({**head, "kind": "ValidatingAdmissionPolicyBinding", "spec": binding})
    path = shared.api.path("apps/v1", "ReplicaSet", name(guarded.replica_set), shared.namespace)

    def refuses():
        with contextlib.suppress(RequestFailed):
            return not shared.api.request("DELETE", f"{path}?dryRun=All")
        return True

    wait_until(refuses, "the policy to hold")
    other, _ = replaced(operator)
    reaches(operator, other, [])
    told(operator, "RemovalRefused")
    shared.api.delete(binding)
    reaches(operator, guarded, [])


@pytest.mark.slow
def test_apps_in_a_namespace_that_may_not_be_listed_hold_the_instance(own, operate, serve):
    start(own)
    operator, server = operate(own), serve(NOT_FOUND)
    far = name(own.api.namespace(f"{own.namespace}-far"))
    old, _ = replaced(operator, server, management=HIDDEN, appNamespaces=[far])
    app = operator.launch_app(old, far)
    told(operator, "InstanceUnknown", f"namespace {far}, where pods may not be listed")
    outlasts_both_waits(server)
    assert operator.left_of(old) == WHOLE

    grant(own, far, "reads")
    told(operator, "InstanceBusy", f"{far}/{name(app)}")
    own.api.delete(app)
    reaches(operator, old, [])


@pytest.mark.slow
@pytest.mark.parametrize("bus", ["kept", pytest.param("wiped", marks=pytest.mark.slow)])
def test_a_kill_between_any_two_steps_is_repaired(own, operate, serve, bus):
    """Each step lacks its permission until the process is dead, which fixes where the kill falls."""
    rules = ["reads", "shinyproxies"]
    process = start(own, rules=rules)
    operator, server = operate(own), serve(IDLE)
    old, new = replaced(operator, server)
    wait_until(lambda: server.requests, "the first wait", 60)
    for rule, left in [
        ("status", WHOLE[1:]),
        ("events", WHOLE[1:]),
        ("replicasets", ["config_map"]),
        ("configmaps", []),
    ]:
        process.kill()
        grant(own, own.namespace, rule)
        if bus == "wiped":
            process = start(own, rules=[], KUBEREACTOR_PREFIX=own.prefix + rule)
        else:
            process.start()
        ended = process.output().count('"outcome"')
        reaches(operator, old, left)
        # Three kills in a row that all fall within an attempt would make a dead letter.
        wait_until(lambda: process.output().count('"outcome"') > ended, "the attempt to end", 60)  # noqa: B023
        if rule == "events" and bus == "kept":
            told(operator, "InstanceRetired")
    told(operator, "ConfigMapDeleted")
    assert operator.left_of(new) == WHOLE
    if bus == "kept":
        assert reasons(operator).items() >= REMOVAL.items()


def test_no_secret_reaches_the_bus_a_log_a_span_or_an_event(own, operate, serve):
    # None looks like a secret by its key, so masking alone would let them through.
    secret = "xyzzy-plugh"
    spec = {
        "proxy": {
            "ldap": {"manager": secret},
            "specs": [{"id": "a", "kubernetes-pod-patches": f"- a: [{secret}"}],
        },
        "kubernetesPodTemplateSpecPatches": f"- op: add\n  path: /spec/hostname\n  value: {secret}",
        "management": HIDDEN,
    }
    with Collector() as collector:
        tracing = {**collector.env, "KUBEREACTOR_LOG_LEVEL": "debug"}
        start(own, **tracing)
        own.spawn("run", "validation", env=tracing)
        operator = operate(own)
        held = operator.roll_out(operator.spec("held", **spec), serve((404, {"error": secret})).address)
        gone = operator.roll_out(operator.spec("gone", **spec), serve(IDLE).address)
        last_applied = {"kubectl.kubernetes.io/last-applied-configuration": json.dumps(spec)}
        own.api.patch(operator.resource, {"metadata": {"annotations": last_applied}})
        operator.roll_out(operator.spec("new", **spec))
        reaches(operator, gone, [])
        told(operator, "InstanceUnknown", held.hash[:12])
        told(operator, "InvalidSpec", "kubernetes-pod-patches: is not valid YAML")
        for process in own.processes:
            process.stop()
    stored = b"".join(path.read_bytes() for path in own.box.nats.data.rglob("*.blk"))
    shown = {
        "bus": stored.decode(errors="replace"),
        "logs": "".join(process.output() for process in own.processes),
        "spans": str(collector.spans),
        "Events": str(own.events(operator.resource)),
    }
    assert {place: (operator.name in text, secret in text) for place, text in shown.items()} == dict.fromkeys(
        shown, (True, False)
    )


@pytest.mark.slow
def test_the_example_event_does_what_its_comment_says(own):
    own.spawn("run", "recycling", env={"KUBEREACTOR_NAMESPACES": "default"})
    published = wait_until(
        lambda: json.loads(own.cli("publish", EXAMPLE, "-o", "json").stdout or "[]"), "an answer", 60
    )
    [outcome] = published
    assert "Instance old is kept" in outcome["explanation"]
    assert [write["name"] for write in outcome["writes"] if write["verb"] != "report"] == [
        "sp-apps-cm-leaked"
    ]


@pytest.mark.slow
def test_a_dry_run_keeps_its_plan_and_changes_nothing(own, operate, serve):
    start(own, "--dry-run")
    operator, server = operate(own), serve(IDLE)
    old, _ = replaced(operator, server)
    outlasts_both_waits(server)
    plan = json.loads(own.cli("status", "--plan", "-o", "json").stdout)
    assert [(each["verb"], each["count"]) for each in plan] == [("delete", 1), ("report", 2), ("status", 1)]
    assert (operator.left_of(old), reasons(operator)) == (WHOLE, {})


@pytest.mark.slow
def test_under_approval_a_denied_instance_stays_and_holds_up_no_other(own, operate, serve):
    def waiting():
        return json.loads(own.cli("plan", "--state", "waiting", "-o", "json").stdout or "[]")

    def is_gone_once_approved():
        own.cli("approve", "--all", "--yes")
        operator.collect_garbage()
        return not operator.left_of(second)

    operator = operate(own)
    first = operator.roll_out(operator.spec("first"), serve(IDLE).address)
    second, _ = replaced(operator, serve(IDLE))
    own.spawn("bridge")
    own.spawn("run", "recycling", "--require-approval", env=SETTINGS)
    unlistings = wait_until(lambda: len(found := waiting()) == 2 and found, "both instances to wait", 60)
    assert (operator.left_of(first), operator.left_of(second)) == (WHOLE, WHOLE)
    assert own.cli("deny", unlistings[0]["id"]).returncode == 0
    wait_until(is_gone_once_approved, "the second instance to go", 90)
    assert operator.left_of(first) == WHOLE
