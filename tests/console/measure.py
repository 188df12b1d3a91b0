"""The figures of the console: `python -m tests.console.measure`. It needs only nats-server."""

import asyncio
import html
import re
import statistics
import tempfile
import time
from pathlib import Path

import msgspec

from bus.model import envelope
from bus.model.stored import DeadLetter, Record
from bus.model.text import timestamp
from bus.sandbox import KUBEREACTOR, NatsServer, Process
from tests.console.filling import WATCH, add_to_journal, for_each, key_of, place_of, plan_of, store_of
from tests.console.site import Client

OBJECTS, LETTERS, ROUNDS = 50_000, 20_000, 7
CAUSES = ("the registry is away", "the quota is used up", "its owner is missing", "the spec is not valid")


async def fill(env):
    async def confirmed():
        return True

    async def put(number):
        key, (namespace, name), now = key_of(number), place_of(number), time.time()
        body = msgspec.json.encode({"data": {"metadata": {"name": name}, "data": "x" * 1000}})
        headers = {envelope.HEADER: envelope.CHANGED}
        sequence = await store.streams["event"].put(f"{WATCH.id}.{key.tail}", body, headers=headers)
        done = Record(format=1, sequence=sequence, version="1", outcome="done", done=True, at=now)
        is_dead, plan = number < LETTERS, plan_of(number)
        own = {"outcome": "dead", "lettered": True} if is_dead else {"outcome": "again", "done": False}
        await store.records.write(key, msgspec.structs.replace(done, due=now + 86400, **own), 0)
        await store.records.write(key_of(number, dry_run=True), done, 0)
        await store.plans.write(key_of(number, dry_run=True), plan, 0)
        await add_to_journal(store, number)
        if is_dead:
            letter = DeadLetter(
                reactor="big",
                handler="handle",
                trace_id=f"{number:032x}",
                id="",
                dry_run=False,
                kind="ConfigMap",
                namespace=namespace,
                name=name,
                uid="",
                cause=f"RuntimeError: {CAUSES[number % len(CAUSES)]} for {name}",
                traceback="a line of a traceback\n" * 60,
                attempts=5,
                deaths=0,
                first_failure=timestamp(now),
                last_failure=timestamp(now),
                sequence=sequence,
                event=msgspec.json.decode(body),
            )
            await store.dead.put(key, letter, confirmed)

    async with store_of(env) as store:
        await for_each(range(OBJECTS), put)
        await for_each(range(OBJECTS), lambda number: add_to_journal(store, number, dry_run=True))


def timed(action):
    start = time.monotonic()
    answer = action()
    assert answer.status in (200, 303), answer.text
    return time.monotonic() - start


def measure(console):
    def link(path, pattern):
        return html.unescape(re.search(f'href="{console.root}({pattern})"', console.get(path).text)[1])

    start = time.monotonic()
    print(f"the first page: {timed(lambda: console.get('/')):.1f} s")
    for path, text in (("/", "Flow"), ("/dead", "causes"), ("/plan", "writes"), ("/objects", "50,000")):
        console.showing(path, text)
    print(f"the first reading of the bus: {time.monotonic() - start:.1f} s")
    cause, token = link("/dead", r"/dead\?cause=\w+"), console.form_token("/dead")
    paths = [
        *("/", "/reactors", "/reactors/big", "/reactors/big?page=1200"),
        *("/plan", "/plan?page=1000", "/plan?namespace=team-7"),
        *("/dead", cause, link(cause, r"/dead/\w+")),
        *("/objects", "/objects?q=service-4999", "/objects?page=1000"),
        "/object?kind=cm&name=team-7/settings-of-service-7",
        *("/activity", "/activity?namespace=team-7", "/activity?dry_runs=1", "/activity?destructive=1"),
    ]
    requests = {path: lambda path=path: console.get(path) for path in paths}
    for path in ("/plan/approve", "/dead/purge"):
        requests[f"POST {path}"] = lambda path=path: console.post(path, token)
    rounds = [{name: timed(request) for name, request in requests.items()} for _ in range(ROUNDS)]
    for name in requests:
        times = [each[name] for each in rounds]
        print(f"{name:55} median {statistics.median(times):.2f} s, slowest {max(times):.2f} s")


def main():
    with tempfile.TemporaryDirectory() as folder, NatsServer(Path(folder)) as nats:
        own = {"NATS_URL": nats.url, "KUBEREACTOR_PREFIX": "measure"}
        asyncio.run(fill(own))
        command = [*KUBEREACTOR, "console", "--listen", "127.0.0.1:0"]
        with Process(command, Path(folder) / "console.log", own) as process:
            measure(Client(process.output))
            print(re.search(r"VmHWM.*", Path(f"/proc/{process.pid}/status").read_text())[0])


if __name__ == "__main__":
    main()
