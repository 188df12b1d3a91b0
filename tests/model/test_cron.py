"""Cron lines against a walk of the clock, and against what a CronJob makes of them."""

import datetime
import itertools
import zoneinfo

import pytest

from bus.model.cron import first_after

DAY, STEP = 86400, 900
YEAR = range(1798761600, 1798761600 + 365 * DAY + 1, DAY)  # 2027
LINES = {
    "*/15 1 * * 0": lambda t: t.hour == 1 and t.weekday() == 6,
    "*/30 0,2,23 * * *": lambda t: t.hour in (0, 2, 23) and t.minute % 30 == 0,
    "45 * * * *": lambda t: t.minute == 45,
    "0 */2 * * 0,6": lambda t: t.minute == 0 and t.hour % 2 == 0 and t.weekday() > 4,
    "0 0 * * *": lambda t: (t.hour, t.minute) == (0, 0),
    "0 30 2 * * *": lambda t: (t.hour, t.minute) == (2, 30),
    "15,45 0-3,23 * * *": lambda t: t.hour in (0, 1, 2, 3, 23) and t.minute in (15, 45),
}


def ticks(line, zone, start, end):
    found = []
    while (start := int(first_after(line, zone, start))) < end:
        found.append(start)
    return found


def walked(line, place, start, end):
    """A fixed time ticks when the clock first reaches or passes it. Others tick whenever it shows them."""
    is_fixed, found = "*" not in "".join(line.split()[-5:-3]), []
    reached = datetime.datetime.fromtimestamp(start, place).replace(tzinfo=None)
    for second in range(start + STEP, end, STEP):
        shown, passed = datetime.datetime.fromtimestamp(second, place).replace(tzinfo=None), []
        while reached < shown:
            passed.append(reached := reached + datetime.timedelta(seconds=STEP))
        if any(map(LINES[line], passed if is_fixed else [shown])):
            found.append(second)
    return found


def test_every_change_of_the_clocks_in_every_zone():
    changes = {}
    for zone in sorted(zoneinfo.available_timezones()):
        place = zoneinfo.ZoneInfo(zone)
        offsets = [(day, datetime.datetime.fromtimestamp(day, place).utcoffset()) for day in YEAR]
        for (day, old), (_, new) in itertools.pairwise(offsets):
            if old != new:
                hours = range(day, day + DAY, 1800)
                changes[day, *(datetime.datetime.fromtimestamp(at, place).utcoffset() for at in hours)] = zone
    assert len(changes) > 30
    for ((day, *_), zone), line in itertools.product(changes.items(), LINES):
        start, end = day - 2 * DAY, day + 2 * DAY
        expected = walked(line, zoneinfo.ZoneInfo(zone), start, end)
        assert ticks(line, zone, start, end) == expected, (zone, line)
        for second in range(day - 1, day + DAY, 2 * STEP):
            if later := [each for each in expected if each > second]:
                assert first_after(line, zone, second) == later[0], (zone, line, second)


def test_a_day_that_has_no_midnight_has_its_ticks():
    start = int(datetime.datetime.fromisoformat("2027-03-13T00:00Z").timestamp())
    assert len(ticks("*/15 1 * * 0", "America/Havana", start, start + 3 * DAY)) == 4


@pytest.mark.parametrize(
    ("line", "count"),
    [
        ("0 3 */2 * MON", 211),
        ("0 3 1 * */7", 63),
        ("0 3 */1 * MON", 52),
        ("0 3 5,* * MON", 52),
        ("0 3 ? * MON", 52),
        ("0 3 * * 1/2", 157),
        ("0 3 * * mon/2", 157),
        ("0 3 * * 7", 52),
        ("0 3 30 2 */7", 4),
    ],
)
def test_days_count_as_in_a_cronjob(line, count):
    assert len(ticks(line, "UTC", YEAR[0], YEAR[-1])) == count
