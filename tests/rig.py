"""A bridge and probe reactors on a NATS server of their own, which a test may break."""

import asyncio
import json
import os
import re
import time
from pathlib import Path
from unittest import mock

import nats

from bus.model.errors import UserError
from bus.sandbox import minimal_crd, wait_until
from bus.store.backlog import Backlog
from bus.store.streams import opened
from tests.stack import Stack

PROBE = Path(__file__).with_name("probe.py")
API, KIND = "example.test/v1", "Widget"
CRD = minimal_crd("example.test", KIND, "v1")
QUICK = {"KUBEREACTOR_LEASE": "3", "KUBEREACTOR_RETRY": "0.1", "KUBEREACTOR_PARKED_RETRY": "1"}
DEFAULT_LEASE = {"KUBEREACTOR_LEASE": ""}


class Rig(Stack):
    def __init__(self, box, server, directory):
        super().__init__(box)
        self.nats = server
        self.directory = directory
        self._log = directory / "calls.jsonl"
        self._log.touch()
        self._calls, self._read = [], 0
        self.env |= QUICK | {"NATS_URL": server.url, "PROBE_LOG": str(self._log)}
        if not self.api.refresh(CRD):
            self.api.install_crd(CRD)

    def bridge(self, **env):
        return self.spawn("bridge", env=env)

    def probe(self, *args, **env):
        return self.spawn("run", PROBE, *args, env=env)

    def start(self, **env):
        """A bridge and one replica, once they have handled an object."""
        processes = self.bridge(**env), self.probe(**env)
        self.settle()
        return processes

    def widget(self, name, labels=None, annotations=None, **spec):
        metadata = {"name": name, "namespace": self.namespace, "labels": labels, "annotations": annotations}
        return {"apiVersion": API, "kind": KIND, "metadata": metadata, "spec": spec}

    def create(self, name, labels=None, annotations=None, **spec):
        return self.api.create(self.widget(name, labels, annotations, **spec))

    def edit(self, obj, **spec):
        return self.api.patch(obj, {"spec": spec})

    def mend(self):
        """From now on the probe does nothing that a spec asks for."""
        (self.directory / "mended").touch()

    def calls(self, name=None, phase="end", **facts):
        with self._log.open("rb") as log:
            log.seek(self._read)
            complete = log.read().rpartition(b"\n")[0]
        self._read += len(complete) + bool(complete)
        self._calls += map(json.loads, complete.splitlines())
        wanted = {"phase": phase, **facts, **({"name": name} if name else {})}
        return [
            call
            for call in self._calls
            if wanted.items() <= call.items() and (name or not call["name"].startswith("marker-"))
        ]

    def handled(self, name, phase="end", *, times=1, within=60, **facts):
        """Waits for that many such calls, and returns the last."""
        what = f"{times} x {phase} of {name} with {facts}"
        return wait_until(lambda: self.calls(name, phase, **facts)[times - 1 :], what, within)[-1]

    def settle(self, **facts):
        """Sends one more object through, and waits until the probe has no work left."""
        self.create(name := f"marker-{time.time_ns()}", {"probe": "yes"})
        self.handled(name, **facts)

        def is_quiet_or_rest():
            began = time.monotonic()
            if not (is_quiet := self.is_quiet()):
                # Each look reads the whole store, which would take half the CPU from the work that it awaits.
                time.sleep(4 * (time.monotonic() - began))
            return is_quiet

        wait_until(is_quiet_or_rest, "the backlog to end", 150)

    def is_quiet(self):
        async def check(store):
            report, found = (await store.control.report.read()).value, await store.control.registrations()
            progress = Backlog(store, [each.declaration for each in found.values()])
            await progress.catch_up()
            is_listed = report and all(each.state == "watching" for each in report.watches)
            return is_listed and not any(each.backlog for each in progress.tallies(time.time()).values())

        return self.with_store(check)

    def with_store(self, operation):
        async def connected():
            async with opened("test") as store:
                return await operation(store)

        with mock.patch.dict(os.environ, self.env):
            try:
                return asyncio.run(connected())
            except UserError:
                return None

    def with_nats(self, operation):
        """Runs `operation(client)` with a bare nats-py client, as an outsider would."""

        async def connected():
            client = await nats.connect(self.env["NATS_URL"].split(","))
            try:
                return await operation(client)
            finally:
                await client.close()

        return asyncio.run(connected())

    def messages(self, stream):
        """What a stream holds, by the subject after `<prefix>.<stream>.`."""

        async def read(store):
            found = store.streams[stream].walk(">") if stream == "inbox" else store.streams[stream].scan()
            return {each.key: each async for each in found if each.key != "fence" and not each.is_revived}

        return wait_until(lambda: (found := self.with_store(read)) is not None and [found], "the stream")[0]

    def limit(self, stream, **limits):
        async def update(store):
            config = (await store.streams[stream].info())["config"]
            return await store.streams[stream].api("STREAM.UPDATE", config | limits)

        assert self.with_store(update)

    def event_of(self, name):
        return next((each for key, each in self.messages("event").items() if f".{name}." in key), None)

    def publish(self, subject, data):
        self.with_nats(lambda client: client.jetstream().publish(f"{self.prefix}.{subject}", data))

    def json(self, *args, env=None):
        done = self.cli(*args, "-o", "json", env=env)
        assert done.stdout, done.stderr
        return json.loads(done.stdout)

    def letters(self, count=1):
        def stored():
            return sum(bool(each.data) for each in self.messages("dead").values())

        wait_until(lambda: stored() == count, f"{count} dead letters", 90)
        return self.json("dead", "list")

    def problem(self, pattern):
        """Waits until `status` reports it, and returns that status."""

        def reported():
            status = self.json("status")
            return any(re.search(pattern, problem) for problem in status["problems"]) and status

        return wait_until(reported, f"status to report {pattern}", 60)


def logged(process, message):
    lines = (json.loads(line) for line in process.output().splitlines() if line.endswith("}"))
    return [line for line in lines if message in line["message"]]


def wait_for_log(process, message, times=1):
    return wait_until(
        lambda: logged(process, message)[times - 1 :], f"{process.name} to log {message!r}", 60
    )[-1]
