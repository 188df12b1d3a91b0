"""P11: one cluster is recognised by every user and route, and is not taken for another."""

import json

import pytest

from bus.model.cluster import ClusterIdentity
from bus.model.errors import Unavailable
from bus.sandbox import Sandbox
from tests.kube.calling import with_kube
from tests.proxies import ApiProxy, status


def identity(kubeconfig):
    return with_kube({"KUBECONFIG": kubeconfig}, lambda kube: kube.identity())


def as_person(box):
    """Neither an administrator nor a service account."""
    config = json.loads(box.kubeconfig.read_text())
    config["users"][0]["user"]["as"] = "jane"
    (box.directory / "jane").write_text(json.dumps(config))
    return box.directory / "jane"


@pytest.mark.slow
def test_a_cluster_is_itself_for_everyone_and_after_a_new_certificate_and_is_no_other(sandbox):
    with Sandbox() as box, ApiProxy(box) as proxy:
        account = box.kubeconfig_for("default", "no-roles")
        pod, laptop, person = map(identity, (account, box.kubeconfig, as_person(box)))
        # This proxy ends TLS and drops the server's headers.
        proxy.passed_on.clear()
        proxied = identity(box.kubeconfig_for("default", "no-roles", proxy.url))
        assert (pod.server, proxied.server) == (box.apiserver.url, proxy.url)
        assert [pod.is_same_as(each) for each in (laptop, person, proxied)] == [True] * 3

        certificate = box.apiserver.certificate.read_bytes()
        box.apiserver.kill()
        for file in box.apiserver.data.glob("apiserver.*"):
            file.unlink()
        box.apiserver.start()
        assert box.apiserver.certificate.read_bytes() != certificate
        assert identity(account) == pod

    other = ClusterIdentity(pod.server, identity(sandbox.kubeconfig_for("default", "no-roles")).marks)
    assert [other.is_same_as(each) for each in (pod, laptop, person, proxied)] == [False] * 4


def test_a_server_that_gives_no_mark_is_unknown_and_an_outage_is_raised(sandbox):
    with ApiProxy(sandbox) as proxy:
        proxy.rule = lambda *_: (403, status(403, "Forbidden"))
        assert identity(proxy.env["KUBECONFIG"]).is_same_as(identity(sandbox.kubeconfig)) is None
        proxy.rule = lambda *_: (503, status(503, "ServiceUnavailable"))
        with pytest.raises(Unavailable):
            identity(proxy.env["KUBECONFIG"])


@pytest.mark.parametrize(
    ("theirs", "is_same"),
    [
        (("priority-level:other", "signing-key:k"), False),
        (("priority-level:p", "signing-key:rotated"), True),
        (("priority-level:recreated", "kube-system:s"), True),
        (("signing-key:k",), True),
        (("signing-key:other",), False),
    ],
)
def test_a_signing_key_decides_only_where_no_uid_can(theirs, is_same):
    ours = ClusterIdentity("a", ("priority-level:p", "kube-system:s", "signing-key:k"))
    assert ours.is_same_as(ClusterIdentity("b", theirs)) is is_same
