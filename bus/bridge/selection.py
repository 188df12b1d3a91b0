"""Since when each object of a watch has matched its selectors.

An edit replaces an object's event, so the time is passed on in a header. A schedule needs it to tell whether
a tick that came while its reactor was stopped concerns the object.
"""

import datetime

from bus.jetstream.stream import Message
from bus.model import envelope, selectors
from bus.model.declarations import Watch
from bus.model.objects import Object, at_path
from bus.store.events import selected_since


def labelled_at(watch: Watch, obj: Object) -> float | None:
    """For an object that came while no bridge watched: a time by which the selectors surely chose it.

    It is the last write of whoever set the selected keys. No time is kept for the removal of a key.
    """
    if watch.fields:
        return None
    times: list[float] = []
    try:
        for section, selector in (("f:labels", watch.labels), ("f:annotations", watch.annotations)):
            for term in selectors.parse_labels(selector):
                owners = [
                    entry
                    for entry in obj["metadata"].get("managedFields") or ()
                    if f"f:{term.key}" in (at_path(entry, f"fieldsV1.f:metadata.{section}") or ())
                ]
                if not owners:
                    return None
                times += (datetime.datetime.fromisoformat(each["time"]).timestamp() for each in owners)
    except (KeyError, TypeError, ValueError):
        return None
    return max(times, default=None)


class Selection:
    def __init__(self, watch: Watch) -> None:
        self._has_selectors = watch.can_be_left
        self._since: dict[str, float] = {}

    def __contains__(self, key: str) -> bool:
        return key in self._since

    def since(self, key: str) -> float | None:
        return self._since.get(key)

    def note_stored(self, key: str, message: Message) -> None:
        self.note(key, message.event_header.startswith(envelope.CHANGED), selected_since(message))

    def note(self, key: str, is_selected: bool, at: float) -> None:
        if is_selected and self._has_selectors:
            self._since[key] = min(at, self._since.get(key, at))
        else:
            self._since.pop(key, None)
