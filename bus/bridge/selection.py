"""Since when each object of a watch has matched its selectors.

An edit replaces an object's event, so the time is passed on in a header. A schedule needs it to tell whether
a tick that came while its reactor was stopped concerns the object. If no bridge saw the object come, there
are two times, and a tick between them becomes a dead letter.
"""

import math

from bus.jetstream.stream import Message
from bus.model import envelope, selectors
from bus.model.declarations import Watch
from bus.model.objects import Object, at_path
from bus.model.stored import WatchReport, WatchState
from bus.model.text import seconds_of
from bus.process.clock import Clock
from bus.store.events import Selected


def _labelled_at(watch: Watch, obj: Object) -> float | None:
    """A time by which the selectors surely chose the object.

    It is the last write of whoever set the selected keys. No time is kept for the removal of a key.
    """
    if watch.fields:
        return None
    times: list[float] = []
    for section, selector in (("f:labels", watch.labels), ("f:annotations", watch.annotations)):
        try:
            terms = selectors.parse_labels(selector)
        except ValueError:
            # A stored declaration need not have passed today's checks.
            return None
        for term in terms:
            written = [
                seconds_of(entry.get("time"))
                for entry in obj["metadata"].get("managedFields") or ()
                if f"f:{term.key}" in (at_path(entry, f"fieldsV1.f:metadata.{section}") or ())
            ]
            if not (written and all(written)):
                return None
            times += written
    return max(times, default=None)


class Selection:
    def __init__(self, report: WatchReport, clock: Clock, catches_up_within: float) -> None:
        self._report, self._watch, self._clock = report, report.watch, clock
        self._catches_up_within = catches_up_within
        self._is_current_from = math.inf
        """Before this, what the watch delivers may be old: from a list, or from the time of a break."""
        self._selected: dict[str, Selected] = {}

    def __contains__(self, key: str) -> bool:
        return key in self._selected

    def note_state(self) -> None:
        """Call it whenever the watch changes its state, or hears from the API server."""
        now = self._clock.now()
        if self._report.state != WatchState.WATCHING:
            self._is_current_from = math.inf
        elif now < self._is_current_from:
            self._is_current_from = min(self._is_current_from, now + self._catches_up_within)
        else:
            self._report.current_at = now

    def found(self, key: str, obj: Object) -> Selected | None:
        """For an object that the watch has just delivered. None if it is chosen at this moment."""
        if not self._watch.can_be_left:
            return None
        if key in self._selected or (now := self._clock.now()) >= self._is_current_from:
            return self._selected.get(key)
        by = min(now, _labelled_at(self._watch, obj) or now)
        created_at = seconds_of(at_path(obj, "metadata.creationTimestamp"))
        return Selected(by, min(by, max(self._report.current_at, created_at)))

    def note_stored(self, key: str, message: Message) -> None:
        self.note(key, message.event_header.startswith(envelope.CHANGED), Selected.of(message))

    def note(self, key: str, is_selected: bool, selected: Selected | None) -> None:
        if is_selected and self._watch.can_be_left:
            selected = selected or Selected(now := self._clock.now(), now)
            self._selected[key] = min(selected, self._selected.get(key, selected))
        else:
            self._selected.pop(key, None)
