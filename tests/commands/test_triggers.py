"""Schedules, `emit` and the causes of runs, through the commands."""

import pytest

from bus.sandbox import wait_until
from tests.rig import logged

CLOCK = """
from bus import Reactor, Reject

reactor = Reactor("clock")
reactor.writes("v1", "ConfigMap", "create", "update")


@reactor.on_schedule("*/2 * * * * *", zone="Asia/Tokyo")
async def beat(event, ctx):
    metadata = {{"name": f"beat-{{event.tick.timestamp():.0f}}", "namespace": "{0}"}}
    await ctx.create({{"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}})
    ctx.explain(event.tick.tzname())


@reactor.on_schedule("0 0 1 1 *", each=("v1", "ConfigMap"), labels="yearly")
async def stamp(event, ctx):
    await ctx.update(await ctx.live(), {{"data": {{"stamped": event.id}}}})


@reactor.on_webhook("alerts")
async def alert(event, ctx):
    ctx.explain(event.object["status"])
"""


def config_map(rig, name, **labels):
    metadata = {"name": name, "namespace": rig.namespace, "labels": labels}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}


@pytest.mark.slow
def test_schedules(rig, tmp_path):
    def beats():
        found = rig.api.list("v1", "ConfigMap", rig.namespace)
        return sorted(
            int(name[5:]) for each in found if (name := each["metadata"]["name"]).startswith("beat-")
        )

    (file := tmp_path / "clock.py").write_text(CLOCK.format(rig.namespace))
    first, second = (rig.api.create(config_map(rig, name, yearly="")) for name in ("first", "second"))
    rig.bridge()
    replicas = [rig.spawn("run", file) for _ in range(2)]
    wait_until(lambda: len(beats()) >= 3, "three ticks")
    assert not any(logged(each, "not handled") for each in replicas), "a repeat would find its ConfigMap"

    [tried] = rig.json("publish", "--schedule", "beat")
    assert (tried["explanation"], tried["writes"][0]["verb"]) == ("JST", "create")
    (body := tmp_path / "body.json").write_text('{"status": "firing"}')
    assert rig.json("publish", "--webhook", "clock/alerts", body)[0]["explanation"] == "firing"
    assert "webhook/clock/alerts" in rig.cli("publish", "--webhook", "clock/alert", body).stderr

    shown = {each["handler"]: each for each in rig.json("status")["schedules"]}
    assert shown["stamp"]["last_tick"] is None
    assert shown["stamp"]["next_tick"].endswith("-01-01T00:00:00Z")
    assert shown["beat"]["last_tick"] < shown["beat"]["next_tick"]
    assert "the tick of" in rig.cli("why", "schedule/beat").stdout

    assert "beat, stamp" in rig.cli("trigger", "--schedule", "stmp").stderr
    assert (
        rig.cli("trigger", "--schedule", "stamp", f"{rig.namespace}/first").stdout == "clock: 1 to look at\n"
    )
    wait_until(lambda: rig.api.refresh(first).get("data"), "the triggered tick")
    assert "data" not in rig.api.refresh(second)
    assert "a person triggered a tick" in rig.cli("why", "cm", f"{rig.namespace}/first").stdout


@pytest.mark.slow
def test_emit(rig, tmp_path):
    rig.start()
    (file := tmp_path / "payload.yaml").write_text("- {count: 1}\n")
    assert rig.cli("emit", "test.ping", "--data", '{"password": "hunter22"}', "--id", "a b").returncode == 0
    assert rig.handled("", "heard")["payload"] == {"password": "hunter22"}
    assert "sent before" in rig.cli("emit", "test.ping", "--id", "a b").stdout
    wait_until(lambda: "done" in rig.cli("why", "test.ping", "a b").stdout, "why to answer")
    assert "hunter22" not in rig.cli("why", "test.ping", "a b").stdout
    assert "taken are: test.ping" in rig.cli("emit", "test.pong").stderr
    assert "not JSON" in rig.cli("emit", "test.ping", "--data", "{").stderr
    assert rig.cli("emit", "test.ping", file).returncode == 0
    assert rig.letters()[0]["event"]["data"] == [{"count": 1}]
