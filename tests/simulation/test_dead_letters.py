"""Purging, replaying and storing dead letters, and what follows a fault of our own. Times are virtual."""

import itertools

import pytest

from bus import Again, HttpError, Reactor, Reject
from bus.admin.failures import dead_letters
from bus.admin.failures.replay import Replay
from bus.admin.steering.emit import emit
from bus.model.errors import Unavailable
from bus.model.keys import RecordKey
from bus.model.masking import MASK
from bus.model.stored import Wake
from bus.model.transitions import on_wake
from bus.replica.settlement import Settlement
from bus.store.journal import Journal
from bus.telemetry.log import log
from tests.simulation.cluster import API, KIND
from tests.simulation.world import World


class Shop:
    """Its handlers raise `error`, and note each run."""

    def __init__(self, world, error=None):
        self.world, self.error, self.runs = world, error or Reject("no"), []
        self.reactor, self.result = Reactor("sim"), None

        async def handle(event, ctx):
            self.runs.append(event.object)
            if self.error:
                raise self.error
            return self.result

        async def on_order(event, ctx):
            return await handle(event, ctx)

        self.reactor.on(API, KIND)(handle)
        self.reactor.on_emitted("order")(on_order)
        _, self.replica = world.start(self.reactor)

    def fail_on(self, source, payload=None):
        if source == "object":
            self.world.cluster.create("a", n=1)
        else:
            self.world.with_store(lambda store: emit(store, "order", payload or {}, "1", force=False))
        self.world.run(300)
        assert len(self.world.letters()) == 1

    def stop(self):
        self.replica.kill()
        self.error, self.runs = None, []

    def restart(self):
        self.replica = self.world.replica(self.reactor)
        self.world.run(900)

    def with_letters(self, action):
        async def act(store):
            reader = dead_letters.LetterReader(store)
            return await action(store, reader, await reader.find())

        return self.world.with_store(act)

    def replay(self):
        assert self.with_letters(lambda store, _, letters: Replay(store, letters).send()) == 1

    def purge(self):
        return self.with_letters(lambda _, reader, letters: reader.purge(letters))

    def wake(self):
        self.with_letters(lambda store, _, letters: store.inbox.put(RecordKey.parse(letters[0].key), Wake()))


SOURCES = pytest.mark.parametrize("source", ["object", "emitted"])


@SOURCES
@pytest.mark.parametrize("is_purged", [True, False])
def test_a_queued_replay_runs_only_if_its_letter_is_still_there(source, is_purged):
    with World() as world:
        shop = Shop(world)
        shop.fail_on(source)
        shop.stop()
        shop.replay()
        if is_purged:
            shop.purge()
        shop.restart()
        assert (len(shop.runs), world.letters()) == (0 if is_purged else 1, [])
        assert not world.tally("sim").backlog


@SOURCES
def test_a_replay_that_arrives_after_the_purge_is_void(source):
    with World() as world:
        shop = Shop(world)
        shop.fail_on(source)
        key, sequence = shop.with_letters(keys_of)[0], world.letters()[0].sequence
        shop.stop()
        shop.purge()
        world.with_store(lambda store: store.inbox.put(key, Wake(replay=True, sequence=sequence)))
        shop.restart()
        assert (shop.runs, world.tally("sim").backlog) == ([], 0)


@SOURCES
def test_a_replay_that_is_noted_while_its_letter_goes_does_not_run(source):
    async def note(store, _, letters):
        key = RecordKey.parse(letters[0].key)
        records = store.records if source == "object" else store.receipts
        record, revision = await records.read(key)
        await store.dead.delete(letters[0].sequence)
        await records.write(
            key, on_wake(record, 1, version=record.version, replay_of=record.sequence), revision
        )

    with World() as world:
        shop = Shop(world)
        shop.fail_on(source)
        shop.stop()
        shop.with_letters(note)
        shop.restart()
        assert (shop.runs, world.tally("sim").backlog) == ([], 0)


@SOURCES
def test_a_purge_ends_a_replay_that_is_being_retried(source):
    with World() as world:
        shop = Shop(world)
        shop.fail_on(source)
        shop.error, shop.runs = RuntimeError("still not"), []
        shop.replay()
        world.run(0.5)
        assert shop.purge() == 0
        assert 1 <= (tried := len(shop.runs)) <= 2
        world.run(900)
        assert (len(shop.runs), world.letters()) == (tried, [])


@SOURCES
def test_a_purge_ends_the_retries_of_a_failure_that_can_pass(source):
    with World() as world:
        shop = Shop(world, HttpError("it is down", passing=True))
        shop.fail_on(source)
        shop.purge()
        shop.error, shop.runs = None, []
        world.run(900)
        assert (shop.runs, world.letters()) == ([], [])


def test_a_change_is_handled_although_the_replay_before_it_was_purged():
    with World() as world:
        shop = Shop(world)
        shop.fail_on("object")
        shop.stop()
        shop.replay()
        world.cluster.edit("a", n=2)
        shop.purge()
        shop.restart()
        assert [each["spec"] for each in shop.runs] == [{"n": 2}]


def test_a_wake_that_was_waiting_is_not_lost_with_a_purged_replay():
    with World() as world:
        shop = Shop(world)
        shop.fail_on("object")
        shop.stop()
        shop.wake()
        shop.replay()
        shop.purge()
        shop.restart()
        assert len(shop.runs) == 1


def test_a_payload_is_handled_and_replayed_as_sent_and_is_shown_masked():
    payload = {"secretId": "s-1234", "text": "Invalid password: 5 attempts", "pw": "swordfish"}
    payload |= {"metadata": {"password": "open-sesame"}, "padding": "x" * (256 * 1024 - 150)}

    async def forget_the_event(store):
        await store.emitted.delete(world.letters()[0].sequence)

    async def shown(store, _, letters):
        return [each async for each in dead_letters.whole(store, [letters[0].key])]

    with World() as world:
        shop = Shop(world, Reject("cannot log in with open-sesame"))
        shop.fail_on("emitted", payload)
        [letter] = shop.with_letters(shown)
        assert letter.cause == f"cannot log in with {MASK}"
        assert not any(secret in repr(letter) for secret in ("s-1234", "swordfish", "open-sesame"))
        world.with_store(forget_the_event)
        shop.error = None
        shop.replay()
        world.run(10)
        assert (shop.runs, world.letters()) == ([payload, payload], [])


def test_a_journal_entry_that_is_not_stored_is_logged_and_the_work_is_not_repeated(monkeypatch, caplog):
    async def refuse(*_):
        raise Unavailable("stream journal does not answer")

    monkeypatch.setattr(Journal, "add", refuse)
    with World() as world:
        shop = Shop(world)
        shop.fail_on("object")
        assert len(shop.runs) == 1
    [line] = (each.fields for each in caplog.records if each.getMessage() == "cannot write the journal")
    assert (line["object"], line["cause"]) == (f"{KIND} default/a", "stream journal does not answer")


def test_an_internal_error_pauses_its_object_whatever_news_comes(monkeypatch):
    errors = []

    async def break_down(*_):
        raise KeyError("a bug")

    monkeypatch.setattr(Settlement, "settle", break_down)
    monkeypatch.setattr(log, "exception", lambda *_, **__: errors.append(world.now))
    with World() as world:
        shop = Shop(world)
        world.cluster.create("a", n=0)
        for n in range(1, 100):
            world.run(1)
            world.cluster.edit("a", n=n)
        assert len(shop.runs) == 4
        assert all(later - earlier >= 30 for earlier, later in itertools.pairwise(errors))


@SOURCES
def test_a_replay_that_comes_after_a_success_leaves_the_timer_alone(source):
    with World() as world:
        shop = Shop(world)
        shop.fail_on(source)
        key, sequence = shop.with_letters(keys_of)[0], world.letters()[0].sequence
        shop.error, shop.result = None, Again(after=600)
        shop.replay()
        world.run(10)
        assert world.letters() == []
        world.with_store(lambda store: store.inbox.put(key, Wake(replay=True, sequence=sequence)))
        world.run(10)
        shop.runs.clear()
        world.run(600)
        assert len(shop.runs) == 1


async def keys_of(_store, _reader, letters):
    return [RecordKey.parse(each.key) for each in letters]
