"""Plans and approvals on what a release stored, and under its NATS permissions."""

from bus.sandbox import wait_until
from tests.rig import wait_for_log
from tests.upgrade.site import KEEPER, signed_in


def test_a_release_s_dry_run_gets_its_plan_and_can_be_approved(site):
    site.start_bridge(site.new)
    victim = site.add("victim")
    site.add("destroyer", destroy="victim")
    old = site._start(site.old, ["run", KEEPER, "--dry-run"], signed_in("reactor"))
    wait_for_log(old, "handled")
    wait_until(lambda: site.json("status", "--plan"), "its totals")
    site.handled("victim")
    old.stop()

    dry = site.spawn("run", KEEPER, "--dry-run", env=signed_in("reactor"))
    [planned] = wait_until(lambda: site.json("plan"), "the plan")
    assert (planned["verb"], planned["name"], len(site.calls("victim"))) == ("delete", "victim", 1)
    dry.stop()
    site.command(site.new, "approve", planned["id"])
    site.spawn("run", KEEPER, "--require-approval", env=signed_in("reactor"))
    wait_until(lambda: not site.api.refresh(victim), "the approved deletion")
    assert site.refusals() == []
