"""`ctx.exec` under the real kubelet, with only the reactor's generated role."""

import asyncio
import hashlib
import os

import pytest
import yaml

from bus import ExecResult, Forbidden, Reactor, Refused
from bus.api.bound import BoundReactor
from bus.kube.client import Kube
from bus.manifests.roles import RBAC, rules_for
from bus.model.effects import Exec
from bus.model.errors import Reject, can_pass
from bus.model.settings import CoreSettings
from bus.sandbox import wait_until
from tests.node import objects

pytestmark = pytest.mark.timeout(300)


def test_commands_run_in_a_container(api, directory, tmp_path, monkeypatch):
    reactor = Reactor("runner")
    reactor.writes("v1", "Pod", "exec")

    @reactor.on_emitted("run")
    async def handle(event, ctx): ...

    rules = rules_for(BoundReactor(reactor, CoreSettings()).declaration().access)
    named = {"apiVersion": f"{RBAC}/v1", "metadata": {"name": "runner"}}
    role = api.create(
        named | {"kind": "Role", "rules": [each for each in rules if "pods" in each["resources"]]}
    )
    subjects = [{"kind": "User", "name": "runner"}]
    api.create(
        named | {"kind": "RoleBinding", "roleRef": {"kind": "Role", "name": "runner"}, "subjects": subjects}
    )
    config = yaml.safe_load((directory / "kubeconfig").read_text())
    config["users"][0]["user"]["as"] = "runner"
    (tmp_path / "config").write_text(yaml.safe_dump(config))
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "config"))
    pod = objects.running_pod(api, "runner", "sleep 3600")

    def run(*command, stdin=b"", timeout=30, max_bytes=2**20):
        async def once():
            kube = Kube(CoreSettings(), "test")
            try:
                return await kube.exec(Exec(pod, "step-publish", command, stdin, timeout, max_bytes, False))
            finally:
                await kube.transport.close()

        return asyncio.run(once())

    with pytest.raises(Forbidden):
        run("sleep", "0")
    api.patch(role, {"rules": rules})
    assert run("sh", "-c", "echo a ☃; echo b >&2; exit 7") == ExecResult(7, "a ☃\n", "b\n")
    assert run("busybox", "seq", "500000", max_bytes=7) == ExecResult(0, "500000\n", "", truncated=True)
    data = os.urandom(3 * 2**20)
    assert run("busybox", "sha256sum", stdin=data).stdout.split()[0] == hashlib.sha256(data).hexdigest()
    assert run("busybox", "cat", stdin=b"x" * 3 * 2**20, max_bytes=2) == ExecResult(
        0, "xx", "", truncated=True
    )
    assert run("sh", "-c", "exit 2", stdin=b"unread").code == 2
    for stdin in (b"", b"input"):
        with pytest.raises(Refused, match="executable file not found"):
            run("missing", stdin=stdin)
    with pytest.raises(Reject, match="did not end within 5s, and may still be running"):
        run("sleep", "60", timeout=5)

    api.patch(pod, {"spec": {"activeDeadlineSeconds": 1}})
    wait_until(lambda: api.refresh(pod)["status"]["phase"] == "Failed", "the pod to stop", 120)
    for stdin in (b"", b"input"):
        with pytest.raises(Refused) as refused:
            run("sleep", "0", stdin=stdin)
        assert can_pass(refused.value), refused.value
    api.delete(pod)
