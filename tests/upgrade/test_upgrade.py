"""Today's code on what a release stored, and in a rolling update: nothing is lost or handled again."""

import collections
import itertools
import time

import pytest

from bus.sandbox import wait_until
from tests.rig import wait_for_log
from tests.upgrade.conftest import RELEASES

TIMER = 5
SETTLED = ("done", "far-timer", "letter", "destroyer", "victim")


def store_one_of_everything(site):
    """Leaves the keeper paused, with work of each kind waiting. Returns its bridge and replica."""
    old = site.old
    bridge, replica = site.start_bridge(old), site.start_replica(old)
    sender = site.start_replica(old, "sender")
    specs = {
        "done": {},
        "victim": {},
        "edited": {"n": 1, "remember": True},
        "deleted": {},
        "far-timer": {"after": 3600},
        "timer": {"after": TIMER},
        "woken": {"afterWake": TIMER},
    }
    widgets = {name: site.add(name, **spec) for name, spec in specs.items()}
    for name in specs:
        assert site.ran_old_code(site.handled(name))
    site.add("letter", reject=True)
    site.add("replayed", reject=True)
    site.add("destroyer", destroy="victim")
    site.add("waker", wake="woken")
    site.add("early-sender", "sender", emit="early-ping")
    site.handled("victim", deleted=True)
    site.handled("woken", woken=True)
    site.handled("early-ping", "heard")
    wait_until(lambda: len(site.dead(old)) == 2, "the dead letters")
    site.add("retried", fail=True)
    site.handled("retried", "start")

    site.command(old, "pause", "keeper")
    wait_for_log(replica, "paused")
    site.command(old, "dead", "replay", "--object", "replayed")
    site.add("late-sender", "sender", emit="late-ping")
    site.handled("late-sender")
    sender.stop()
    site.api.delete(widgets["deleted"])
    site.edit(widgets["edited"], n=2)
    wait_until(lambda: site.why(old, "edited")["decisions"][0]["pending"], "the edit to reach the bus")
    return bridge, replica


def reports(site, code):
    return {"letters": site.dead(code)} | {name: site.why(code, name) for name in SETTLED}


def assert_holds(new, old):
    """Fields may have been added."""
    if isinstance(old, dict):
        for field in old:
            assert_holds(new[field], old[field])
    elif isinstance(old, list):
        for pair in zip(new, old, strict=True):
            assert_holds(*pair)
    else:
        assert new == old


@pytest.mark.slow
def test_what_a_release_left_waiting_is_handled_once_and_the_rest_is_left_alone(site):
    bridge, replica = store_one_of_everything(site)
    before = reports(site, site.old)
    assert "intent" in [entry["outcome"] for entry in before["victim"]["journal"]]
    earlier = {phase: len(site.calls(phase=phase)) for phase in ("start", "heard")}
    last_looks = {name: site.calls(name, "start")[-1]["at"] for name in ("timer", "woken")}

    replica.stop()
    bridge.stop()
    site.upgrade_nats()
    site.mend()
    site.start_bridge(site.new)
    wait_for_log(site.start_replica(site.new), "paused")
    assert_holds(reports(site, site.new), before)
    assert site.keeper(site.new)["state"] == "paused"
    assert len(site.calls(phase="start")) == earlier["start"]

    site.command(site.new, "resume", "keeper")
    waiting = ["deleted", "edited", "replayed", "retried", "timer", "woken"]

    def since(phase):
        return site.calls(phase=phase)[earlier[phase] :]

    wait_until(lambda: {call["name"] for call in since("start")} >= set(waiting), "the waiting work", 60)
    site.handled("late-ping", "heard")
    site.catch_up(site.new)
    time.sleep(3)  # One lease, within which a stray delivery would come.

    assert sorted(call["name"] for call in since("start")) == waiting
    assert [call["name"] for call in since("heard")] == ["late-ping"]
    calls = {call["name"]: call for call in since("start")}
    assert {site.ran_old_code(call) for call in calls.values()} == {False}
    assert [name for name in waiting if calls[name]["deleted"]] == ["deleted"]
    assert [name for name in waiting if calls[name]["woken"]] == ["replayed", "woken"]
    assert all(calls[name]["at"] >= at + TIMER for name, at in last_looks.items())
    first, second = site.calls("edited", "state")
    assert (second["seen"], second["installed_at"]) == ([1, 2], first["installed_at"])
    assert len(site.calls("edited", "effect")) == 1
    assert_holds(site.dead(site.new), [each for each in before["letters"] if each["name"] == "letter"])
    assert_holds(site.why(site.new, "far-timer"), before["far-timer"])
    assert not site.refusals()


@pytest.mark.slow
@pytest.mark.parametrize("release", RELEASES[-1:], indirect=True)
def test_a_rolling_update_loses_and_repeats_nothing(site):
    site.upgrade_nats()
    old_bridge, old_replica = site.start_bridge(site.old), site.start_replica(site.old)
    widgets = [site.add(f"w{number}", n=0, sleep=0.05) for number in range(8)]
    site.add("timer", after=1)
    site.handled("timer")
    site.start_bridge(site.new)
    wait_for_log(site.start_replica(site.new), "working")
    rounds, sent = itertools.count(1), []

    def edit_until(*codes):
        """Until each has handled a fair number of these edits."""
        start = len(site.calls())

        def shared():
            sent.append(n := next(rounds))
            for widget in widgets:
                site.edit(widget, n=n)
            site.add(f"sender-{n}", emit=f"ping-{n}")
            counts = collections.Counter(site.ran_old_code(call) for call in site.calls()[start:])
            return all(counts[code is site.old] >= 40 for code in codes)

        wait_until(shared, "each replica to do its share", 60)

    edit_until(site.old, site.new)
    old_bridge.stop()
    edit_until(site.old, site.new)
    old_replica.stop()
    edit_until(site.new)
    site.handled("timer", times=len(site.calls("timer")) + 2)
    site.mend()
    site.catch_up(site.new)

    assert not site.calls(phase="overlap")
    for name in (widget["metadata"]["name"] for widget in widgets):
        seen = [call["n"] for call in site.calls(name, "start")]
        assert seen == sorted(set(seen)), "a version was handled twice or out of order"
        assert seen[-1] == sent[-1]
    ticks = [call["at"] for call in site.calls("timer", "start")]
    assert all(later - sooner >= 1 for sooner, later in itertools.pairwise(ticks))
    assert sorted(call["name"] for call in site.calls(phase="heard")) == sorted(f"ping-{n}" for n in sent)
    assert site.dead(site.new) == site.dead(site.old) == []
    assert not site.refusals()
