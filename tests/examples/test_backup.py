"""examples/backup.py on real servers, under its generated roles."""

import pytest

from bus.sandbox import RequestFailed, wait_until
from tests.kubelet import Kubelet
from tests.rig import wait_for_log

API = "acme.dev/v1"


@pytest.mark.slow
def test_it_refuses_flushes_waits_for_its_job_and_keeps_the_last(rig, install):
    backups = install("backup.py")
    env = rig.box.route_admission(backups.objects)
    try:
        with Kubelet(rig.box) as kubelet:
            backups.bridge()
            env["KUBECONFIG"] = str(rig.box.kubeconfig_for("kubereactor", backups.account))
            wait_for_log(rig.spawn("run", backups.file, env=env), "serving admission")
            spec = {"pod": "db", "image": "example/dump:1", "keep": 1}
            with pytest.raises(RequestFailed, match="denied the request: there is no pod db in"):
                backups.create(API, "Backup", "a", spec=spec)
            containers = [{"name": "db", "image": "example/db:1"}]
            pod = backups.create("v1", "Pod", "db", spec={"nodeName": kubelet.node, "containers": containers})
            rig.api.patch(pod, {"status": {"phase": "Running", "podIP": "10.0.0.7"}}, status=True)
            for name in "ab":
                finish(backups, backups.create(API, "Backup", name, spec=spec))
            wait_until(lambda: not backups.get(API, "Backup", "a"), "the older one to go")
            assert backups.get(API, "Backup", "b")
            assert kubelet.commands == [("db", "db", ["sync"])] * 2
    finally:
        rig.api.delete(backups.objects[-1])


def finish(backups, backup):
    def has_state(reason):
        conditions = backups.api.refresh(backup).get("status", {}).get("conditions", ())
        return [each["reason"] for each in conditions] == [reason]

    wait_until(lambda: has_state("Running"), "the Job to start")
    job, at = backups.get("batch/v1", "Job", f"backup-{backup['metadata']['uid']}"), "2030-01-01T00:00:00Z"
    conditions = [{"type": each, "status": "True"} for each in ("SuccessCriteriaMet", "Complete")]
    status = {"conditions": conditions, "startTime": at, "completionTime": at, "succeeded": 1}
    backups.api.patch(job, {"status": status}, status=True)
    wait_until(lambda: has_state("Complete"), "the Backup to be ready")
