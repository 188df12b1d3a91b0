"""P15 for finalizers: none is stranded, and a renamed one skips no clean-up."""

import dataclasses
from unittest import mock

import pytest

from bus import Reactor
from bus.admin.steering import finalizers
from bus.kube import client
from bus.kube.errors import error_for
from bus.model.objects import finalizers_of
from tests.simulation.cluster import API, KIND, Transport
from tests.simulation.deploying import Site, named


class Databases:
    def __init__(self, site):
        self.site, self.cleaned = site, []
        for name in ("going", "staying"):
            site.cluster.create(name)
        site.bridge()

    def version(self, reactor="sim", **names):
        """`names` are the finalizers, by their handlers."""
        reactor = Reactor(reactor)
        reactor.on_emitted("test.other")(named("other", None))
        for handler, name in names.items():

            async def clean_up(event, ctx, handler=handler):
                self.cleaned.append((handler, event.name))

            reactor.finalizer(API, KIND, name=f"acme.dev/{name}")(named(handler, clean_up))
        return reactor

    def deploy(self, **names):
        self.site.deploy(self.version(**names))

    def carried(self):
        return {
            name: sorted(each.removeprefix("acme.dev/") for each in finalizers_of(obj))
            for (_, name), obj in self.site.cluster.objects.items()
        }

    def as_operator(self, operation):
        with (
            mock.patch.object(
                client, "Transport", lambda *_: Transport(self.site.cluster, self.site.settings)
            ),
            mock.patch.object(Transport, "close", mock.AsyncMock(), create=True),
        ):
            return sorted(ref.name for ref in self.site.with_store(operation))

    def refuse_patches(self):
        def refuse():
            message = 'widgets is forbidden: User "sim" cannot patch resource "widgets"'
            raise error_for(
                403,
                {
                    "reason": "Forbidden",
                    "message": message,
                },
            )

        return mock.patch.object(self.site.cluster, "before_patch", refuse)


@pytest.fixture
def databases():
    with Site() as site:
        yield Databases(site)


@pytest.mark.parametrize(
    ("before", "after", "cleaned_by"),
    [
        ({"drop": "old"}, {"drop": "new"}, ["drop"]),
        ({"drop": "old"}, {"remove": "new"}, ["remove"]),
        ({"drop": "old"}, {}, []),
        ({"a": "one", "b": "two"}, {"b": "second", "a": "first"}, ["a", "b"]),
        ({"a": "one", "b": "two"}, {"a": "one"}, ["a"]),
        ({"a": "one", "b": "two"}, {"c": "both"}, ["c"]),
        ({"a": "one", "b": "two"}, {"a": "two", "b": "one"}, ["a", "b"]),
    ],
    ids=str,
)
def test_no_object_is_left_with_a_former_finalizer(databases, before, after, cleaned_by):
    site = databases.site
    databases.deploy(**before)
    site.stop()
    site.cluster.delete("going")
    databases.deploy(**after)
    assert databases.carried() == {"staying": sorted(after.values())}
    assert sorted(databases.cleaned) == [(each, "going") for each in cleaned_by]
    site.run(200)
    assert [each.handler for each in site.registration().declaration.routes] == ["other", *after]
    assert [each.main.done() for each in site.replicas] == [False]
    site.cluster.delete("staying")
    site.run(5)
    assert (databases.carried(), len(databases.cleaned)) == ({}, 2 * len(after))


@pytest.mark.parametrize("between", [{"drop": "second"}, {}])
@pytest.mark.parametrize("last", ["first", "third", None])
def test_every_name_is_remembered_across_deploys_that_could_not_write(databases, between, last):
    site = databases.site
    databases.deploy(drop="first")
    with databases.refuse_patches():
        databases.deploy(**between)
        site.run(200)
        site.stop()
    site.cluster.delete("going")
    databases.deploy(**({"drop": last} if last else {}))
    site.run(60)
    assert databases.carried() == {"staying": [last] if last else []}
    assert databases.cleaned == ([("drop", "going")] if last else [])


def test_a_role_that_no_longer_allows_it_shows_and_release_frees_the_objects(databases):
    site = databases.site
    databases.deploy(a="kept", b="dropped")
    with databases.refuse_patches():
        databases.deploy(a="kept")
        site.run(200)
        [((outcome, cause), count)] = site.tally("sim").blocked.items()
    assert (outcome, count) == ("parked", 2)
    assert "former finalizer acme.dev/dropped: `kubereactor release sim`" in cause
    site.stop()
    assert databases.as_operator(lambda store: finalizers.release_former(store, "sim")) == [
        "going",
        "staying",
    ]
    assert (databases.carried()["going"], site.tally("sim").blocked) == (["kept"], {})


def test_forgetting_frees_every_name_that_was_ever_used(databases):
    site = databases.site
    databases.deploy(a="one", b="two")
    with databases.refuse_patches():
        databases.deploy(a="renamed")
        site.stop()
    declaration = site.registration().declaration
    assert databases.as_operator(lambda store: finalizers.release(store, declaration)) == ["going", "staying"]
    assert databases.carried() == {"going": [], "staying": []}


def test_objects_in_a_namespace_that_was_given_up_are_reported_and_not_written(databases):
    site = databases.site
    site.cluster.create("outside", "other")
    databases.deploy(drop="ours")
    site.settings = dataclasses.replace(site.settings, namespaces=("default",))
    databases.deploy(drop="ours")
    site.run(200)
    [(_, cause)] = site.tally("sim").blocked
    assert "outside KUBEREACTOR_NAMESPACES" in cause
    assert databases.as_operator(lambda store: finalizers.release_former(store, "sim")) == ["outside"]
    site.run(30)
    assert databases.carried() == {"going": ["ours"], "staying": ["ours"], "outside": []}
    assert not site.tally("sim").blocked


def test_a_finalizer_that_another_reactor_has_taken_over_stays_on(databases):
    site = databases.site
    databases.deploy(drop="shared")
    site.deploy(databases.version("heir", remove="shared"))
    site.stop()
    site.cluster.delete("going")
    databases.deploy()
    assert databases.carried() == {"going": ["shared"], "staying": ["shared"]}
