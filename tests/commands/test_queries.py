"""The queries behind the commands and the console, on a bus that the test fills."""

import asyncio
import random
import time
from unittest import mock

import msgspec
import pytest
from msgspec.structs import replace

from bus.admin import spellings
from bus.admin.failures import dead_letters
from bus.admin.health.status import StatusReader
from bus.admin.journal import activity, history
from bus.admin.journal.activity import LogFilter
from bus.admin.lookup import find_kind
from bus.admin.steering import state
from bus.model import envelope, keys
from bus.model.declarations import Access, Declaration, Registration, Route, Watch
from bus.model.errors import UserError
from bus.model.keys import RecordKey, StateKey
from bus.model.settings import CoreSettings
from bus.model.stored import DeadLetter, JournalEntry, Record, StateValue, Write
from bus.sandbox import NatsServer
from bus.store.dead_letters import letter_id
from tests.faults.test_nothing_returns import on_store

PODS = Route("look", Watch("v1", "Pod"))


@pytest.fixture(autouse=True)
def server(tmp_path, monkeypatch):
    with NatsServer(tmp_path) as own:
        monkeypatch.setenv("NATS_URL", own.url)
        for name in ("KUBECONFIG", "KUBERNETES_SERVICE_HOST"):
            monkeypatch.delenv(name, raising=False)
        yield own


async def register(store, *routes, name="r", access=()):
    declared = Declaration(
        name=name, version="1", dry_run=False, routes=routes, access=access, bridge_access=()
    )
    await store.control.registration(name).write(
        Registration(declaration=declared, installed_at=1, seen_at=1)
    )


async def yes():
    return True


async def bury(store, name, cause, *, old=False, event=None):
    key = RecordKey("r", PODS.id, keys.object_key("ns", name, "uid"))
    letter = DeadLetter(
        id=letter_id(key),
        reactor="r",
        dry_run=False,
        handler="look",
        kind="Pod",
        namespace="ns",
        name=name,
        uid="uid",
        cause=cause,
        traceback="",
        attempts=1,
        deaths=0,
        first_failure="",
        last_failure="",
        trace_id="",
        sequence=1,
        event=event,
    )
    if old:
        await store.streams["dead"].put(str(key), msgspec.json.encode(letter))
    else:
        await store.dead.put(key, letter, yes)
    return key


def received(store):
    return store.connection._client.stats["in_bytes"]


def test_letters_of_both_releases_group_by_cause_and_the_reader_keeps_up():
    causes = ["cannot reach {name} after {n} tries", "a bad spec", "KeyError: 'size'"]

    async def scenario(store):
        for n, name in enumerate(["b", "a", *(f"w{'x' * n}" for n in range(38))]):
            key = await bury(store, name, causes[n % 3].format(name=name, n=n), old=n % 2)
        reader = dead_letters.LetterReader(store)
        groups = dead_letters.by_cause(await reader.find())
        assert [each.count for each in groups] == [14, 13, 13]
        await store.dead.clear(key, yes)
        await dead_letters.LetterReader(store).purge(await reader.find(cause=groups[1].id))
        await bury(store, "new", "cannot reach new after 0 tries")
        now = dead_letters.by_cause(await reader.find())
        assert [(each.id, each.count) for each in now] == [(groups[0].id, 14), (groups[2].id, 13)]
        assert await reader.find() == await dead_letters.LetterReader(store).find()
        with pytest.raises(UserError, match="no dead letter has the cause"):
            await reader.find(cause=groups[1].id)

    on_store(scenario)


def test_lists_read_no_letter_and_show_reads_only_its_own():
    async def scenario(store):
        for n in range(20):
            key = await bury(store, f"w{n}", "no", event={"data": "x" * 200_000})
        before, reader = received(store), dead_letters.LetterReader(store)
        assert len(await reader.find()) == 20
        assert received(store) - before < 100_000
        found = await dead_letters.keys_of(store, [letter_id(key)])
        assert [each.name async for each in dead_letters.whole(store, found)] == ["w19"]
        assert received(store) - before < 400_000
        with mock.patch.object(store.dead, "headings", side_effect=AssertionError("it read them again")):
            await reader.purge((await reader.find())[:1])
            assert len(await reader.find()) == 19
        await store.dead.clear(key, yes)
        assert len(await reader.find()) == 18
        await store.dead.delete(*(await store.dead.census()).cleared)
        with mock.patch.object(store.dead, "headings", side_effect=AssertionError("it read them again")):
            assert len(await reader.find()) == 18

    on_store(scenario)


def entry(at, *writes, outcome="done", reactor="r", dry_run=False):
    return JournalEntry(
        at=at,
        reactor=reactor,
        dry_run=dry_run,
        handler="look",
        object=f"Pod ns/p{at}",
        outcome=outcome,
        explanation="",
        writes=list(writes),
        trace_id=str(at),
    )


async def settle(store, done):
    """Files it as a replica does: under each target, and under the handled object."""
    for write in done.writes:
        if write.verb != "http":
            await store.journal.add((write.kind, write.namespace, write.name), replace(done, writes=[write]))
    await store.journal.add(activity.handled_subjects(done)[0], done)


def test_the_pages_of_the_log_hold_each_write_once(monkeypatch):
    monkeypatch.setattr(activity, "_FIRST_STEP", 7)
    chance, made = random.Random(1), []

    async def scenario(store):
        for n in range(120):
            at, reactor, namespace = (
                1000.0 + n + chance.randint(0, 3) + n / 1000,
                *map(chance.choice, ("rs", "ab")),
            )
            writes = [Write("update", "Service", namespace, f"s{n}"), Write("http", "POST", None, f"h{n}")]
            if n % 3 == 0:
                writes.append(Write("delete", "Job", namespace, f"j{n}", reason="old"))
                intent = replace(entry(at, writes[-1], outcome="intent", reactor=reactor), at=at - 0.5)
                await store.audit.add(("Job", namespace, f"j{n}"), intent)
            await settle(store, entry(at, *writes, reactor=reactor))
            await settle(store, entry(at, Write("delete", "Job", "a", "dry", reason="x"), dry_run=True))
            made.extend((at - 0.5 * bool(each.reason), reactor, each) for each in writes)

        async def listed(**wanted):
            cursor, found = None, []
            while True:
                page = await activity.page(store, LogFilter(**wanted), cursor=cursor, limit=23)
                found += page.writes
                if not (cursor := page.next):
                    assert [each.at for each in found] == sorted((each.at for each in found), reverse=True)
                    return found

        for wanted, takes in (
            ({}, lambda at, reactor, write: True),
            ({"destructive": True}, lambda at, reactor, write: write.reason),
            ({"reactor": "s", "since": 1060}, lambda at, reactor, write: reactor == "s" and at >= 1060),
            ({"namespace": "a"}, lambda at, reactor, write: write.namespace == "a"),
            ({"namespace": "ns"}, lambda at, reactor, write: write.verb == "http"),
        ):
            found = await listed(**wanted)
            assert sorted(each.name for each in found) == sorted(
                each[2].name for each in made if takes(*each)
            )
            assert {each.result for each in found} == {"made"}
        assert len(await listed(destructive=True, dry_runs=True)) == 40 + 120
        await store.streams["journal"].purge(">")
        assert [each.result for each in await listed()] == ["sent"] * 40

    on_store(scenario)


def test_a_refused_deletion_is_not_logged_as_made():
    async def scenario(store):
        intent = entry(5.0, Write("delete", "Job", "ns", "j", reason="old"), outcome="intent")
        await store.audit.add(("Job", "ns", "j"), intent)
        await settle(store, replace(intent, at=6.0, outcome="parked", explanation="403", writes=[]))
        [write] = (await activity.page(store, LogFilter())).writes
        assert (write.result, write.explanation) == ("failed", "403")

    on_store(scenario)


def test_status_and_work_tell_the_truth():
    async def scenario(store):
        async def record(name, **fields):
            key = RecordKey("r", PODS.id, keys.object_key("ns", name, "uid"))
            await store.records.write(key, Record(format=1, version="1", **fields), 0)

        await register(store, PODS)
        now, reader = time.time(), StatusReader(store)
        for name in ("one", "two", "three", "four", "five"):
            await record(name, due=now + 99, outcome="held", explanation=f"the quota of {name} is used up")
        await record("busy", holder="replica", started_at=now - 25)
        await record("asking", due=now + 9999, outcome="approval")
        await record("refused", due=now + 9999, outcome="denied")
        await record("asleep", due=now + 9999, outcome="again")
        await record("late", due=now - 23 * 60, outcome="again")
        await store.control.set_paused("r", True)
        found = await reader.status()
        [reactor] = found.reactors
        assert (reactor.timers, reactor.blocked, reactor.awaiting_approval, reactor.denied) == (1, 5, 1, 1)
        assert (reactor.running, reactor.longest_running >= 25) == (1, True)
        assert [(each.sort, each.reactor) for each in found.findings[1:]] == [
            ("paused", "r"),
            ("blocked", "r"),
        ]
        assert "waited up to 23m" in found.problems[1] and "r has 5 waiting (held)" in found.problems[2]
        assert [each.sort for each in found.notes] == ["approval"]
        page = await reader.work.page(states=["running", "due", "sleeping"], offset=1)
        assert (page.total, [each.name for each in page.work]) == (3, ["late", "asleep"])
        assert (await reader.work.page(namespace="other")).total == 0

    on_store(scenario)


def test_state_is_paged_in_order_and_a_clear_spares_what_changed_after_the_count():
    async def scenario(store):
        async def save(key, value, space="value"):
            stored_key = StateKey(space, keys.token(key))
            revision = (await store.state.load("r", stored_key))[1]
            await store.state.save("r", stored_key, StateValue(value=value, expires=None), revision)

        names = [f"run/{n}" for n in range(50)]
        for name in [*random.Random(1).sample(names, 50), "other"]:
            await save(name, 1)
        await save("run/1", True, "once")
        after, found = "", []
        while after is not None:
            page = await state.page(store, "r", "run/", after=after, limit=7)
            after, found = page.next, found + [each.key for each in page.entries]
        assert (found, page.total) == (sorted(names), 50)
        await save("run/3", 2)
        assert await state.clear(store, "r", "run/", page.revision) == 49
        assert [each.key for each in await state.entries(store, "r")] == ["other", "run/3"]
        assert len(await store.state.load_all("r", "once")) == 1

    on_store(scenario)


def test_kinds_take_kubectls_spellings_and_groups_stay_apart():
    async def scenario(store):
        for name, group in (("a", "tekton.dev"), ("b", "other.test")):
            access = (Access(f"{group}/v1", "TaskRun", "taskruns", ("update",)),)
            await register(store, Route("look", Watch(f"{group}/v1", "TaskRun")), name=name, access=access)
            await store.journal.add(("TaskRun", "ns", "x"), entry(1.0, reactor=name))
        for word, expected in {
            "po": ("", "Pod"),
            "Events": ("", "Event"),
            "pods.v1.": ("", "Pod"),
            "deployments.v1.apps": ("apps", "Deployment"),
            "taskrun.tekton.dev": ("tekton.dev", "TaskRun"),
        }.items():
            kind = await find_kind(store, word)
            assert (kind.group, kind.name) == expected
            assert await find_kind(store, kind.spelling) == kind
        for word, message in {
            "taskrun": "say taskrun.other.test or taskrun.tekton.dev",
            "confgmap": "did you mean configmap",
            "deployments.batch": "did you mean deployment.apps",
            "": "not recognised",
            "*.>": "not recognised",
        }.items():
            with pytest.raises(UserError, match=message):
                await find_kind(store, word)
        assert [
            each.reactor for each in (await history.object_history(store, "taskrun.other.test/x")).journal
        ] == ["b"]
        await store.journal.add(("TaskRun", "second", "x"), entry(1.0, reactor="a"))
        with pytest.raises(UserError, match="say which: ns/x, second/x"):
            await history.object_history(store, "taskrun.tekton.dev", "x")

    on_store(scenario)


def test_why_finds_an_event_of_any_sender_and_of_a_webhook():
    async def scenario(store):
        await register(store, Route("hear", emitted_type="acme.ping"), Route("hook", webhook="r/alerts"))
        await store.emitted.add(envelope.new("acme.ping", "a/1", "//elsewhere", b"{}"))
        await store.emitted.add_webhook(
            "r/alerts", envelope.new(envelope.WEBHOOK, "2", "/hooks/r/alerts", b"{}")
        )
        for kind, event_id, handlers in (
            ("acme.ping", "a/1", ["hear"]),
            ("webhook/r/alerts", "2", ["hook"]),
            ("acme.ping", "2", []),
        ):
            told = await history.object_history(store, kind, event_id)
            assert [(each.handler, each.pending) for each in told.decisions] == [
                (each, "waiting for a replica") for each in handlers
            ]

    on_store(scenario)


def test_the_short_names_and_plurals_are_the_servers(sandbox, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", sandbox.env["KUBECONFIG"])
    served = {
        (each.kind.group, each.kind.name): each.words
        for each in asyncio.run(spellings.served(CoreSettings()))
    }
    for each in sandbox.api.request("GET", "/api/v1")["resources"]:
        if "/" not in each["name"]:
            served["", each["kind"]] = (each["kind"].lower(), each["name"], *each.get("shortNames", ()))
    ours = {(each.kind.group, each.kind.name): each.words for each in spellings.built_in()}
    assert set(spellings.SHORT_NAMES.values()) <= served.keys()
    # The core group's Event has the short name that both share.
    common = (ours.keys() & served.keys()) - {("events.k8s.io", "Event")}
    assert {key: set(ours[key]) for key in common} == {key: set(served[key]) for key in common}


@pytest.mark.parametrize("template", ["javascript:{trace_id}", "https://traces.test/", "https://{trace_id}"])
def test_a_trace_url_must_be_http_and_hold_the_id(template):
    with pytest.raises(UserError, match="KUBEREACTOR_TRACE_URL"):
        CoreSettings.from_environment({"KUBEREACTOR_TRACE_URL": template})
