"""`plan FILE.py` on real servers."""

import pytest

from bus.model.cluster import ClusterIdentity
from bus.sandbox import wait_until
from tests.examples.conftest import EXAMPLES, install  # noqa: F401
from tests.previews.test_capture import stored

SOURCE = """
import datetime
from bus import Reactor, Reject

print("noise")
reactor = Reactor("sizer")
API = "example.test/v1"
reactor.writes(API, "Widget", "update", "delete")


@reactor.on(API, "Widget", labels="{labels}")
async def {handler}(event, ctx):
    live = await ctx.live()
    if not live or not ctx.dry_run:
        await ctx.state.get("seen") or await ctx.state.set("seen", 1, replaces=None)
        return
    size = live["spec"]["size"]
    if size == {rejected}:
        raise Reject("unlucky")
    if size > {most}:
        await ctx.delete(live, reason="too large")
    elif size:
        notes = dict(at=datetime.datetime.now(datetime.UTC).isoformat(), until=str(ctx.now().timestamp() + 9))
        notes["seen"] = str(bool(await ctx.state.get("seen")))
        await ctx.update(live, dict(metadata=dict(annotations=notes)))


@reactor.on_schedule("0 0 1 1 *")
async def count(event, ctx):
    await ctx.emit("counted", len(await ctx.list(API, "Widget", cached=True)) > {most}, id=event.id)
"""


def version(rig, name, **changes):
    values = {"labels": "team=a", "handler": "judge", "most": 10, "rejected": -1} | changes
    (path := rig.directory / f"{name}.py").write_text(SOURCE.format(**values))
    return path


def verbs(side):
    return side and (side["outcome"], [write["verb"] for write in side["writes"]])


def planned(rig, *args):
    return {
        each["name"]: (verbs(each["running"]), verbs(each["candidate"])) for each in rig.json("plan", *args)
    }


@pytest.mark.slow
def test_it_shows_only_where_the_candidate_differs_and_changes_nothing(rig):
    sizes = {"same": 1, "unlucky": 3, "middle": 7, "large": 20}
    widgets = [rig.create(name, {"team": "a"}, size=size) for name, size in sizes.items()]
    widgets += [rig.create("other", {"team": "b"}, size=1), rig.create("idle", {"team": "b"}, size=0)]
    old = version(rig, "old")
    done = rig.cli("plan", old, "--destructive")
    assert "no version of sizer is running" in done.stderr
    assert "would delete Widget" in done.stdout
    assert "would write or fail on 1 of 5" in done.stdout

    rig.bridge()
    rig.spawn("run", old)
    wait_until(lambda: len(rig.messages("record")) == 5 and rig.is_quiet(), "the first runs", 60)
    before, registered = stored(rig), rig.with_store(lambda store: store.control.registrations())
    assert planned(rig, version(rig, "renamed", handler="weigh")) == {}

    new = version(rig, "new", labels="team", most=5, rejected=3)
    assert planned(rig, new) == {
        "count": (("done", ["emit"]), ("done", ["emit"])),
        "unlucky": (("done", ["update"]), ("rejected", [])),
        "middle": (("done", ["update"]), ("done", ["delete"])),
        "other": (None, ("done", ["update"])),
    }
    assert planned(rig, new, "--destructive", "--kind", "widgets") == {
        "middle": (("done", []), ("done", ["delete"]))
    }
    assert rig.cli("plan", new, "--summary").stdout.endswith("decides differently on 4 of 7\n")
    assert planned(rig, version(rig, "narrow", labels="team=c"), "--verb", "delete") == {
        "large": (("done", ["delete"]), None)
    }

    assert (stored(rig), [rig.api.refresh(each) for each in widgets]) == (before, widgets)
    now = rig.with_store(lambda store: store.control.registrations())
    assert [each.declaration for each in now.values()] == [each.declaration for each in registered.values()]

    async def give_away(store):
        owner, revision, _ = await store.control.cluster.read()
        marks = tuple(f"{mark}-other" for mark in owner.marks)
        await store.control.cluster.write(
            ClusterIdentity(server="https://other.test", marks=marks), replaces=revision
        )

    rig.with_store(give_away)
    done = rig.cli("plan", new)
    assert (done.returncode, "belongs to the cluster" in done.stderr, done.stdout) == (2, True, "")


def test_children_are_read_from_the_cluster(install):  # noqa: F811
    it = install("website.py")
    it.bridge()
    it.replica()
    site = it.create("acme.dev/v1", "Website", "blog", spec={"html": "hi", "expose": True})
    wait_until(lambda: it.api.refresh(site).get("status"), "the first run", 60)
    it.settle()
    assert planned(it.rig, EXAMPLES / "website.py") == {}
    source = (EXAMPLES / "website.py").read_text().replace("if spec.expose else", "if False else")
    (path := it.rig.directory / "hidden.py").write_text(source)
    assert planned(it.rig, path) == {"blog": (("done", []), ("done", ["delete"]))}
    assert it.get("v1", "Service", "blog")
