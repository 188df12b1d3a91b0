"""When a cron line next ticks. The library matches times on a wall clock, and the zone is applied here."""

import bisect
import datetime
import functools
import math
import re
import zoneinfo

_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_YEARS_SEARCHED = 50


@functools.lru_cache(maxsize=256)
def first_after(cron: str, zone: str, second: int) -> float:
    """Raises ValueError if the line or the zone is malformed, or it never ticks."""
    from cronsim import CronSim, CronSimError

    try:
        place = zoneinfo.ZoneInfo(zone)
    except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError) as error:
        raise ValueError(f'{zone!r} is not a time zone such as "Europe/Berlin"') from error
    fields = _as_in_a_cronjob(_NICKNAMES.get(cron, cron).replace("?", "*").split())
    is_fixed_time = not any(field.startswith("*") for field in fields[-5:-3])
    now = datetime.datetime.fromtimestamp(second, place).replace(tzinfo=None)
    # If the clocks are about to go back, times that have just passed will come again.
    start = now - datetime.timedelta(seconds=_instants(now, place)[1] - second)
    repeated = math.inf
    try:
        for wall in CronSim(" ".join(fields), start):
            if wall.year > now.year + _YEARS_SEARCHED:
                break
            first, again = _instants(wall, place)
            if first > again:  # The clocks skip this time.
                if not is_fixed_time:
                    continue
                first = again = _end_of_gap(again, first, place)
            if first > second:
                return float(min(first, repeated))
            if again > second and not is_fixed_time:
                repeated = min(repeated, again)
    except CronSimError as error:
        raise ValueError(f'{cron!r} is not a cron schedule such as "0 20 * * *": {error}') from error
    raise ValueError(f"the schedule {cron!r} never ticks")


def _as_in_a_cronjob(fields: list[str]) -> list[str]:
    """The library follows Debian's cron, which differs in the two fields for days.

    There a field such as `*/2` counts as not given, so that both fields must match. And a step through the
    days of the week runs on to 7, a second Sunday.
    """
    if len(fields) < 5:
        return fields
    *time, days, months, weekdays = fields
    weekdays = re.sub(r"(^|,)([0-6]|[A-Za-z]{3})/", r"\1\2-6/", weekdays)
    return [*time, _days(days, "1-31"), months, _days(weekdays, "0-6")]


def _days(field: str, every: str) -> str:
    """It starts with a star only if it is not restricted."""
    terms = field.split(",")
    is_open = any(re.fullmatch(r"\*(/0*1)?", term) for term in terms)
    return ",".join(["*"] * is_open + [re.sub(r"^\*(?=/|$)", every, term) for term in terms])


def _instants(wall: datetime.datetime, place: zoneinfo.ZoneInfo) -> tuple[int, int]:
    """By the offsets before and after a change of the clocks. Away from one, they are equal."""
    before, after = (int(wall.replace(tzinfo=place, fold=fold).timestamp()) for fold in (0, 1))
    return before, after


def _end_of_gap(before: int, after: int, place: zoneinfo.ZoneInfo) -> int:
    def offset(second: int) -> datetime.timedelta | None:
        return datetime.datetime.fromtimestamp(second, place).utcoffset()

    return before + bisect.bisect_left(range(before, after), True, key=lambda at: offset(at) == offset(after))
