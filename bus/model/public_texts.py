"""What an attempt's event and the objects that it has read show in clear, and so is no secret."""

import re
from collections.abc import Callable
from typing import Any

from bus.model.objects import decode_json
from bus.model.secret_shapes import TOKEN
from bus.model.text_search import stands_alone, texts_in

_NAMES = ("name", "namespace", "uid", "labels")


class PublicTexts:
    """Data is JSON, plain or encoded. It is read only when a question needs it, which is seldom."""

    def __init__(self, mask: Callable[[Any], Any]) -> None:
        self._mask = mask
        self._new_events: list[Any] = []
        self._new_objects: list[Any] = []
        self._event = ""
        """All its text as it is on the bus, where a payload is not masked."""
        self._event_values: set[str] = set()
        self._names: set[str] = set()
        self._tokens: set[str] = set()

    def add_event(self, data: Any) -> None:
        self._new_events.append(data)

    def add_object(self, data: Any) -> None:
        """Anything but an object is ignored."""
        self._new_objects.append(data)

    def is_within_event(self, text: str) -> bool:
        self._read_events()
        if text not in self._event:
            return False
        return any(
            stands_alone(self._event, *each.span()) for each in re.finditer(re.escape(text), self._event)
        )

    def is_in_event(self, value: str) -> bool:
        """Whether it is a whole value of the event that would be shown."""
        self._read_events()
        return value in self._event_values

    def is_name(self, text: str) -> bool:
        self._read_objects()
        return text in self._names

    def has_token(self, token: str) -> bool:
        self._read_events()
        self._read_objects()
        return token in self._tokens or token.rstrip(".!") in self._tokens

    def _read_events(self) -> None:
        while self._new_events:
            data = as_data(self._new_events.pop())
            self._event += "\n".join([*texts_in(data), ""])
            self._event_values.update(shown := list(texts_in(self._mask(data))))
            self._tokens.update(TOKEN.findall("\n".join(shown)))

    def _read_objects(self) -> None:
        while self._new_objects:
            obj = as_data(self._new_objects.pop())
            # Only what the server has stored: what a handler is about to send may hold anything.
            if (
                isinstance(obj, dict)
                and isinstance(metadata := obj.get("metadata"), dict)
                and "uid" in metadata
            ):
                self._names.update(texts_in([metadata.get(field) for field in _NAMES]))
                # An annotation may be a tool's copy of the whole object.
                shown = self._mask(obj | {"metadata": metadata | {"annotations": None}})
                self._tokens.update(TOKEN.findall("\n".join(texts_in(shown))))


def as_data(data: Any) -> Any:
    """Bytes that are not JSON count as text, so that showing an error can never fail for them."""
    try:
        return decode_json(data) if isinstance(data, bytes) else data
    except ValueError:
        return data.decode(errors="replace")
