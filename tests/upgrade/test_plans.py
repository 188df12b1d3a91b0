"""Plans and approvals on what a release stored."""

import json

import pytest

from bus.sandbox import wait_until
from tests.rig import wait_for_log
from tests.upgrade.conftest import RELEASES
from tests.upgrade.site import KEEPER, signed_in


@pytest.mark.slow
def test_a_release_s_dry_run_gets_its_plan_and_can_be_approved(site):
    bridge = site.start_bridge(site.old)
    victim = site.add("victim")
    site.add("destroyer", destroy="victim")
    old = site._start(site.old, ["run", KEEPER, "--dry-run"], signed_in("reactor"))
    wait_for_log(old, "handled")
    wait_until(lambda: json.loads(site.command(site.old, "status", "--plan", "-o", "json")), "its totals")
    site.handled("victim")
    old.stop()
    bridge.stop()
    site.upgrade_nats()
    site.start_bridge(site.new)

    dry = site.spawn("run", KEEPER, "--dry-run", env=signed_in("reactor"))
    [planned] = wait_until(lambda: site.json("plan"), "the plan")
    assert (planned["verb"], planned["name"], len(site.calls("victim"))) == ("delete", "victim", 1)
    assert [(each["verb"], each["count"]) for each in site.json("status", "--plan")] == [("delete", 1)]
    dry.stop()
    site.command(site.new, "approve", planned["id"])
    site.spawn("run", KEEPER, "--require-approval", env=signed_in("reactor"))
    wait_until(lambda: not site.api.refresh(victim), "the approved deletion")
    assert site.refusals() == []


@pytest.mark.slow
@pytest.mark.parametrize("release", RELEASES[1:], indirect=True)
def test_its_denials_hold_and_its_approvals_are_used(site, tmp_path):
    bridge, victims = site.start_bridge(site.old), {name: site.add(name) for name in ("denied", "approved")}
    for name in victims:
        site.add(f"destroys-{name}", destroy=name)
    old = site._start(site.old, ["run", KEEPER, "--require-approval"], signed_in("reactor"))
    wait_for_log(old, "handled")
    wait_until(lambda: len(json.loads(site.command(site.old, "plan", "-o", "json"))) == 2, "both writes", 60)
    old.stop()
    site.command(site.old, "deny", "--name", "denied", "--yes")
    site.command(site.old, "approve", "--name", "approved", "--yes")
    bridge.stop()

    site.upgrade_nats()
    site.start_bridge(site.new)
    new = site.spawn("run", KEEPER, "--require-approval", env=signed_in("reactor"))
    wait_until(lambda: not site.api.refresh(victims["approved"]), "the approved deletion")
    new.stop()
    (changed := tmp_path / "keeper.py").write_text(
        KEEPER.read_text().replace("def look(", "def see(").replace("reason=", 'reason="reworded " + ')
    )
    site.spawn("run", changed, env=signed_in("reactor"))
    wait_until(lambda: [each for each in site.json("plan") if "reworded" in each["reason"]], "the new plan")
    assert [each["state"] for each in site.json("plan")] == ["denied"]
    assert site.api.refresh(victims["denied"])
