"""Which instances are obsolete, and the order and timing of their removal."""

import random

import pytest

from reactors._demo.scenes._shinyproxy import BUSY, HIDDEN, IDLE, NOT_FOUND
from reactors.recycling.objects import HASH, uid
from tests.recycling.site import WHOLE, Site
from tests.seeds import each_seed

STEPS = [("status", "ShinyProxy"), ("delete", "ReplicaSet"), ("delete", "ConfigMap")]
IGNORE = {"kubereactor/ignore": "true"}


@pytest.mark.parametrize("version", ["2.0", "2.1", "2.2"])
def test_an_idle_instance_goes_in_three_steps_after_two_waits(harness, version):
    site = Site(harness, version)
    old = site.replaced(IDLE)
    site.look()
    site.wait(50)
    assert site.writes == []
    site.wait(60)
    assert site.left_of(old) == ["replica_set", "config_map"]
    site.wait(120)
    assert (site.left_of(old), site.left_of(site.latest)) == ([], WHOLE)
    assert site.removals == STEPS
    assert all(write.reason for write in site.writes if write.verb != "report")
    for reason in ("InstanceRetired", "ReplicaSetDeleted", "ConfigMapDeleted"):
        assert len(site.told(reason)) == 1
    assert site.look().writes == []


def test_operator_1_is_only_reported(harness):
    site = Site(harness, "1.1")
    site.replaced(IDLE)
    site.settle()
    assert (site.removals, len(site.told("RecyclingUnsupported"))) == ([], 1)
    assert not any(result.requests for result in site.results)


@pytest.mark.parametrize(("before", "left"), [("1.1", WHOLE), ("2.0", []), ("2.1", [])])
def test_what_an_earlier_operator_left(harness, before, left):
    site = Site(harness, before)
    old = site.roll_out(site.spec("old"), site.server())
    site.version, site.realm = "2.2", "shiny-apps"
    site.roll_out(site.spec("new"), site.server())
    site.settle()
    assert (site.left_of(old), len(site.told("InstanceKept"))) == (left, 1 if left else 0)


@pytest.mark.parametrize("ready", [False, True])
def test_a_starting_or_stalled_instance_stays_and_so_does_the_one_it_will_replace(site, ready):
    serving = site.roll_out(site.spec("old"), site.server())
    site.apply(site.spec("new"))
    starting = site.start(site.spec("new"), [site.server()] if ready else [], ready=ready)
    site.settle()
    assert (site.left_of(serving), site.left_of(starting), site.writes) == (WHOLE, WHOLE, [])


def test_an_entry_whose_config_map_is_not_there_yet_stays(site):
    site.roll_out(site.spec("old"), site.server())
    site.apply(site.spec("new"))
    starting = site.start(site.spec("new"), [], ready=False)
    site.api.delete(starting.replica_set)
    site.api.delete(starting.config_map)
    site.settle()
    assert (site.left_of(starting), site.writes) == (["entry"], [])


def test_an_entry_after_the_latest_stays_while_no_config_map_is_known_to_be_current(site):
    site.roll_out(site.spec("old"), site.server())
    site.apply(site.spec("new"))
    starting = site.start(site.spec("new, as the operator printed it"), [], ready=False)
    site.settle()
    assert (site.left_of(starting), site.writes) == (WHOLE, [])


def test_a_leaked_config_map_that_a_rollback_needs_stays(site):
    old = site.replaced()
    site.unlist(old)
    site.api.delete(old.replica_set)
    site.apply(site.spec("old"))
    site.settle()
    assert site.left_of(old) == ["config_map"]


def test_a_pod_that_the_replica_set_is_about_to_adopt_is_asked_too(site):
    old = site.replaced(BUSY)
    site.merge(old.pods[0], "metadata", ownerReferences=[])
    site.settle()
    assert site.left_of(old) == WHOLE


def test_a_failed_rollout_goes_once_the_spec_has_moved_on(site):
    site.roll_out(site.spec("old"), site.server())
    failed = site.start(site.spec("broken"), [], ready=False)
    site.settle()
    assert (site.left_of(failed), site.removals) == ([], STEPS)


UNSETTLE = {
    "is not ready": lambda site, old: site.merge(site.latest.replica_set, "status", readyReplicas=0),
    "does not select": lambda site, old: site.route_to(old),
    "0 instances": lambda site, old: site.merge(site.resource, "status", instances=[old.entry]),
    "2 instances": lambda site, old: site.merge(
        site.resource, "status", instances=[entry | {"isLatestInstance": True} for entry in site.entries()]
    ),
}


@pytest.mark.parametrize("cause", UNSETTLE)
def test_nothing_goes_while_users_may_have_nowhere_else_to_go(site, cause):
    UNSETTLE[cause](site, site.replaced(IDLE))
    assert site.look().writes == []
    site.wait(300)
    [message] = site.told("RecyclingPaused")
    assert (cause in message, site.removals) == (True, [])


def test_a_service_of_somebody_else_protects_the_instance_that_it_selects(site):
    old = site.replaced(IDLE)
    metadata = {"name": "pinned", "namespace": site.namespace}
    site.api.create(
        {"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": {"selector": {HASH: old.hash}}}
    )
    site.settle()
    assert site.left_of(old) == WHOLE
    assert "Service pinned selects it" in site.told("InstanceKept")[0]


def test_traffic_that_came_back_between_two_looks_restarts_the_wait(site):
    old = site.replaced(IDLE)
    site.look()
    site.wait(50)
    site.route_to(old)
    site.route_to(site.latest)
    site.wait(60)
    assert site.left_of(old) == WHOLE
    site.wait(200)
    assert site.left_of(old) == []


def test_a_slow_heartbeat_lengthens_the_first_wait(site):
    old = site.replaced(IDLE, proxy={"heartbeatRate": 100_000})
    site.look()
    site.wait(190)
    assert site.left_of(old) == WHOLE
    site.wait(20)
    assert "entry" not in site.left_of(old)


@pytest.mark.parametrize("seconds", [30, 90])
def test_a_rollback_protects_even_before_the_operator_has_seen_it(site, seconds):
    old = site.replaced(IDLE)
    site.look()
    site.wait(seconds)
    site.apply(site.spec("old"))
    site.wait(600)
    assert site.left_of(old)[-2:] == ["replica_set", "config_map"]
    assert len(site.removals) == (seconds > 60)


def test_a_user_who_shows_up_in_the_second_wait_keeps_the_replica_set(site):
    address = site.server()
    old = site.roll_out(site.spec("old"), address)
    site.roll_out(site.spec("new"), site.server())
    site.look()
    site.wait(90)
    site.server(BUSY, address)
    site.wait(600)
    assert site.left_of(old) == ["replica_set", "config_map"]


def test_leaks_of_the_operator_are_found_without_an_event(site):
    leaked = site.roll_out(site.spec("leaked"), site.server())
    bare = site.roll_out(site.spec("bare"))
    site.roll_out(site.spec("new"), site.server())
    site.unlist(leaked)
    site.unlist(bare)
    site.api.delete(bare.replica_set)
    site.settle()
    assert (site.left_of(leaked), site.left_of(bare)) == ([], [])
    assert ("status", "ShinyProxy") not in site.removals


def test_what_another_uid_owns_is_not_touched(site):
    old = site.replaced(IDLE)
    for obj in (old.replica_set, old.config_map):
        [owner] = obj["metadata"]["ownerReferences"]
        site.merge(obj, "metadata", ownerReferences=[owner | {"uid": "a-predecessor"}])
    site.settle()
    assert site.left_of(old) == ["replica_set", "config_map"]


@pytest.mark.parametrize(
    "reference",
    [
        lambda name: {"volumes": [{"projected": {"sources": [{"configMap": {"name": name}}]}}]},
        lambda name: {"containers": [{"envFrom": [{"configMapRef": {"name": name}}]}]},
        lambda name: {"initContainers": [{"env": [{"valueFrom": {"configMapKeyRef": {"name": name}}}]}]},
    ],
)
def test_a_config_map_stays_while_any_pod_refers_to_it(site, reference):
    old = site.replaced(IDLE)
    metadata = {"name": "debug", "namespace": site.namespace}
    spec = reference(old.config_map["metadata"]["name"])
    pod = site.api.create({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})
    site.settle()
    assert (site.left_of(old), len(site.told("ConfigMapKept"))) == (["config_map"], 1)
    site.api.delete(pod)
    site.wait(60)
    assert site.left_of(old) == []


def test_pods_that_are_shutting_down_are_reported_only_past_their_grace_period(site):
    old = site.replaced(IDLE)
    site.merge(old.pods[0], "metadata", deletionTimestamp="2030-01-01T00:05:00Z")
    site.look()
    site.wait(290, collect=False)
    assert (site.left_of(old), site.told("ConfigMapKept")) == (["config_map"], [])
    site.wait(80, collect=False)
    assert len(site.told("ConfigMapKept")) == 1


@pytest.mark.parametrize(("part", "left"), [("replica_set", WHOLE), ("config_map", ["config_map"])])
def test_the_ignore_annotation_keeps_an_object(site, part, left):
    old = site.replaced(IDLE)
    site.merge(getattr(old, part), "metadata", annotations=IGNORE)
    site.settle()
    assert site.left_of(old) == left
    assert any(
        "kubereactor/ignore" in write.body["message"] for write in site.writes if write.verb == "report"
    )


def test_a_resource_that_is_being_deleted_is_left_to_kubernetes(site):
    old = site.replaced(IDLE)
    site.look()
    site.merge(site.resource, "metadata", deletionTimestamp="2030-01-01T00:00:00Z")
    site.wait(300)
    assert (site.left_of(old), site.writes) == (WHOLE, [])


def test_a_pile_of_instances_is_cleared_around_a_stuck_one(site):
    stuck = site.roll_out(site.spec("stuck"), site.server((500, {})))
    pile = [site.roll_out(site.spec(f"pile {n}"), site.server()) for n in range(13)]
    site.settle()
    assert [site.left_of(each) for each in (stuck, *pile)] == [WHOLE, *[[]] * 12, WHOLE]


@each_seed(12)
def test_no_history_removes_what_is_in_use_and_every_history_ends_clean(harness, seed):
    chance = random.Random(seed)
    site = Site(harness, chance.choice(["2.0", "2.1", "2.2"]))
    specs = [
        site.spec("a"),
        site.spec("b"),
        site.spec("c", management=HIDDEN),
        site.spec("d", {"store-mode": None}),
    ]
    apps = []

    def roll_out(spec):
        address = site.server(NOT_FOUND if "management" in spec else IDLE)

        return site.roll_out(spec, address), spec, address

    latest, spec, address = roll_out(specs[0])
    for _ in range(40):
        match chance.choice(["roll out", "roll out", "connect", "leave", "wait", "wait"]):
            case "roll out":
                latest, spec, address = roll_out(chance.choice(specs))
            case "connect":
                apps.append((site.launch_app(latest), latest, address, spec))
                if "management" not in spec:
                    site.server(BUSY, address)
            case "leave" if apps:
                app, _, through, its_spec = apps.pop(chance.randrange(len(apps)))
                site.api.delete(app)
                if "management" not in its_spec and all(through != other[2] for other in apps):
                    site.server(IDLE, through)
            case "wait":
                site.wait(chance.choice([20, 70, 140]))
        site.look()
        busy = [latest, *(through for _, through, _, _ in apps)]
        for instance in busy:
            assert site.left_of(instance) == WHOLE
            assert uid(site.api.refresh(instance.replica_set)) == uid(instance.replica_set)

    for app, _, through, its_spec in apps:
        site.api.delete(app)
        site.server(NOT_FOUND if "management" in its_spec else IDLE, through)
    site.wait(300)
    remaining = site.api.list("apps/v1", "ReplicaSet", "shiny") + site.api.list("v1", "ConfigMap", "shiny")
    assert (len(site.entries()), len(remaining)) == (1, 2)
