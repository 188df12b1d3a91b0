"""The upgrades of the runbook and of docs/guides/helm.md, from the latest release's own image and deploy/."""

import json
import sys

import pytest

from bus.sandbox import wait_until
from tests.deploy.generated import ROOT
from tests.node import objects
from tests.node.images import PRODUCT, released
from tests.upgrade.conftest import RELEASES


def images_of(pods):
    return {each["spec"]["containers"][0]["image"] for each in pods}


@pytest.mark.timeout(900)
@pytest.mark.parametrize("commit", RELEASES[-1:])
def test_an_upgrade_keeps_the_store_and_goes_on_working(user, api, directory, commit):
    user.take(directory / commit)
    user.name_the_image(released(commit))
    user.run("kubectl apply -k deploy && deploy/create-secrets")
    user.wait_for_rollouts()
    in_its_image = "kubectl -n kubereactor exec -i deploy/kubereactor-bridge --"
    (user.folder / "my_reactor.py").write_text(objects.greeter("old"))
    printing = (
        f"cd /dev/shm; cat >my_reactor.py; kubereactor manifests my_reactor.py --image {released(commit)}"
    )
    user.run(f"{in_its_image} sh -c '{printing}' <my_reactor.py | kubectl apply -f -")
    failing = objects.to_greet(api, fail="yes")
    [letter] = wait_until(lambda: user.json("dead list"), "a dead letter", 120)
    user.run(f"{in_its_image} kubereactor pause validation")
    logs = "kubectl -n kubereactor logs deploy/kubereactor-validation"
    wait_until(lambda: '"paused"' in user.run(logs), "the replica to learn of it")
    job = objects.invalid_job(api, f"waiting-since-{commit}")

    user.take(ROOT)
    user.name_the_image()
    user.run("kubectl apply -k deploy")
    guests = objects.guests_until(api, user.has_rolled_out)

    assert {objects.greeting_of(api, each) for each in guests} == {"old"}
    assert images_of(user.pods("kubereactor-bridge")) == {PRODUCT}
    assert images_of(user.pods("kubereactor-greeter")) == {released(commit)}
    assert [each["id"] for each in user.json("dead list")] == [letter["id"]]
    assert not objects.condition(api.refresh(job), "InvalidSpec")
    user.run("kubereactor resume validation")
    objects.wait_until_flagged(api, job)

    user.deploy(objects.greeter("new"))
    user.wait_for_rollouts()
    wait_until(lambda: objects.greeting_of(api) == "new", "the new reactor")
    api.patch(failing, {"data": {"fail": None}})
    user.wait_until_healthy()
    assert sum(map(objects.restarts, user.pods())) == 0

    user.paste("runbook", "delete -k deploy --ignore")
    assert objects.leftovers(api) == []


COUNTER = """from bus import Reactor

reactor = Reactor("counter")
reactor.writes("v1", "ConfigMap", "update")


async def count(ctx, name):
    live = await ctx.get("v1", "ConfigMap", name, "default")
    await ctx.update(live, {"data": {"runs": live.get("data", {}).get("runs", "") + "x"}})


@reactor.on("v1", "ConfigMap", labels="greet=yes", changes=["data.n"])
async def count_changes(event, ctx):
    if not event.deleted:
        await count(ctx, event.name)


@reactor.on_emitted("count")
async def count_events(event, ctx):
    await count(ctx, event.object["name"])
"""


@pytest.mark.timeout(900)
@pytest.mark.parametrize("commit", RELEASES[-1:])
def test_a_helm_upgrade_loses_nothing_and_repeats_nothing(user, api, directory, commit):
    def runs(guest, at_least=1):
        def enough():
            count = len(api.refresh(guest).get("data", {}).get("runs", ""))
            return count >= at_least and count

        return wait_until(enough, "a run", 180)

    def emit_for(guest):
        user.run(f"kubereactor emit count --data '{json.dumps({'name': guest['metadata']['name']})}'")

    user.take(directory / commit)
    (user.folder / "counter.py").write_text(COUNTER)
    its_command = f"PYTHONPATH={directory / commit} {sys.executable} -P -m bus"
    user.run(f"{its_command} manifests counter.py --helm-values >mine.yaml")
    others = ",".join(f"reactors.{name}.enabled=false" for name in ("reporting", "recycling", "termination"))
    user.run(
        "helm install kubereactor deploy/chart -n kubereactor --create-namespace -f mine.yaml --wait"
        f" --set image={released(commit)},{others}"
    )
    earlier = objects.to_greet(api)
    assert runs(earlier) == 1
    emit_for(earlier)
    assert runs(earlier, 2) == 2

    user.take(ROOT)
    user.run(user.command("helm", "values --set image=").replace(" --wait", ""))
    meanwhile = objects.guests_until(api, user.has_rolled_out)
    assert images_of(user.pods()) - images_of(user.pods("nats")) == {PRODUCT}
    # A run that the restart of NATS has cut off is made again, since handlers run at least once.
    assert all(runs(each) for each in meanwhile)
    later = objects.to_greet(api)
    runs(later)
    emit_for(later)
    assert runs(later, 2) == 2
    user.wait_until_healthy()
    assert runs(earlier) == 2
    assert sum(map(objects.restarts, user.pods())) == 0

    user.run("helm uninstall kubereactor -n kubereactor; kubectl delete namespace kubereactor")
    assert objects.leftovers(api) == []
