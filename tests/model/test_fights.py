import pytest

from bus import Held
from bus.model.fights import Fights
from bus.model.objects import merged


def owned_by(manager, **fields):
    owner = {"manager": manager, "time": "2026-01-01T00:00:00Z", "fieldsV1": {"f:spec": {"f:a": {}}}}
    metadata = {"name": "x", "uid": "1", "managedFields": [owner]}
    return {"apiVersion": "v1", "kind": "Thing", "metadata": metadata, "spec": fields}


def writes(rounds, every=1, *, lands=True):
    """`rounds` gives what is live and what is written. Returns when it wrote, and the last cause."""
    kept, made, cause = b"", [], ""
    for number, (live, spec) in enumerate(rounds):
        fights = Fights(kept, "ours", now := 1000 + number * every)
        try:
            fights.require_no_fight(live, {"spec": spec}, now)
            fights.note(live, {"spec": spec}, merged(live, {"spec": spec}) if lands else live, now)
            made.append(now - 1000)
        except Held as error:
            cause = str(error)
        kept = fights.packed()
    return made, cause


def test_the_pauses_double_up_to_five_minutes():
    made, cause = writes([(owned_by("theirs", a=2), {"a": 1})] * 1000)
    assert made == [0, 1, 2, 3, 4, 14, 34, 74, 154, 314, 614, 914]
    assert "spec.a of Thing x: ours keeps writing it back against theirs" in cause


def stamped(n, status):
    return [{"status": status, "since": f"2026-01-01T00:00:{n:02}Z"}]


@pytest.mark.parametrize(
    ("rounds", "opponent"),
    [
        ([(owned_by("ours", a=2), {"a": 1})] * 9, "another of its own handlers"),
        ([(owned_by("theirs", b=2), {"b": None})] * 9, "perhaps theirs"),
        ([(owned_by("theirs", a=stamped(0, "no")), {"a": stamped(n, "yes")}) for n in range(9)], "theirs"),
        (
            [(owned_by("theirs", a=2), {"a": 1} | {f"{n}-{k}": 1 for k in range(20)}) for n in range(9)],
            "theirs",
        ),
    ],
)
def test_these_are_fights(rounds, opponent):
    assert opponent in writes(rounds)[1]


@pytest.mark.parametrize(
    ("rounds", "options"),
    [
        ([(owned_by("ours", a=n % 2), {"a": 1 - n % 2}) for n in range(20)], {}),
        ([(owned_by("theirs", a=-1), {"a": n}) for n in range(20)], {}),
        ([(owned_by("ours", a=stamped(n, "ok")), {"a": stamped(n + 1, "ok")}) for n in range(20)], {}),
        ([(owned_by("theirs", a=2), {"a": 1})] * 20, {"every": 61}),
        ([(owned_by("theirs", a=2), {"a": 1})] * 20, {"lands": False}),
    ],
    ids=["our own flips", "new values", "a heartbeat", "seldom", "the server drops it"],
)
def test_these_are_not(rounds, options):
    assert len(writes(rounds, **options)[0]) == 20


def held_of(steps):
    """How many of these writes are held. Each is what is live, what is sent and what is then stored."""
    kept, held = b"", 0
    for now, (live, spec, stored) in enumerate(steps):
        fights = Fights(kept, "ours", now)
        try:
            fights.require_no_fight(owned_by("ours", **live), {"spec": spec}, now)
            fights.note(owned_by("ours", **live), {"spec": spec}, owned_by("ours", **stored), now)
        except Held:
            held += 1
        kept = fights.packed()
    return held


JOB = {"job": {"phase": "running"}}


@pytest.mark.parametrize(
    "steps",
    [
        [({}, JOB, JOB), (JOB, {"job": None}, {})] * 10,
        [({"a": 1}, {"a": 1, "b": 1}, {"a": 1, "b": 1}), ({"a": 1, "b": 1}, {"a": 1}, {"a": 1})] * 10,
        [
            ({"a": [*stamped(n, "ok"), 0]}, {"a": stamped(n + 1, "ok")}, {"a": [*stamped(n + 1, "ok"), 0]})
            for n in range(20)
        ],
    ],
    ids=["a map that we set and clear", "a field that we apply and omit", "a heartbeat in a shared list"],
)
def test_what_we_undo_ourselves_is_no_fight(steps):
    assert held_of(steps) == 0


def test_a_scale_between_two_writes_does_not_hide_their_fight():
    kept, live = b"", owned_by("theirs", a=2, replicas=0)
    for now in range(5):
        fights, scale = Fights(kept, "ours", now), {"spec": {"replicas": now + 1}}
        fights.note(live, {"spec": {"a": 1}}, merged(live, {"spec": {"a": 1}}), now)
        fights.note(live, scale, scale, now)
        kept = fights.packed()
    with pytest.raises(Held):
        Fights(kept, "ours", 5).require_no_fight(live, {"spec": {"a": 1}}, 5)
