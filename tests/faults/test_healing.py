"""P13 on real servers: a dead letter for a cause that can pass goes away by itself."""

import itertools
import time

from bus.sandbox import RequestFailed, free_port, wait_until
from tests.proxies import ApiProxy
from tests.rig import API, KIND

CALLER = f"""
from bus import Reactor

reactor = Reactor("caller", attempts=2)


@reactor.on({API!r}, {KIND!r})
async def call(event, ctx):
    (await ctx.http("GET", event.object["spec"]["url"])).raise_for_status()
"""


def test_a_503_is_tried_again_no_sooner_than_it_asks_and_a_404_stays_put(rig):
    (source := rig.directory / "caller.py").write_text(CALLER)
    answers = {"/passing": (503, {}, {"Retry-After": "1"}), "/lasting": (404, {})}
    with ApiProxy(rig.box) as service:
        service.rule = lambda _, path: answers[path]
        rig.bridge()
        rig.spawn("run", source)
        for name in ("passing", "lasting"):
            rig.create(name, url=f"{service.url}/{name}")
        rig.letters(2)
        answers |= dict.fromkeys(answers, (200, {}))
        assert [letter["name"] for letter in rig.letters(1)] == ["lasting"]
    times = [at for at, _, path in service.requests if path == "/passing"]
    assert len(times) >= 3
    assert min(later - earlier for earlier, later in itertools.pairwise(times)) >= 1
    assert sum(path == "/lasting" for *_, path in service.requests) == 2


def test_a_write_lands_once_an_admission_webhook_is_no_longer_in_the_way(rig):
    hook = {
        "name": "down.example.test",
        "clientConfig": {"url": f"https://127.0.0.1:{free_port()}"},
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": rig.namespace}},
        "rules": [
            {"apiGroups": ["*"], "apiVersions": ["*"], "resources": ["widgets"], "operations": ["UPDATE"]}
        ],
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    }
    kind = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration"}
    webhook = rig.api.create(kind | {"metadata": {"name": rig.namespace}, "webhooks": [hook]})
    canary = rig.create("canary")

    def is_in_the_way():
        try:
            return not rig.edit(canary, n=time.time())
        except RequestFailed:
            return True

    wait_until(is_in_the_way, "the webhook to be called")
    widget = rig.create("a", mark=True)
    rig.start()
    assert "failed calling webhook" in rig.letters()[0]["cause"]
    rig.api.delete(webhook)
    assert rig.letters(0) == []
    assert rig.api.refresh(widget)["metadata"]["labels"] == {"marked": "yes"}
