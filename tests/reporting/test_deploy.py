"""A deploy of `reporting` sends no report again."""

import pytest

from bus.model import envelope
from bus.model.keys import EVERY
from bus.sandbox import wait_until
from tests.reporting.armada import pod
from tests.reporting.test_cluster import create, wait_for
from tests.rig import wait_for_log


@pytest.mark.slow
def test_a_pod_whose_report_has_left_the_log_is_not_reported_again(rig):
    rig.bridge()
    first = rig.spawn("run", "reporting")
    create(rig, "old", pod(run="old"))
    wait_for(rig, "old", ["RUNNING"])
    first.stop()
    rig.with_store(lambda store: store.streams["emit"].purge(EVERY))
    wait_for_log(rig.spawn("run", "reporting", env={"KUBEREACTOR_REPORTING_KEEP": "1h"}), "working")
    create(rig, "new", pod(run="new"))
    wait_for(rig, "new", ["RUNNING"])
    wait_until(rig.is_quiet, "the backlog to end")
    assert rig.with_store(lambda store: store.control.registrations())["reporting"].declaration.revision
    assert {envelope.decode(each.data).payload()["run_id"] for each in rig.messages("emit").values()} == {
        "new"
    }
