"""What `--context` finds in a cluster, and what it says when it may not look."""

import dataclasses
import json
import os
import sys

import pytest

from bus.admin.lookup import on_the_bus
from bus.api import loader
from bus.api.bound import BoundReactor
from bus.cli import guest
from bus.jetstream import address
from bus.model.cluster import ClusterIdentity
from bus.model.declarations import Registration
from bus.model.errors import UserError
from bus.model.settings import CoreSettings
from bus.remote.tunnel import ServiceName, service_named
from bus.sandbox import Sandbox
from tests.remote.site import Site, documented_rules

ANYWHERE = {"KUBEREACTOR_INSTALL_NAMESPACE": ""}


@pytest.fixture(scope="module")
def sandbox():
    """Its own, since a search of all namespaces would find what other tests installed."""
    with Sandbox() as own:
        yield own


async def version(store):
    return store.connection.server_version


@pytest.mark.parametrize(
    ("host", "meant"),
    [
        ("nats", ServiceName("nats", "home")),
        ("nats.home", ServiceName("nats", "home")),
        ("nats.bus.svc", ServiceName("nats", "bus")),
        ("nats.bus.svc.cluster.local.", ServiceName("nats", "bus")),
        ("nats-1.peers.bus.svc", ServiceName("peers", "bus", "nats-1")),
        ("nats.bus.svc.example.com", ServiceName("nats", "bus", is_certain=False)),
        ("example.com", ServiceName("example", "com", is_certain=False)),
        *((host, None) for host in ("example.com.", "nats.example.com", "10.0.0.1", "::1", "a/b")),
    ],
)
def test_which_service_a_host_means(host, meant):
    assert service_named(host, "home") == meant


def test_an_install_is_found_in_any_namespace_unless_there_are_several(site, enter, tmp_path_factory):
    assert enter(**ANYWHERE).namespace == site.namespace
    with Site(site.box, site.kubelet, tmp_path_factory.mktemp("other")) as other:
        both = ", ".join(sorted([site.namespace, other.namespace]))
        with pytest.raises(UserError, match=f"installed in {both}: choose one with KUBEREACTOR_INSTALL_NAME"):
            enter(**ANYWHERE)
    with pytest.raises(UserError, match=f"not installed in namespace {other.namespace}"):
        enter(KUBEREACTOR_INSTALL_NAMESPACE=other.namespace)


def test_a_refused_search_is_not_taken_for_no_install(site, enter):
    site.allow("alice", documented_rules())
    with pytest.raises(
        UserError, match=r"needs list on deployments in namespace kubereactor.*set KUBEREACTOR_"
    ):
        enter(**ANYWHERE)


@pytest.mark.parametrize(
    ("resource", "needed"),
    [
        ("deployments", "list on deployments"),
        ("secrets", "get on secrets/nats-operator"),
        ("services", "get on services/nats"),
        ("pods", "list on pods"),
        ("pods/portforward", "get and create on pods/portforward"),
    ],
)
def test_each_rule_of_the_documented_role_is_named_when_it_is_missing(site, enter, resource, needed):
    site.add_pod("nats-0", None)
    site.allow("alice", [rule for rule in documented_rules() if rule["resources"] != [resource]])
    with pytest.raises(UserError, match=f"needs {needed} in namespace {site.namespace}"):
        enter()
        on_the_bus(version)


def test_a_missing_secret_comes_with_the_command_that_makes_it(site, enter):
    site.set_secret("nats-operator")
    with pytest.raises(UserError, match=f"kubectl -n {site.namespace} create secret generic nats-operator"):
        enter()
    enter("operator", "tester")
    assert address.current().credentials["user"] == "tester"


def test_a_secret_cannot_name_a_file_of_this_machine(site, enter):
    site.set_secret("nats-operator", NATS_URL="nats", NATS_CREDS=__file__)
    with pytest.raises(UserError, match=r"nats-operator: NATS_CREDS=.*expected one of /etc/nats/NATS_CREDS"):
        enter()


def test_the_bridges_settings_apply_unless_the_user_set_them(site, enter, capsys):
    site.set_secret("kubereactor-bridge", KUBEREACTOR_PREFIX="loses", KUBEREACTOR_LEASE="9", OTEL_X="private")
    site.add({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "c"}, "data": {"n": "3"}})
    bridge = site.api.refresh(site.bridge)
    bridge["spec"]["template"]["spec"]["containers"][0]["env"] += [
        {"name": "KUBEREACTOR_PREFIX", "value": "east"},
        {"name": "KUBEREACTOR_STREAM_REPLICAS", "valueFrom": {"configMapKeyRef": {"name": "c", "key": "n"}}},
    ]
    site.api.request(
        "PUT", site.api.path("apps/v1", "Deployment", "kubereactor-bridge", site.namespace), bridge
    )
    enter()
    expected = CoreSettings(context="prod", prefix="east", lease=9, stream_replicas=3)
    assert CoreSettings.from_environment() == expected
    assert not {"private", "operator-password"} & {*os.environ.values()}

    site.allow("alice", documented_rules())
    enter(KUBEREACTOR_PREFIX="west")
    assert CoreSettings.from_environment() == CoreSettings(context="prod", prefix="west", lease=9)
    said = capsys.readouterr().err.splitlines()[-1]
    assert "may not get configmaps/c" in said
    assert "KUBEREACTOR_PREFIX=west overrides the install's east" in said

    enter(KUBEREACTOR_LEASE="9s", KUBEREACTOR_SWEEP="1")
    assert capsys.readouterr().err.endswith("out; KUBEREACTOR_SWEEP=1 overrides the install's 60.0\n")


def test_a_dry_run_stays_within_the_install_and_replaces_no_other(site, enter, nats):
    def register(dry_run):
        async def write(store):
            await store.ready()
            core = dataclasses.replace(store.settings, namespaces=("a",))
            declaration = BoundReactor(loader.find("reporting"), core).declaration(dry_run)
            found = Registration(declaration=declaration, installed_at=1, seen_at=1)
            await store.control.registration(declaration.instance).write(found)

        on_the_bus(write)

    site.add_pod("nats-0", nats)
    site.set_secret("kubereactor-bridge", KUBEREACTOR_NAMESPACES="a,b")
    enter("reactor")
    register(dry_run=False)
    assert [guest.load(each).core.namespaces for each in ("reporting", "termination")] == [("a",), ("a", "b")]
    os.environ["KUBEREACTOR_NAMESPACES"] = "b,c"
    with pytest.raises(UserError, match="has c, but the install covers only a, b"):
        guest.load("reporting")
    register(dry_run=True)
    with pytest.raises(UserError, match="reporting has a dry run on this bus"):
        guest.load("reporting")


def test_an_expired_login_is_named(site, enter):
    site.sign_in({"token": "expired"})
    with pytest.raises(UserError, match="does not accept your login: renew it"):
        enter()


@pytest.mark.parametrize("name", ["NATS_CREDS", "NATS_KEY"])
@pytest.mark.parametrize("files", [None, {}])
def test_a_key_in_place_of_its_path_is_not_shown(name, files):
    with pytest.raises(UserError, match=f"{name} must be the path of a file") as caught:
        address.Address.from_variables({"NATS_URL": "nats", name: "-----BEGIN-----\nhunter2\n"}, files)
    assert "hunter2" not in str(caught.value)


def test_the_bus_of_another_cluster_is_refused(site, enter, nats):
    async def give_away(store):
        await store.ready()
        await store.control.cluster.write(ClusterIdentity("https://other.test", ("kube-system:other",)))

    site.add_pod("nats-0", nats)
    enter()
    on_the_bus(give_away)
    with pytest.raises(UserError, match=r"belongs to the cluster .*other\.test"):
        on_the_bus(version)
    assert on_the_bus(version, of_any_cluster=True)


def test_an_exec_plugin_runs_once_for_a_command(site, enter, nats, tmp_path):
    version_one = "client.authentication.k8s.io/v1"
    issued = {
        "apiVersion": version_one,
        "kind": "ExecCredential",
        "status": {"token": site.box.apiserver.token},
    }
    program = f"open({str(tmp_path / 'runs')!r}, 'a').write('x'); print({json.dumps(issued)!r})"
    plugin = {"apiVersion": version_one, "command": sys.executable, "args": ["-Sc", program]}
    site.sign_in({"exec": plugin | {"interactiveMode": "Never"}})
    site.add_pod("nats-0", nats)
    enter()
    assert on_the_bus(version)
    assert (tmp_path / "runs").read_text() == "x"
