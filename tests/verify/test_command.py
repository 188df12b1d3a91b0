"""`kubereactor verify`, as its user runs it."""

import json
import shlex

import pytest

from tests import forks

GROWER = """\
from bus import Reactor

reactor = Reactor("grower")
reactor.writes("apps/v1", "Deployment", "scale")


@reactor.on_webhook("grow")
async def grow(event, ctx):
    live = await ctx.get("apps/v1", "Deployment", event.object["name"], "default")
    await ctx.scale(live, live["spec"]["replicas"] + 1)
"""
OWNER = """\
from bus import Reactor

reactor = Reactor("owner")
reactor.owns("v1", "ConfigMap")


@reactor.on("apps/v1", "Deployment")
async def describe(event, ctx):
    if (live := await ctx.live()) and not (%s and event.woken):
        child = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": event.name}}
        await ctx.apply(child | {"data": {"size": str(live["spec"]["replicas"])}}, owner=live)
"""
WEB = "{apiVersion: apps/v1, kind: Deployment, metadata: {name: web}, spec: {replicas: 1}}"


@pytest.fixture
def run(tmp_path):
    files = {
        "grower.py": GROWER,
        "owner.py": OWNER % False,
        "careless.py": OWNER % True,
        "web.yaml": WEB,
        "more.yaml": WEB.replace("1}", "2}"),
        "body.json": '{"name": "web"}',
        "broken.yaml": "a: [",
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    return lambda *arguments: forks.run(*arguments, cwd=tmp_path)


def test_a_finding_exits_1_and_its_last_line_replays_it(run):
    done = run("verify", "grower.py", "web.yaml", "body.json")
    assert done.returncode == 1
    assert "grower.py:10: it goes wrong" in done.stdout
    assert "+ Deployment default/web spec.replicas: 4" in done.stdout
    again = run(*shlex.split(done.stdout.rpartition("Replay it: kubereactor")[2]))
    assert (again.returncode, again.stdout.partition("\n")[2]) == (1, done.stdout.partition("\n")[2])


def test_a_sample_with_generate_name_is_given_a_name(run, tmp_path):
    (tmp_path / "unnamed.yaml").write_text(WEB.replace("name: web", "generateName: web-"))
    done = run("verify", "owner.py", "unnamed.yaml", "-o", "json", "--without", "crash")
    assert done.returncode == 0 and "Deployment web-test" in json.loads(done.stdout)[0]["story"]


@pytest.mark.parametrize(("file", "wrong"), [("owner.py", []), ("careless.py", ["delete", "damage"])])
def test_the_stories_of_an_owner(run, file, wrong):
    done = run("verify", file, "web.yaml", "more.yaml", "-o", "json", "--without", "crash")
    stories = json.loads(done.stdout)
    assert [each["story"] for each in stories] == [
        "create and edit Deployment web",
        "create, edit and delete Deployment web",
        "create, edit, delete and create Deployment web again",
        "delete ConfigMap default/web, a child of Deployment web",
        "damage ConfigMap default/web, a child of Deployment web",
    ]
    assert [each["story"].split()[0] for each in stories[3:] if each["findings"]] == wrong
    assert done.returncode == bool(wrong)


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        (["grower.py", "body.json"], 1, "Even with no fault, grow on webhook/grower/grow 1 is dead"),
        (["grower.py", "web.yaml"], 2, "no handler of grower gets any of the samples"),
        (["owner.py", "web.yaml", "broken.yaml"], 2, "broken.yaml:1: "),
        (["owner.py", "body.json"], 2, "body.json:1: not a Kubernetes object"),
    ],
)
def test_what_cannot_be_verified_does_not_pass(run, arguments, status, cause):
    done = run("verify", *arguments)
    assert (done.returncode, cause in done.stdout + done.stderr) == (status, True), done
