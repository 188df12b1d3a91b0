"""When a schedule ticks, and what that means for a record. All of it is pure.

A scheduled record is never done: between ticks it sleeps until the next. So a tick is kept, shared out and
leased like any timer, and nothing has to send it. With `each=`, every object has such a record.
"""

import datetime

from msgspec.structs import replace

from bus.model import cron, envelope
from bus.model.declarations import Route, Schedule
from bus.model.envelope import Envelope
from bus.model.outcomes import Outcome
from bus.model.stored import Record
from bus.model.text import span_of_time, timestamp
from bus.model.transitions import DEATHS_ALLOWED, Run, StoreRecord

FINGERPRINT = "tick"
"""Of every version of an object that exists, so that no edit is news."""


def first_after(schedule: Schedule, moment: float) -> float:
    """Raises ValueError if the schedule is malformed or never ticks."""
    return cron.first_after(schedule.cron, schedule.zone, int(moment))


def last_up_to(schedule: Schedule, moment: float, known: float) -> float:
    """`known` is some tick that is not later. It searches forwards only, so both agree on daylight saving."""
    earliest, latest = int(known) - 1, int(moment)
    while latest - earliest > 1:
        middle = (earliest + latest) // 2
        earliest, latest = (middle, latest) if first_after(schedule, middle) <= moment else (earliest, middle)
    return first_after(schedule, earliest)


def before_run(
    record: Record, schedule: Schedule, *, now: float, since: float, doubted_until: float = 0
) -> Run | StoreRecord:
    """For a record that is due. No tick before `since` concerns it, and one up to `doubted_until` may."""
    if record.fingerprint != FINGERPRINT:
        # Its object is gone, and there is only a dead letter or a plan to clear.
        return Run(record)
    awaited = record.next_tick or first_after(schedule, since)
    if awaited <= now:
        tick = awaited if first_after(schedule, awaited) > now else last_up_to(schedule, now, awaited)
        also = f", which stands for all since {timestamp(awaited)}" if tick > awaited else ""
        fresh = replace(record, attempts=0, conflicts=0, waits=0, first_failure=0, outcome="", traceparent="")
        fresh.tick, fresh.due, fresh.next_tick = tick, tick, first_after(schedule, tick)
        fresh.is_tick_in_doubt = tick <= doubted_until
        fresh.cause = f"the tick of {timestamp(tick)}{also}"
        return Run(fresh)
    if record.outcome != Outcome.OUTAGE:
        record = replace(record, resumed_at=max(record.due, record.started_at))
    if record.woken:
        return Run(replace(record, tick=record.tick or record.wake / 1e6, next_tick=awaited))
    return Run(record) if record.next_tick else StoreRecord(replace(record, next_tick=awaited, due=awaited))


def why_missed(record: Record, schedule: Schedule, now: float) -> str:
    """Empty if the tick may run. A retry may, unless it was downtime that delayed it."""
    if record.is_tick_in_doubt and record.wake / 1e6 < record.tick:
        return (
            f"the tick of {timestamp(record.tick)} may have been missed: the selectors chose this object "
            "while no bridge watched, before that tick or after it. A replay runs it now"
        )
    is_outage = record.outcome == Outcome.OUTAGE
    due = max(record.tick, record.resumed_at) if is_outage else max(record.due, record.started_at)
    if not record.tick or now - max(due, record.wake / 1e6) <= schedule.catch_up:
        return ""
    return (
        f"the tick of {timestamp(record.tick)} was missed: it could not run within "
        f"catch_up={span_of_time(schedule.catch_up)}. A replay runs it now"
    )


def why_too_late_unasked(record: Record, schedule: Schedule, now: float) -> str:
    """For a tick that nobody is asked about any more. Its wait for approval then counts as a delay."""
    due = max(record.tick, record.asked_at)
    if record.outcome != Outcome.APPROVAL or not record.tick or now - due <= schedule.catch_up:
        return ""
    return (
        f"the tick of {timestamp(record.tick)} was missed: it waited for approval past "
        f"catch_up={span_of_time(schedule.catch_up)}, and would now run unapproved. A replay runs it now"
    )


def after_run(record: Record) -> Record:
    """However the tick ended, the next one comes. It takes the place of a retry that would be later."""
    if not record.next_tick:
        return record
    asked_at = record.asked_at or max(record.tick, record.resumed_at, record.wake / 1e6)
    record = replace(record, asked_at=asked_at if record.outcome == Outcome.APPROVAL else 0)
    if record.outcome == Outcome.DENIED:
        # Only a person's answer runs it again. A timer could come at any time of day.
        return replace(record, due=record.next_tick)
    if not record.done:
        return replace(record, due=min(record.due, record.next_tick))
    # A killer that was dead-lettered gets one more run, alone.
    return replace(record, done=False, due=record.next_tick, deaths=min(record.deaths, DEATHS_ALLOWED - 1))


def clock_event(reactor: str) -> Envelope:
    """What a schedule without `each=` has in place of an object's event."""
    return envelope.new(envelope.TICK, "", f"/kubereactor/{reactor}", b"{}")


def at_tick(event: Envelope, route: Route, tick: float, uid: str = "") -> Envelope:
    """Its id is the same in every attempt at one tick and object."""
    time = datetime.datetime.fromtimestamp(tick, datetime.UTC).isoformat().replace("+00:00", "Z")
    return replace(
        event,
        id=f"{time}/{uid}" if uid else time,
        time=time,
        kubereactorfor=route.source.address,
        kubereactortick=time,
        traceparent=None,
    )
