"""What a release left in clear is gone after the upgrade, and no handler runs again for that."""

import pytest

from bus.model.masking import MASK
from bus.sandbox import wait_until
from tests.rig import wait_for_log

ENV = [{"name": "DB_PASS", "value": "swordfish"}]


@pytest.mark.slow
def test_variables_leave_the_bus_without_a_run(site, release):
    def in_clear():
        kinds = ("event", "dead", "state", "record", "journal")
        return {kind for kind in kinds for each in site.messages(kind).values() if b"swordfish" in each.data}

    old = [site.start_bridge(site.old), site.start_replica(site.old)]
    living = site.add("living", env=ENV, n=1)
    site.add("rejected", env=ENV, reject="no")
    site.handled("living")
    wait_until(lambda: site.dead(site.old), "the dead letter")
    old[0].stop()
    assert in_clear() == {"event", "dead"}

    site.upgrade_nats()
    bridge = site.start_bridge(site.new)
    if release.name.startswith("ccaecf3"):
        wait_for_log(bridge, "waiting for the replicas of the earlier release")
    old[1].stop()
    wait_for_log(bridge, "watch is watching")
    assert in_clear() == set()
    site.start_replica(site.new)
    site.add("later")
    site.handled("later")
    wait_until(lambda: not site.keeper(site.new)["backlog"], "no backlog")
    assert [len(site.calls(name, "start")) for name in ("living", "rejected")] == [1, 1]
    [letter] = site.dead(site.new)
    assert letter["event"]["data"]["spec"]["env"] == [{"name": "DB_PASS", "value": MASK}]
    site.edit(living, n=2)
    site.handled("living", n=2)
