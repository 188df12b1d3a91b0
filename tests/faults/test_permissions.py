"""NATS refuses a subject without a reply. No command may take that for nobody being there."""

import asyncio
import contextlib

import pytest

from bus.admin.health.status import StatusReader
from bus.admin.steering.control import forget
from bus.admin.steering.move import move_cluster
from bus.jetstream.connection import NotPermitted
from bus.model.errors import Unavailable
from bus.rpc import presence
from bus.sandbox import NatsServer, wait_until
from tests.deploy.generated import ROOT
from tests.rig import PROBE, Rig, wait_for_log
from tests.upgrade.site import signed_in

USERS = "deploy/core/nats/users.conf"
NARROWER = """
    { user: mute, password: mute-password, permissions: { publish: { deny: "*.ping" } } }
    { user: deaf, password: deaf-password, permissions: { subscribe: "_INBOX.deaf.*.reply.*" } }
    { user: shut, password: shut-password, permissions: { subscribe: { deny: ">" } } }
    { user: shy, password: shy-password, permissions: { subscribe: { deny: "kubereactor.ping" } } }
    { user: untested, password: untested-password, permissions: { subscribe: { deny: "*.test.*" } } }
"""


@contextlib.contextmanager
def running(sandbox, directory, users):
    """A bridge and a reactor, each as its own user. Commands are the operator's."""
    names = ("bridge", "reactor", "tester", "gateway", "operator")
    passwords = "".join(f"{name.upper()}_PASSWORD: {name}-password\n" for name in names if name in users)
    config = passwords + users.replace("users: [", "users: [" + NARROWER)
    with NatsServer(directory, config) as server, Rig(sandbox, server, directory) as rig:
        rig.env |= signed_in("operator") | {"KUBEREACTOR_PREFIX": "kubereactor"}
        rig.leader, rig.replica = rig.bridge(**signed_in("bridge")), rig.probe(**signed_in("reactor"))
        wait_for_log(rig.replica, "working")
        wait_until(rig.is_quiet, "the watch to be listed", 60)
        yield rig


@pytest.fixture(scope="module")
def shipped(sandbox, tmp_path_factory):
    with running(sandbox, tmp_path_factory.mktemp("users"), (ROOT / USERS).read_text()) as rig:
        yield rig


def as_user(rig, user, operation):
    """What it returns, or the Unavailable that it raises."""

    async def attempt(store):
        try:
            return await operation(store)
        except Unavailable as error:
            return error

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(rig, "env", rig.env | signed_in(user))
        return rig.with_store(attempt)


@pytest.mark.parametrize("user", ["operator", "bridge", "tester"])
def test_those_who_may_ping_see_everyone(shipped, user):
    assert sorted(each.instance for each in as_user(shipped, user, presence.ping)) == ["", "probe"]


@pytest.mark.parametrize(
    ("user", "refused"), [("reactor", "publish"), ("gateway", "publish"), ("deaf", "subscription")]
)
def test_a_refused_ping_is_an_error(shipped, user, refused):
    error = as_user(shipped, user, presence.ping)
    assert isinstance(error, NotPermitted)
    assert f"permissions violation for {refused}" in str(error)


def test_a_request_whose_reply_may_not_be_heard_names_the_permission(shipped):
    error = as_user(shipped, "shut", lambda store: store.control.leader.read())
    assert isinstance(error, NotPermitted)


def test_a_scan_that_may_not_listen_names_the_permission(shipped, monkeypatch):
    async def scan(store):
        return [each async for each in store.streams["control"].scan()]

    monkeypatch.setattr("bus.jetstream.scan.REQUEST_TIMEOUT", 0.5)
    assert isinstance(as_user(shipped, "deaf", scan), NotPermitted)


def test_a_ping_is_no_answer_if_the_connection_broke(shipped):
    async def interrupted(store):
        pinging = asyncio.create_task(presence.ping(store))
        await asyncio.sleep(0)
        await store.connection._client.close()
        return await pinging

    assert "lost the connection" in str(as_user(shipped, "operator", interrupted))


def require_healthy_for_a_reactor(rig):
    done = rig.cli("doctor", PROBE, env=signed_in("reactor"))
    assert done.returncode == 0, done.stdout
    assert "note    only heartbeats tell what runs" in done.stdout


def test_a_reactor_sees_a_healthy_install_by_its_heartbeats(shipped):
    require_healthy_for_a_reactor(shipped)
    status = as_user(shipped, "reactor", lambda store: StatusReader(store).status())
    assert (status.healthy, [each.replicas for each in status.reactors]) == (True, [1])


@pytest.mark.parametrize("user", ["reactor", "mute", "deaf"])
def test_forget_refuses_without_a_ping(shipped, user):
    assert isinstance(as_user(shipped, user, lambda store: forget(store, "probe", False)), NotPermitted)
    assert "probe" in shipped.with_store(lambda store: store.control.registrations())


def test_a_move_refuses_without_a_ping(shipped, monkeypatch):
    async def move(store):
        await store.ready()
        with pytest.raises(NotPermitted):
            await move_cluster(store, keep_work=False, confirmed=True)
        return await store.control.cluster.read()

    monkeypatch.setitem(shipped.env, "KUBEREACTOR_PREFIX", "unowned")
    assert as_user(shipped, "mute", move).revision == 0


@pytest.mark.slowest
def test_a_replica_that_may_not_listen_is_still_found_and_says_so(shipped):
    shipped.replica.stop()
    wait_for_log(shy := shipped.probe(**signed_in("shy")), "working")
    done = shipped.cli("forget", "probe")
    assert (done.returncode, "is still running" in done.stderr) == (2, True)
    shy.stop()
    wait_for_log(shipped.probe(**signed_in("untested")), "working")
    shipped.problem("lacks a permission.*subscription.*kubereactor.test.probe")
