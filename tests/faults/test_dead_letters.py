"""P4: dead letters, and the commands that work on them."""

import pytest
from msgspec.structs import replace

from bus.model.keys import RecordKey
from bus.model.stored import DeadLetter, JournalEntry, Write
from bus.sandbox import NatsServer, wait_until
from tests.rig import Rig


@pytest.mark.slow
def test_a_letter_tells_the_whole_story_and_a_later_success_clears_it(rig):
    rig.start()
    widget = rig.create("a", fail="boom")
    [first] = rig.letters()
    assert (first["reactor"], first["object"]) == ("probe", f"Widget {rig.namespace}/a")
    assert (first["cause"], first["attempts"]) == ("RuntimeError: boom", 3)
    assert "in obey" in first["traceback"]
    assert first["event"]["data"]["spec"] == {"fail": "boom"}
    assert len(first["trace_id"]) == 32
    assert first["first_failure"] <= first["last_failure"]
    starts = [call["at"] for call in rig.calls("a", "start")]
    assert starts[1] - starts[0] >= 0.1
    assert starts[2] - starts[1] >= 0.2

    rig.edit(widget, fail="bang")
    wait_until(
        lambda: [each["cause"] for each in rig.letters()] == ["RuntimeError: bang"], "one newer letter"
    )
    assert rig.cli("status").returncode == 1
    rig.edit(widget, fail=None)
    assert rig.letters(0) == []


@pytest.mark.slow
def test_replay_reaches_only_that_reactor_and_purge_only_what_was_chosen(rig):
    rig.start()
    other = rig.probe(PROBE_NAME="other")
    for name in ("a", "b"):
        rig.create(name, reject="not yet")
    rig.letters(4)
    assert len(rig.json("dead", "list", "--reactor", "other")) == 2
    [chosen] = rig.json("dead", "list", "--reactor", "other", "--object", f"{rig.namespace}/a")
    assert "not yet" in rig.cli("dead", "show", chosen["id"]).stdout
    for vague in (("replay",), ("purge",), ("purge", "nonsense"), ("purge", "--reactor", "typo")):
        assert rig.cli("dead", *vague).returncode == 2

    rig.mend()
    assert rig.cli("dead", "replay", chosen["id"]).returncode == 0
    assert chosen["id"] not in [each["id"] for each in rig.letters(3)]
    assert [(call["name"], call["pid"]) for call in rig.calls()] == [("a", other.pid)]
    rig.cli("dead", "purge", "--object", "b")
    assert [each["name"] for each in rig.letters(1)] == ["a"]
    rig.cli("dead", "replay", "--all")
    assert rig.letters(0) == []
    assert not rig.calls("b")


def test_replay_uses_the_current_state(rig):
    _, probe = rig.start()
    widget = rig.create("a", n=0, reject="no")
    rig.letters()
    probe.stop()
    rig.cli("dead", "replay", "--all")
    rig.edit(widget, n=1, reject=None)
    wait_until(lambda: b'"n":1' in rig.event_of("a").data, "the edit")
    probe.start()
    assert rig.letters(0) == []
    assert [call["n"] for call in rig.calls("a", "start")].count(0) == 1


@pytest.mark.slow
def test_a_failed_deletion_can_be_replayed_after_it_was_swept(rig):
    rig.start(KUBEREACTOR_SWEEP="0.5")
    rig.api.delete(rig.create("a", reject="no", evenDeleted=True))
    wait_until(lambda: rig.calls("a", "start", deleted=True) and not rig.event_of("a"), "the sweep")
    rig.letters()
    rig.mend()
    rig.cli("dead", "replay", "--all")
    rig.handled("a", deleted=True)
    assert rig.letters(0) == []


@pytest.mark.slow
def test_when_no_letter_can_be_stored_the_event_waits(rig):
    rig.start()

    async def shrink(client):
        jetstream = client.jetstream()
        await jetstream.update_stream((await jetstream.stream_info(f"{rig.prefix}_dead")).config, max_msgs=1)

    rig.with_nats(shrink)
    rig.create("a", reject="first")
    rig.letters()
    rig.create("b", reject="second")
    rig.problem(r"1 waiting \(held\): .*is full.*second")
    rig.cli("dead", "purge", "--all")
    assert [each["name"] for each in rig.letters()] == ["b"]


@pytest.mark.parametrize(("config", "limit"), [("max_payload: 16384", None), ("", 8000)])
def test_a_letter_and_a_journal_entry_are_shortened_to_what_nats_takes(sandbox, tmp_path, config, limit):
    quotes, names = '"\x01' * 2000, {"reactor": "a", "dry_run": False, "handler": "b", "trace_id": ""}
    letter = DeadLetter(
        **names,
        **dict.fromkeys(("id", "kind", "name", "uid", "first_failure", "last_failure"), "c"),
        **dict.fromkeys(("attempts", "deaths", "sequence"), 1),
        namespace=None,
        cause=quotes,
        traceback=quotes * 4,
        event={"data": "x" * 3000},
    )
    writes = [Write("update", "Pod", None, f"p{n}", diff=quotes) for n in range(20)]
    entry = JournalEntry(**names, at=0, object="c", outcome="done", explanation=quotes, writes=writes)

    async def wanted():
        return True

    async def stored(store):
        await store.ready()
        for stream in (store.streams["dead"], store.streams["journal"]) if limit else ():
            await stream.api("STREAM.UPDATE", (await stream.info())["config"] | {"max_msg_size": limit})
        small, large = (RecordKey("a", "b", each) for each in ("small", "large"))
        await store.dead.put(small, letter, wanted)
        await store.dead.put(large, replace(letter, event={"data": quotes * 2}), wanted)
        await store.journal.add(("Pod", None, "c"), entry)
        return (
            await store.dead.get(small),
            await store.dead.get(large),
            await store.journal.about(("Pod", None, "c")),
        )

    with NatsServer(tmp_path, config) as server, Rig(sandbox, server, tmp_path) as rig:
        small, large, [kept] = rig.with_store(stored)
    assert (small.event, small.cause[:20]) == (letter.event, quotes[:20])
    assert ("does not fit" in large.event, large.cause[:20]) == (True, quotes[:20])
    assert [each.name for each in kept.writes] == [each.name for each in writes]


@pytest.mark.slow
def test_an_event_full_of_quotes_becomes_a_letter_under_a_low_max_payload(sandbox, tmp_path):
    with NatsServer(tmp_path, "max_payload: 131072") as server, Rig(sandbox, server, tmp_path) as rig:
        rig.start()
        rig.create("a", reject='"' * 63_000)
        [letter] = rig.letters()
        assert letter["cause"].startswith('"' * 100)
        assert len(rig.calls("a", "start")) == 1
