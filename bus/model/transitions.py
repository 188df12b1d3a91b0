"""What a delivered event means for the record of its object."""

from typing import NamedTuple

from bus.model.declarations import FORMAT
from bus.model.outcomes import DEATHS_ALLOWED
from bus.model.stored import Record


class Arrival(NamedTuple):
    sequence: int
    checksum: int
    version: str
    wake: int = 0
    """Identifies the inbox message that asks for this look."""
    replay: bool = False

    def is_recorded_in(self, record: Record) -> bool:
        return (record.sequence, record.checksum) == (self.sequence, self.checksum)

    def seems_older_than(self, record: Record) -> bool:
        """Only the stream can say for sure, since one that was recreated counts from 1 again."""
        return record.sequence >= self.sequence and not self.is_recorded_in(record)


def updated(record: Record | None, arrival: Arrival) -> Record:
    """The record itself if the arrival brings no news; otherwise one that is due now."""
    record = record or Record(format=FORMAT)
    is_known = arrival.is_recorded_in(record) and (record.version == arrival.version or record.gone)
    is_new_wake = arrival.wake not in (0, record.wake)
    if is_known and not is_new_wake:
        return record
    # Otherwise a failing object that is woken often would never reach the dead letters.
    goes_on = is_known and not record.done and not arrival.replay
    return Record(
        format=FORMAT,
        sequence=arrival.sequence,
        checksum=arrival.checksum,
        version=arrival.version,
        wake=arrival.wake or record.wake,
        woken=record.woken or is_new_wake,
        lettered=record.lettered or arrival.replay,
        # A killer that was dead-lettered gets one more run, alone.
        deaths=min(record.deaths, DEATHS_ALLOWED - 1) if record.done else record.deaths,
        attempts=record.attempts if goes_on else 0,
        first_failure=record.first_failure if goes_on else 0,
    )
