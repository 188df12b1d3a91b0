import datetime
import itertools
import json
import random

import pytest

from bus import Reactor
from bus.model import causes, ticks
from bus.model.declarations import Schedule
from bus.model.errors import UserError
from bus.model.stored import Record
from bus.testing import Harness


def moment(text):
    return datetime.datetime.fromisoformat(text).timestamp()


def series(cron, zone, start):
    at = moment(start)
    while True:
        yield (at := ticks.first_after(Schedule(cron, zone, 1), at))


@pytest.mark.parametrize(
    ("cron", "start", "expected"),
    [
        # On 29 March 2026 Berlin has no 02:30, and on 25 October it has two.
        ("30 2 * * *", "2026-03-29T00:00+01:00", ["2026-03-29T03:00+02:00", "2026-03-30T02:30+02:00"]),
        ("30 2 * * *", "2026-10-25T00:00+02:00", ["2026-10-25T02:30+02:00", "2026-10-26T02:30+01:00"]),
        ("30 2 * * *", "2026-10-25T02:10+01:00", ["2026-10-26T02:30+01:00"]),
        ("0,30 2 * * *", "2026-03-29T00:00+01:00", ["2026-03-29T03:00+02:00", "2026-03-30T02:00+02:00"]),
        ("30 * * * *", "2026-03-29T01:00+01:00", ["2026-03-29T01:30+01:00", "2026-03-29T03:30+02:00"]),
        ("30 * * * *", "2026-10-25T02:00+02:00", ["2026-10-25T02:30+02:00", "2026-10-25T02:30+01:00"]),
        ("0 30 2 * * *", "2026-03-29T00:00+01:00", ["2026-03-29T03:00+02:00", "2026-03-30T02:30+02:00"]),
        ("0 30 2 * * *", "2026-10-25T00:00+02:00", ["2026-10-25T02:30+02:00", "2026-10-26T02:30+01:00"]),
        ("@daily", "2026-01-01T00:00+01:00", ["2026-01-02T00:00+01:00"]),
        ("0 0 29 2 *", "2026-01-01T00:00+01:00", ["2028-02-29T00:00+01:00"]),
        ("0 0 1 * MON", "2026-03-29T12:00+02:00", ["2026-03-30T00:00+02:00", "2026-04-01T00:00+02:00"]),
    ],
)
def test_ticks_in_berlin(cron, start, expected):
    found = itertools.islice(series(cron, "Europe/Berlin", start), len(expected))
    assert list(found) == [moment(each) for each in expected]


@pytest.mark.parametrize("seed", range(30))
def test_the_last_tick_is_the_one_that_counting_forwards_reaches(seed):
    choose = random.Random(seed)
    cron = choose.choice(["30 2 * * *", "*/20 * * * *", "0,30 1-3 * * *", "0 0 * * 0", "15 * * * *"])
    zone = choose.choice(["Europe/Berlin", "America/Santiago", "Australia/Lord_Howe", "UTC"])
    start = choose.choice(
        ["2026-03-27T00:00Z", "2026-04-03T00:00Z", "2026-09-04T00:00Z", "2026-10-23T00:00Z"]
    )
    every = list(itertools.islice(series(cron, zone, start), 200))
    assert every == sorted(set(every))
    for _ in range(10):
        now = choose.choice(every[:-1]) + choose.choice([0, 0.5, 59, 1700])
        assert ticks.last_up_to(Schedule(cron, zone, 1), now, every[0]) == max(t for t in every if t <= now)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"cron": "0 25 * * *"}, "Bad hour"),
        ({"cron": "every day"}, "not a cron schedule"),
        ({"cron": ""}, "not a cron schedule"),
        ({"cron": "0 0 30 2 *"}, "Bad day-of-month"),
        ({"cron": "*/30 2 * 3 0L", "zone": "Europe/Berlin"}, "never ticks"),
        ({"cron": 5}, "are text"),
        ({"zone": "Berlin"}, "not a time zone"),
        ({"zone": "../../etc/passwd"}, "not a time zone"),
        ({"zone": "Europe"}, "not a time zone"),
        ({"catch_up": 0}, "catch_up"),
        ({"catch_up": "1h"}, "catch_up"),
        ({"each": "Deployment"}, "apiVersion and a kind"),
        ({"labels": "a=b"}, "only with each="),
    ],
)
def test_a_wrong_schedule_is_refused_at_import(arguments, cause):
    with pytest.raises(UserError, match=cause):
        Reactor("r").on_schedule(**{"cron": "0 20 * * *"} | arguments)


@pytest.mark.parametrize(
    ("record", "is_missed"),
    [
        (Record(format=1, tick=1000, due=1000), True),
        (Record(format=1, tick=1950, due=1950), False),
        (Record(format=1, tick=1000, due=1990, outcome="failed"), False),
        (Record(format=1, tick=1000, due=1990, outcome="held"), False),
        (Record(format=1, tick=1000, due=1990, outcome="outage"), True),
        (Record(format=1, tick=1000, due=1010, outcome="failed"), True),
        (Record(format=1, tick=1000, started_at=1000, deaths=1), True),
        (Record(format=1, tick=1000, started_at=1990, deaths=1), False),
        (Record(format=1, tick=1000, woken=True, wake=1990 * 10**6), False),
    ],
)
def test_only_downtime_makes_a_tick_miss(record, is_missed):
    assert bool(ticks.why_missed(record, Schedule("* * * * *", "UTC", 100), 2000)) == is_missed


def event_of(obj):
    return json.dumps({"type": "kubereactor.object.changed", "data": obj}).encode()


BEFORE = {"kind": "A", "metadata": {"resourceVersion": "1", "labels": {}}, "spec": {"a": 1, "b": {"c": 2}}}


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"spec": {"a": 2, "b": {"c": 2}}}, "spec.a changed"),
        ({"spec": {"a": 2, "b": {"c": 3}}, "status": {"x": 1}}, "spec.a, spec.b, status.x changed"),
        ({"spec": {"a": 1}}, "a field was removed"),
        ({"metadata": {"resourceVersion": "2", "labels": {}}}, "it changed, in no field that the bus shows"),
        ({"data": {str(n): n for n in range(5000)}}, "data changed"),
        ({"spec": None}, "spec changed"),
    ],
)
def test_a_cause_names_the_fields(change, cause):
    first, marks = causes.of_object(None, Record(format=1), event_of(BEFORE))
    before = Record(format=1, sequence=1, marks=marks)
    found, marks = causes.of_object(before, Record(format=1), event_of(BEFORE | change))
    assert (first, found) == ("it was first seen", cause)
    assert len(marks) <= 300


def test_the_harness_triggers_a_handler_with_two_schedules_once():
    reactor = Reactor("twice")

    @reactor.on_schedule("0 8 * * *")
    @reactor.on_schedule("30 20 * * *")
    async def report(event, ctx): ...

    assert len(Harness(reactor).trigger("report")) == 1
