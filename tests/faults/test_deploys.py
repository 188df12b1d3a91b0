"""P15 on real servers. tests/simulation/test_deploying_*.py has the many cases."""

import shutil
from pathlib import Path

import pytest

from bus.model import envelope
from bus.sandbox import wait_until
from tests.rig import wait_for_log

FILE = Path(__file__).with_name("deployed.py")
pytestmark = pytest.mark.slow


def deploy(rig, *arguments, file=FILE, env=None, **choices):
    for each in rig.processes[1:]:
        each.stop()
    chosen = {f"DEPLOYED_{name.upper()}": value for name, value in choices.items()}
    wait_for_log(replica := rig.spawn("run", file, *arguments, env=chosen | (env or {})), "working")
    return replica


def send(rig, *ids):
    async def add(store):
        return [
            await store.emitted.add(envelope.new("test.ping", each, "/kubereactor/emit", b"{}"))
            for each in ids
        ]

    wait_until(lambda: rig.with_store(add), "the events to be stored")


def noted(rig, phase):
    wait_until(rig.is_quiet, "the backlog to end")
    return sorted(each["name"] for each in rig.calls(phase=phase))


def test_arming_renaming_and_a_restart_of_nats_repeat_no_event_and_rewind_does(rig):
    rig.bridge()
    deploy(rig, "--dry-run", handler="old")
    send(rig, "seen-dry")
    assert noted(rig, "planned") == ["seen-dry"]
    deploy(rig, handler="old")
    assert rig.cli("forget", "deployed", "--only-dry-run").returncode == 0
    [decision] = rig.json("why", "test.ping", "seen-dry")["decisions"]
    assert (decision["outcome"], decision["pending"]) == ("passed-over", None)
    send(rig, "armed", "bad")
    rig.letters(1)
    rig.mend()
    deploy(rig, handler="new")
    assert rig.cli("dead", "replay", "--all").returncode == 0
    assert noted(rig, "heard") == ["armed", "bad", "bad"]

    async def cursors(store):
        return [each.sequence for each in (await store.cursors.read("deployed")).values()]

    async def deliveries(store):
        log = store.streams["emit"]
        [name] = [each for each in await log.consumer_names() if each.endswith("_all")]
        return (await log.consumer(name))["delivered"]["consumer_seq"]

    wait_until(lambda: rig.with_store(cursors) == [3], "the cursor to be saved")
    rig.nats.kill()
    rig.nats.start()
    send(rig, "restarted")
    rig.handled("restarted", "heard")
    assert rig.with_store(deliveries) == 1

    asked = rig.cli("rewind", "deployed", "--since", "1h")
    assert (asked.returncode, asked.stdout) == (2, "new: 4 events of test.ping\n")
    assert "will run 4 events again" in rig.cli("rewind", "deployed", "--since", "1h", "--yes").stdout
    assert noted(rig, "heard") == ["armed"] * 2 + ["bad"] * 3 + ["restarted"] * 2 + ["seen-dry"]


def test_new_code_reaches_each_object_once_and_a_wider_selector_keeps_the_deletions(rig, tmp_path):
    file, helper = tmp_path / "app" / "main.py", tmp_path / "app" / "lib" / "limits.py"
    helper.parent.mkdir(parents=True)
    file.write_text(FILE.read_text() + "import lib.limits\n")
    helper.write_text("LIMIT = 1")
    rig.bridge()
    widget = rig.create("a", {"team": "a"})
    deploy(rig, file=file, labels="team=a")
    rig.handled("a", "seen")
    moved = shutil.copytree(file.parent, tmp_path / "moved") / file.name
    deploy(rig, file=moved, labels="team=a")
    assert noted(rig, "seen") == ["a"]
    helper.write_text("LIMIT = 20")
    replica = deploy(rig, file=file, labels="team=a")
    assert noted(rig, "seen") == ["a", "a"]
    [decision] = rig.json("why", "Widget", f"{rig.namespace}/a")["decisions"]
    assert decision["cause"] == "the reactor's code or settings changed"

    replica.stop()
    rig.api.delete(widget)
    wait_until(lambda: rig.event_of("a").event_header.startswith(envelope.DELETED), "the deletion's event")
    deploy(rig, file=file, labels="team in (a,b)")
    rig.handled("a", "deleted")


def test_a_renamed_finalizer_cleans_up_and_status_tells_of_one_that_cannot_be_taken_off(rig):
    def carried(widget):
        return rig.api.refresh(widget)["metadata"].get("finalizers")

    rig.bridge()
    going, staying = rig.create("going"), rig.create("staying")
    replica = deploy(rig, finalizer="acme.dev/old")
    wait_until(lambda: carried(going) and carried(staying), "the finalizers")
    replica.stop()
    rig.api.delete(going)
    deploy(rig, finalizer="acme.dev/new")
    wait_until(lambda: not rig.api.refresh(going) and carried(staying) == ["acme.dev/new"], "the new name")
    assert noted(rig, "cleaned") == ["going"]

    deploy(rig, env={"KUBECONFIG": str(rig.box.kubeconfig_for(rig.namespace, "without-a-role"))})
    rig.problem("former finalizer acme.dev/new: `kubereactor release deployed`")
    assert f"released Widget {rig.namespace}/staying" in rig.cli("release", "deployed").stdout
    assert not carried(staying)
    wait_until(lambda: rig.json("status")["healthy"], "a healthy status")
