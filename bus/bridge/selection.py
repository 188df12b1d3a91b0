"""Since when each object of a watch has matched its selectors. Kubernetes keeps no such time.

An edit replaces an object's event, so the time is passed on in a header. A schedule needs it to tell whether
a tick that came while its reactor was stopped concerns the object.
"""

from bus.jetstream.stream import Message
from bus.model import envelope
from bus.model.declarations import Watch
from bus.store.events import selected_since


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
