"""examples/database.py on real servers, under its generated role."""

import base64
import contextlib
import hashlib
import json
import sqlite3
import time

import pytest

from bus.sandbox import wait_until

API, FINALIZER = "acme.dev/v1", "acme.dev/account"


@pytest.fixture
def file(tmp_path):
    (file := tmp_path / "accounts.db").touch()
    return file


@pytest.fixture
def it(install, file):
    return install("database.py", KUBEREACTOR_DATABASE_FILE=str(file))


def accounts(file):
    with contextlib.closing(sqlite3.connect(file)) as db:
        return db.execute("SELECT * FROM accounts").fetchall()


def provisioned(it, name="shop", **fields):
    database = it.create(API, "Database", name, **fields)
    return wait_until(lambda: (now := it.api.refresh(database)).get("status") and now, "the account", 60)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("outage", "retry"), [(0, "0.1"), pytest.param(120, "", marks=pytest.mark.slow, id="two minutes")]
)
def test_the_clean_up_outlasts_an_outage_and_a_restart(it, file, outage, retry):
    it.bridge()
    replica = it.replica(KUBEREACTOR_RETRY=retry)
    database = provisioned(it)
    password = base64.b64decode(it.get("v1", "Secret", "shop")["data"]["password"])
    assert accounts(file) == [(database["metadata"]["uid"], hashlib.sha256(password).hexdigest(), 100)]
    assert database["metadata"]["finalizers"] == [FINALIZER]

    away, back_at = file.rename(file.with_suffix(".away")), time.monotonic() + outage
    it.api.delete(database)
    [letter] = it.rig.letters()
    assert (letter["handler"], letter["cause"]) == ("release", f"ConnectionError: cannot reach {file}")
    assert "1 deleted object waits for its finalizer" in it.rig.cli("status").stdout
    replica.stop()
    it.replica(KUBEREACTOR_RETRY=retry)
    time.sleep(max(back_at - time.monotonic(), 0))
    assert it.api.refresh(database)
    away.rename(file)
    wait_until(lambda: not it.api.refresh(database), "the deletion", 150)
    assert accounts(file) == []
    it.rig.letters(0)
    wait_until(lambda: it.rig.json("status")["reactors"][0]["finalizing"] == 0, "the count to end")
    told = it.rig.cli("why", "database", f"{it.rig.namespace}/shop").stdout
    assert "call drop to drop the account (destructive: its Database was deleted)" in told
    on_the_bus = b"".join(
        each.data for kind in ("event", "journal", "state") for each in it.rig.messages(kind).values()
    )
    assert password not in on_the_bus and base64.b64encode(password) not in on_the_bus


@pytest.mark.slow
def test_a_test_event_and_a_dry_run_leave_the_database_untouched(it, file, tmp_path):
    it.bridge()
    armed = it.replica()
    kept = provisioned(it, "kept")
    armed.stop()
    before = file.read_bytes()
    it.replica("--dry-run")
    fresh = it.create(API, "Database", "fresh")
    it.api.delete(kept)

    def plans(name):
        return "would call" in it.rig.cli("why", "database", f"{it.rig.namespace}/{name}").stdout

    wait_until(lambda: plans("fresh") and plans("kept"), "both plans", 60)
    (manifest := tmp_path / "database.json").write_text(json.dumps(kept))
    [unstubbed] = it.rig.json("publish", manifest)
    assert "'find the account' has no stub" in unstubbed["error"]
    stub = {"apiVersion": "kubereactor/v1", "kind": "CallResult", "name": "find the account", "result": []}
    manifest.write_text(f"{json.dumps(kept)}\n---\n{json.dumps(stub)}")
    manifest = manifest.rename(manifest.with_suffix(".yaml"))
    for flags, name in (((), "provision the account"), (("--deleted",), "drop the account")):
        calls = [write for each in it.rig.json("publish", manifest, *flags) for write in each["writes"]]
        assert [write["name"] for write in calls if write["verb"] == "call"] == [name]
    assert file.read_bytes() == before
    assert (it.api.refresh(fresh), it.api.refresh(kept)["metadata"]["finalizers"]) == (fresh, [FINALIZER])


@pytest.mark.slow
def test_an_ignored_object_keeps_its_finalizer_and_its_account(it, file):
    it.bridge(), it.replica()
    database = provisioned(it)
    it.api.patch(database, {"metadata": {"annotations": {"kubereactor/ignore": "yes"}}})
    it.api.delete(database)
    wait_until(lambda: it.rig.json("status")["reactors"][0]["finalizing"] == 1, "the count")
    it.settle()
    assert it.api.refresh(database) and accounts(file)
    problems = it.rig.json("status", env={"KUBEREACTOR_ABANDONED_AFTER": "0.1"})["problems"]
    assert any("has kept 1 deleted object for" in each for each in problems)
    it.api.patch(database, {"metadata": {"annotations": None}})
    wait_until(lambda: not it.api.refresh(database), "the deletion")
    assert accounts(file) == []


def test_a_finalizer_that_someone_removes_comes_back(it):
    it.bridge(), it.replica()
    database = provisioned(it)
    it.settle()
    it.api.patch(database, {"metadata": {"finalizers": ["other.dev/x"]}})
    wait_until(lambda: it.api.refresh(database)["metadata"]["finalizers"] == ["other.dev/x", FINALIZER], "it")


@pytest.mark.slow
def test_forget_strands_nothing(it, file):
    bridge, replica = it.bridge(), it.replica()
    living, going = (
        provisioned(it, "living", metadata={"finalizers": ["other.dev/x"]}),
        provisioned(it, "going"),
    )
    it.settle()
    replica.stop()
    it.api.delete(going)
    refusal = it.rig.cli("forget", "database")
    assert refusal.returncode == 2
    assert f"2 objects carry the finalizer {FINALIZER}" in refusal.stderr
    bridge.stop()
    assert "no bridge is watching" in it.rig.cli("forget", "database").stderr
    powerless = {"KUBECONFIG": str(it.rig.box.kubeconfig_for(it.rig.namespace, "nobody"))}
    assert "is not forgotten" in it.rig.cli("forget", "database", "--release", env=powerless).stderr

    assert it.rig.cli("forget", "database", "--release").stdout.count("released Database") == 2
    assert (it.api.refresh(going), it.api.refresh(living)["metadata"]["finalizers"]) == (
        None,
        ["other.dev/x"],
    )
    assert len(accounts(file)) == 2
    assert not [key for key in it.rig.messages("state") if ".previous." in key]
