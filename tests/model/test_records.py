"""How outcomes and arrivals change a record."""

import pytest

from bus.model.outcomes import Outcome, Result
from bus.model.settings import CoreSettings
from bus.model.stored import Record
from bus.model.transitions import Arrival, on_arrival, on_death, on_result, on_wake

EVENT = Arrival(sequence=5, checksum=7, version="1")


def after(*outcomes):
    record = on_arrival(None, EVENT)
    for outcome in outcomes:
        record = on_result(record, Result(Outcome(outcome)), now=100, attempts=3, settings=CoreSettings())
    return record


@pytest.mark.parametrize(
    ("outcomes", "outcome", "attempts", "delay"),
    [
        (["done"], "done", 0, None),
        (["failed"], "failed", 1, 1),
        (["failed"] * 2, "failed", 2, 2),
        (["failed"] * 3, "dead", 3, None),
        (["rejected"], "dead", 1, None),
        (["conflict"] * 5, "conflict", 0, 0),
        (["conflict"] * 6, "conflict", 1, 1),
        (["outage"] * 2000, "outage", 0, 30),
        (["failed", "parked", "held", "upgrade"], "upgrade", 1, 4),
        (["failed", "failed", "again", "failed"], "failed", 1, 1),
    ],
)
def test_outcomes(outcomes, outcome, attempts, delay):
    record = after(*outcomes)
    assert (record.outcome, record.attempts) == (outcome, attempts)
    assert (None if record.done else record.due - 100) == delay


def test_the_same_event_is_no_news_and_a_newer_one_starts_afresh():
    failing = after("failed", "failed")
    assert on_arrival(failing, EVENT) is failing
    newer = on_arrival(failing, EVENT._replace(sequence=6))
    assert (newer.attempts, newer.due, newer.done) == (0, 102, False)


def test_a_wake_counts_once_and_does_not_save_a_failing_object():
    woken = on_wake(after("failed", "failed"), 1, version="1")
    assert (woken.attempts, woken.due, woken.woken) == (2, 102, True)
    assert on_wake(woken, 1, version="1") is woken
    assert on_wake(after("rejected"), 1, version="1", replay_of=5).attempts == 0


@pytest.mark.parametrize(("gone", "runs_again"), [(False, True), (True, False)])
def test_a_new_version_repeats_objects_but_not_deletions(gone, runs_again):
    record = after("done")
    record.gone = gone
    assert on_arrival(record, EVENT._replace(version="2")).done != runs_again


def test_deaths_follow_an_object_across_edits():
    assert on_arrival(on_death(on_death(after())), EVENT._replace(sequence=6)).deaths == 2
    buried = Record(format=1, sequence=5, deaths=3, done=True, lettered=True)
    assert on_arrival(buried, EVENT._replace(sequence=6)).deaths == 2


@pytest.mark.parametrize(
    ("sequence", "checksum", "doubtful"), [(6, 0, False), (5, 7, False), (5, 8, True), (4, 7, True)]
)
def test_an_event_that_may_be_older_needs_checking(sequence, checksum, doubtful):
    assert Arrival(sequence, checksum, "1").seems_older_than(after("done")) == doubtful
