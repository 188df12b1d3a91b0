"""The runbook's upgrade, from the latest release's own image and deploy/."""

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
