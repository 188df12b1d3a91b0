"""Every command that uses the bus ends when NATS is a quarter of a second away and replicas keep beating."""

import asyncio
import concurrent.futures
import json
import os
from unittest import mock

import msgspec
import pytest

from bus.sandbox import wait_until
from bus.store.streams import opened
from tests.commands.test_help import PATHS
from tests.console.site import Console
from tests.proxies import ApiProxy, TcpProxy
from tests.rig import PROBE

pytestmark = pytest.mark.slow
LATENCY = 0.25
NOT_ON_THE_BUS = {"check", "completion", "demo", "dev", "init", "manifests", "sandbox", "verify"}
NEVER_END = {"bridge", "console", "gateway", "run"}
GROUPS = {"dead", "state"}


def lines(rig):
    """Each with its exit code and a part of what it prints. None depends on another."""
    (file := rig.directory / "widget.json").write_text(json.dumps(rig.widget("tried")))
    at = f"{rig.namespace}/"
    return [
        ("status", 1, "other-3"),
        ("status probe", 1, "probe"),
        ("doctor", 1, "JetStream is on"),
        (f"why widget {at}plain", 0, "probe"),
        ("log", 0, "update Widget"),
        ("work", 0, "approval"),
        ("plan", 0, "delete Widget"),
        (f"plan {PROBE}", 0, "probe"),
        ("approve --name first --yes", 0, "approved 1"),
        ("deny --name second --yes", 0, "denied 1"),
        (f"capture widget {at}plain --reactor probe", 0, "kind: Capture"),
        (f"publish {file} --to probe", 0, "tried"),
        (f"trigger widget {at}plain --to probe", 0, "probe: 1 to look at"),
        ("emit test.ping --data {} --id far", 0, "far"),
        ("pause other-0", 0, "other-0 is paused"),
        ("resume other-1", 0, "other-1 is resumed"),
        ("forget other-2", 0, "forgot other-2"),
        ("dead list", 0, "rejected"),
        ("dead show --object shown", 0, "rejected"),
        ("dead replay --object replayed", 0, "1 failed again"),
        ("dead purge --object purged", 0, "purged 1"),
        ("state list probe", 0, ""),
        ("state show probe absent", 2, "absent"),
        ("state clear probe --all --yes", 0, ""),
        ("rewind probe --since 1h --yes", 0, "event"),
        ("release probe", 2, "no former finalizer"),
        ("move-cluster", 0, "already belongs"),
        ("runs", 0, ""),
    ]


async def beat_as_four_more_reactors(store):
    """They cost no processes, and write as often as real ones do."""
    real = (await store.control.registrations())["probe"]
    for number in range(4):
        declaration = msgspec.structs.replace(real.declaration, name=f"other-{number}", routes=())
        await store.control.registration(declaration.name).write(
            msgspec.structs.replace(real, declaration=declaration)
        )
    while True:
        for number in range(4):
            await store.streams["control"].put(f"replicas.other-{number}", b'{"beats": {}}')
        await asyncio.sleep(store.settings.heartbeat)


def test_every_command_ends(rig):
    rig.env["KUBEREACTOR_LEASE"] = ""
    rig.bridge(), rig.probe("--require-approval")
    for name in ("first", "second", "unanswered"):
        rig.create(name)
        rig.create(f"destroys-{name}", destroy=name)
    for name in ("shown", "replayed", "purged"):
        rig.create(name, reject="rejected")
    rig.create("plain", mark=True)
    rig.letters(3)
    wait_until(lambda: len(rig.json("plan")) == 3, "the deletions to wait")

    chosen = lines(rig)
    paths = {" ".join(path) for path in PATHS} - NOT_ON_THE_BUS - NEVER_END - GROUPS
    assert {
        path for path in paths if not any(f"{line} ".startswith(f"{path} ") for line, *_ in chosen)
    } == set()

    async def run_all(far, pool):
        async with opened("test") as store:
            beating, loop = asyncio.create_task(beat_as_four_more_reactors(store)), asyncio.get_running_loop()
            while "other-3" not in await store.control.registrations():  # noqa: ASYNC110
                await asyncio.sleep(0.01)
            page = loop.run_in_executor(pool, lambda: Console(rig, env=far).showing("/reactors", "other-3"))
            done = await asyncio.gather(
                *(
                    loop.run_in_executor(pool, lambda line=line: rig.cli(*line.split(), env=far))
                    for line, *_ in chosen
                )
            )
            await page
            beating.cancel()
            return done

    with (
        TcpProxy(rig.nats.port, LATENCY) as line,
        ApiProxy(rig.box, LATENCY) as api,
        concurrent.futures.ThreadPoolExecutor(len(chosen) + 1) as pool,
        mock.patch.dict(os.environ, rig.env),
    ):
        results = asyncio.run(run_all(api.env | {"NATS_URL": f"nats://127.0.0.1:{line.port}"}, pool))
    assert [
        (line, done.returncode, done.stdout + done.stderr)
        for (line, code, text), done in zip(chosen, results, strict=True)
        if code != done.returncode or text not in done.stdout + done.stderr
    ] == []
