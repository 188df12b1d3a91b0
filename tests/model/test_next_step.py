"""What a replica does next about one record."""

import pytest
from msgspec.structs import replace

from bus.model.settings import CoreSettings
from bus.model.stored import Record
from bus.model.transitions import (
    _COMMAND_MAY_RUN,
    Arrival,
    Finish,
    Refresh,
    Run,
    Sleep,
    StoreRecord,
    WaitForHolder,
    next_step,
)

NOW = 1000
EVENT, NEWER, OLDER = (Arrival(sequence, 7, "1") for sequence in (5, 6, 4))
FRESH = Record(format=1, sequence=5, checksum=7, version="1")
DONE, ASLEEP, HELD = replace(FRESH, done=True), replace(FRESH, due=1050), replace(FRESH, holder="other")
FAILED = replace(ASLEEP, attempts=3, failures=3, not_before=1004, own_versions=("9",))
WAITING = replace(FRESH, due=1020, command_until=1020, explanation=_COMMAND_MAY_RUN)
WOKEN = Record(format=1, woken=True, wake=900 * 10**6)


@pytest.mark.parametrize(
    ("record", "arrival", "facts", "expected"),
    [
        (None, EVENT, {}, Run(FRESH)),
        (None, EVENT, {"has_body": False}, Refresh()),
        (DONE, EVENT, {}, Finish()),
        (DONE, NEWER, {}, Run(replace(FRESH, sequence=6))),
        (DONE, EVENT._replace(version="2"), {}, Run(replace(FRESH, version="2"))),
        # Older by its sequence, unless the stream was recreated.
        (DONE, OLDER, {}, Refresh()),
        (DONE, OLDER, {"checked": True}, Run(replace(FRESH, sequence=4))),
        (DONE, EVENT._replace(checksum=8), {}, Refresh()),
        (ASLEEP, EVENT, {}, Sleep(1050)),
        (ASLEEP, EVENT, {"now": 1050}, Run(ASLEEP)),
        (ASLEEP, NEWER, {}, Run(replace(FRESH, sequence=6))),
        (FAILED, NEWER, {}, Sleep(1004)),
        (FAILED, NEWER._replace(object_version="9"), {}, StoreRecord(replace(FAILED, sequence=6))),
        (HELD, NEWER, {"silence": 2}, WaitForHolder(1004.05)),
        (HELD, None, {"silence": 6.1}, StoreRecord(replace(FRESH, deaths=1, lettered=True))),
        (replace(DONE, command_until=1020), EVENT, {}, Finish()),
        (replace(DONE, command_until=1020), NEWER, {}, StoreRecord(replace(WAITING, sequence=6))),
        (replace(FRESH, command_until=1020, holder="me"), EVENT, {}, StoreRecord(WAITING)),
        (replace(WAITING, due=0), EVENT, {}, StoreRecord(WAITING)),
        (WAITING, EVENT, {}, Sleep(1020)),
        (WAITING, EVENT, {"now": 1020}, Run(WAITING)),
        # The reply to our own write was lost.
        (replace(FRESH, holder="me"), EVENT, {}, Run(replace(FRESH, holder="me"))),
        (replace(HELD, format=2), EVENT, {"silence": 99}, Sleep(1030)),
        (None, None, {}, Finish()),
        (DONE, None, {}, Finish()),
        (ASLEEP, None, {}, Sleep(1050)),
        (FRESH, None, {}, Refresh()),
        (FRESH, None, {"checked": True}, StoreRecord(replace(DONE, sequence=0))),
        (WOKEN, None, {"checked": True}, StoreRecord(replace(WOKEN, due=1200))),
        (WOKEN, None, {"checked": True, "now": 1200}, StoreRecord(replace(WOKEN, done=True, woken=False))),
    ],
)
def test_next_step(record, arrival, facts, expected):
    usual = {"checked": False, "has_body": True, "silence": 0, "now": NOW}
    step = next_step(record, arrival, process="me", settings=CoreSettings(), **usual | facts)
    assert (type(step), step) == (type(expected), expected)
