"""Whether a kind is namespaced: the table for Kubernetes' own, and discovery for the rest."""

import asyncio

import msgspec
import pytest

from bus import Reactor
from bus.api.bound import BoundReactor
from bus.model import kinds
from bus.model.errors import UserError
from bus.model.settings import CoreSettings
from bus.preflight.scopes import discover_scopes, wait_for_other_scopes
from bus.sandbox import Sandbox
from bus.sandbox.crds import CRDS, minimal_crd
from tests.kube.calling import with_kube

CHOSEN = CoreSettings(namespaces=("a", "b"))


async def handle(event, ctx): ...


def bound_to(api_version, kind, core=CHOSEN, **options):
    reactor = Reactor("test")
    reactor.on(api_version, kind, **options)(handle)
    return BoundReactor(reactor, core)


def watched(bound):
    return tuple(route.watch.namespace for route in bound.handlers)


def install(stack, kind, scope):
    crd = minimal_crd(f"{stack.prefix}.test", kind, "v1")
    crd["spec"]["scope"] = scope
    crd["spec"]["names"]["singular"] = "one"
    stack.api.install_crd(crd)


@pytest.mark.slow
def test_the_table_is_what_the_api_server_serves():
    with Sandbox(["--runtime-config=api/all=true", "--feature-gates=AllAlpha=true,AllBeta=true"]) as box:
        custom = {crd["spec"]["group"] for crd in CRDS}
        groups = [group for group in box.api.request("GET", "/apis")["groups"] if group["name"] not in custom]
        paths = [
            "/api/v1",
            *(f"/apis/{each['groupVersion']}" for group in groups for each in group["versions"]),
        ]
        lists = [box.api.request("GET", path) for path in paths]
    served = {
        (kinds.group_of(each["groupVersion"]), entry["kind"]): (entry["namespaced"], entry["name"])
        for each in lists
        for entry in each["resources"]
        if "/" not in entry["name"]
    }
    assert served == {
        key: (namespaced, kinds.plural_of(key[1])) for key, namespaced in kinds.BUILT_IN.items()
    }


@pytest.mark.parametrize(
    ("kind", "scope", "declared", "namespaces"),
    [
        ("Cluster", "Namespaced", None, ("a", "b")),
        ("Node", "Namespaced", False, ("a", "b")),
        ("tenant", "Cluster", None, (None,)),
        ("Tenant", "Cluster", True, (None,)),
    ],
)
def test_discovery_decides_what_is_watched_and_listed(stack, kind, scope, declared, namespaces):
    install(stack, kind, scope)
    bound = bound_to(f"{stack.prefix}.test/v1", kind, namespaced=declared)
    bound = bound.with_scopes(with_kube(stack.env, lambda kube: discover_scopes(kube, bound)))
    assert watched(bound) == bound.scopes(kind, None) == namespaces
    assert {access.cluster_wide for access in bound.declaration().access} == {scope == "Cluster"}


def test_a_kind_that_is_not_served_stays_narrow_until_its_crd_arrives(stack):
    api_version = f"{stack.prefix}.test/v1"

    async def follow(kube):
        bound = bound_to(api_version, "ClusterPool")
        bound = bound.with_scopes(await discover_scopes(kube, bound))
        assert (watched(bound), bound.unserved_kinds) == (("a", "b"), [(api_version, "ClusterPool")])
        waiting = asyncio.create_task(wait_for_other_scopes(kube, bound, every=0.05))
        await asyncio.to_thread(install, stack, "ClusterPool", "Cluster")
        return await asyncio.wait_for(waiting, 30)

    rebuilt = with_kube(stack.env, follow)
    assert (watched(rebuilt), rebuilt.unserved_kinds) == ((None,), [])


def test_the_cluster_is_asked_only_where_its_answer_matters():
    assert bound_to("apps/v1", "Deployment").kinds_to_discover() == []
    assert bound_to("a.test/v1", "A", CoreSettings()).kinds_to_discover() == []
    named = bound_to("a.test/v1", "A", CoreSettings(), namespace="a")
    assert named.kinds_to_discover() == [("a.test/v1", "A")]
    with pytest.raises(UserError, match="A is cluster-wide; leave out the namespace"):
        named.with_scopes({("a.test/v1", "A"): False})


def test_declaring_a_scope_changes_no_id_and_confirming_one_changes_nothing_stored():
    plain, narrow, wide = (
        bound_to("a.test/v1", "A", CoreSettings(), namespaced=scope).declaration()
        for scope in (None, True, False)
    )
    assert [route.id for route in plain.routes] == [route.id for route in wide.routes]
    assert msgspec.json.encode(plain) == msgspec.json.encode(narrow)
    assert b"namespaced" not in msgspec.json.encode(plain)
