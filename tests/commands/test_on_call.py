"""`why`, `log`, `work`, `state`, `status REACTOR` and dead letters by cause, beside a running reactor."""

import json

import pytest
import yaml

from bus.admin.journal.objects import ObjectIndex
from bus.model.keys import StateKey
from bus.model.stored import StateValue
from bus.sandbox import minimal_crd, wait_until

TERMINAL = {"COLUMNS": "80"}


@pytest.mark.slow
def test_dead_letters_are_replayed_by_cause_with_the_result(rig):
    _, probe = rig.start()
    for name in ("one", "two", "three"):
        rig.create(name, reject=f"no quota for {name}")
    rig.create("odd", reject="something else " * 30)
    rig.letters(4)
    quota, other = rig.json("dead", "list", "--by-cause")
    table = rig.cli("dead", "list", env=TERMINAL).stdout
    assert (table.count("no quota"), quota["count"], quota["place"]) == (1, 3, "obey in probe.py")
    assert max(map(len, (table + rig.cli("dead", "list", "--each", env=TERMINAL).stdout).splitlines())) <= 80
    again = rig.cli("dead", "replay", "--cause", other["id"])
    assert (again.returncode, again.stdout) == (0, "replayed 1\n0 succeeded, 1 failed again, 0 still wait\n")
    rig.mend()
    assert "3 succeeded, 0 failed" in rig.cli("dead", "replay", "--cause", quota["id"]).stdout
    probe.stop()
    alone = rig.cli("dead", "replay", "--all", "--wait", "1h")
    assert (alone.returncode, alone.stdout) == (0, "replayed 1\n0 succeeded, 0 failed again, 1 still waits\n")
    assert "probe has no replica, so nothing runs until a replica starts" in alone.stderr
    assert rig.cli("dead", "purge", "--cause", other["id"]).stdout == "purged 1\n"


@pytest.mark.slow
def test_a_deletion_can_be_followed_listed_and_explained(rig):
    rig.start(KUBEREACTOR_SWEEP="0.5")
    following = rig.spawn("log", "--follow", "-o", "json")
    wait_until(lambda: "following" in following.output(), "--follow to start")
    rig.create("victim")
    rig.handled("victim")
    rig.create("a", mark=True, destroy="victim", every=3600)
    rig.create("quiet")
    rig.handled("victim", deleted=True)
    wait_until(lambda: not rig.event_of("victim") and "/quiet" in following.output(), "the sweep")
    attempts = [json.loads(line) for line in following.output().splitlines()[1:]]
    assert sorted(write["verb"] for each in attempts for write in each["writes"]) == [
        "delete",
        "report",
        "update",
    ]
    assert sum(each["object"].endswith("/quiet") for each in attempts) == 1

    assert sorted(each["verb"] for each in rig.json("log")) == ["delete", "report", "update"]
    [line] = rig.cli("log", "--destructive", "--since", "1h", "-n", rig.namespace).stdout.splitlines()
    assert line.endswith(f"probe: delete Widget {rig.namespace}/victim (destructive: a said so)")

    told = rig.cli(
        "why", "widgets.example.test/victim", env={"KUBEREACTOR_TRACE_URL": "http://t.test/{trace_id}"}
    )
    answer = told.stdout.splitlines()[0]
    assert f"probe deleted it while handling Widget {rig.namespace}/a" in answer and answer.endswith(
        "a said so"
    )
    assert f"trace: http://t.test/{rig.json('log', '--destructive')[0]['trace_id']}" in told.stdout
    assert "ran because: " in told.stdout

    async def found(store):
        index = ObjectIndex(store)
        return [(await index.search(text, kind="widgets")).objects for text in ("VICT", "quiet")]

    assert [[(each.name, each.is_watched) for each in page] for page in rig.with_store(found)] == [
        [("victim", False)],
        [("quiet", True)],
    ]
    detail = rig.cli("status", "probe", env=TERMINAL).stdout
    assert detail.startswith("healthy\n") and "Widget example.test/v1: update, delete" in detail
    assert max(map(len, detail.splitlines())) <= 80
    [asleep] = yaml.safe_load(rig.cli("work", "--state", "sleeping", "-o", "yaml").stdout)["work"]
    assert asleep["name"] == "a"


@pytest.mark.slow
def test_the_short_name_of_a_custom_kind_comes_from_the_cluster_and_state_is_cleared_only_on_request(rig):
    crd = minimal_crd("short.test", "Gizmo", "v1")
    crd["spec"]["names"]["shortNames"] = ["gz"]
    rig.api.install_crd(crd)
    rig.start()
    assert rig.cli("why", "gz", "x", "-n", "y").stderr == "no reactor has seen or written Gizmo y/x\n"
    unknown = rig.cli("why", "gz", "x", env={"KUBECONFIG": ""})
    assert (unknown.returncode, "not recognised" in unknown.stderr) == (2, True)

    rig.with_store(
        lambda store: store.state.save("probe", StateKey("value", "k"), StateValue(value=7, expires=None), 0)
    )
    assert rig.cli("state", "clear", "probe", "--all").returncode == 2
    assert rig.cli("state", "show", "probe", "k").stdout == "7\n"
    assert rig.cli("state", "clear", "probe", "k", "--yes").stdout == "cleared 1\n"
    assert rig.json("state", "list", "probe")["entries"] == []
