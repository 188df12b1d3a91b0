"""Masks secrets (P9), by their place, their shape and their names. Shape and references to secrets are kept.

This runs on the event loop, on input that anyone with access to a namespace can write, so the cost of
everything here must stay linear in the size of that input.
"""

import contextlib
import re
from collections.abc import Callable, Iterable
from typing import Any

import msgspec

from bus.model import environment, secret_parts
from bus.model.masking_by_name import A_NUMBER as A_NUMBER
from bus.model.masking_by_name import MASK as MASK
from bus.model.masking_by_name import mask_text, masked_by_name, names_secrets
from bus.model.objects import MAX_DEPTH
from bus.model.public_texts import PublicTexts, as_data
from bus.model.secret_names import is_credential
from bus.model.secret_parts import Part
from bus.model.secret_shapes import (
    TOKEN,
    credential_spans,
    is_common_setting,
    is_password_under,
    is_plain,
    is_plain_token,
    is_random,
    may_hold_credentials,
)
from bus.model.text import clip
from bus.model.text_search import SHORTEST, KnownTexts, TooManyAlike, stands_alone, texts_in

_LONGEST_NAME = 253
_LONGEST_SCRUBBED = 2**16
"""Text is cut to this before it is scrubbed, since scrubbing megabytes would stall every other handler."""
_SHORTEST_DOUBTFUL = 8
_SHORT_NAMES = re.compile(rb'(?:uth|"pw|[a-z]Key)":"[^"]{12}')
"""The ends of fields that `is_credential` knows and no other cheap test does, before a longer value."""
_DECIDING_FIELDS = frozenset({"kind", "metadata", "name", "path"})
"""Whether a value is secret can depend on these beside it."""

Show = Callable[[str, Any], bool]
"""Whether the environment variable with this name and value is left as it is."""


def may_hold_secrets(encoded: bytes) -> bool:
    """A cheap test on JSON text, which lets most objects skip `masked`."""
    return environment.may_hold_variables(encoded) or may_hold_credentials(encoded) or names_secrets(encoded)


def masked_part(value: Any, other: Any, show: Show) -> Any:
    """`value` without secrets, and without most of the fields that are the very same object in `other`."""
    part = _unshared(value, other, 0)
    with contextlib.suppress(RecursionError, UnicodeError):
        if not may_hold_secrets(msgspec.json.encode(part)):
            return part
    return masked(part, show=show)


def _unshared(value: Any, other: Any, depth: int) -> Any:
    if not isinstance(value, dict) or not isinstance(other, dict) or depth > MAX_DEPTH:
        return value
    return {
        key: _unshared(item, other.get(key), depth + 1)
        for key, item in value.items()
        if item is not other.get(key) or key in _DECIDING_FIELDS
    }


def masked(value: Any, found: set[str] | None = None, *, show: Show | None = None) -> Any:
    """A copy without the values of environment variables, credentials in text, and `masked_by_name`."""
    return _without_credentials(masked_by_name(_without_variables(value, found, show), found), 0)


def masked_quickly(value: Any, encoded: bytes, found: set[str]) -> Any:
    """As `masked`, but without the walks that its JSON shows to be needless. It shares parts of `value`."""
    if environment.may_hold_variables(encoded):
        encoded = msgspec.json.encode(value := _without_variables(value, found, None))
    if names_secrets(encoded):
        value = masked_by_name(value, found)
    return _without_credentials(value, 0) if may_hold_credentials(encoded) else value


def _without_variables(value: Any, found: set[str] | None, show: Show | None) -> Any:
    def replace(name: str, item: Any) -> Any:
        if show and show(name, item):
            return item
        if found is not None and not isinstance(item, str):
            found.add(A_NUMBER)
        return MASK

    return environment.with_values(value, replace)


def _without_credentials(value: Any, depth: int, name: str = "") -> Any:
    """`name` is the key or flag that the value stands under."""
    if isinstance(value, str):
        is_named = name.rstrip("0123456789")[-2:].lower() in ("ss", "wd") and is_password_under(name, value)
        return MASK if is_named else _mask_credentials(value)
    if depth > MAX_DEPTH and isinstance(value, dict | list):
        return None
    if isinstance(value, dict):
        return {
            _mask_credentials(key): _without_credentials(item, depth + 1, "" if name == "labels" else key)
            for key, item in value.items()
        }
    if not isinstance(value, list):
        return value
    return [
        _without_credentials(item, depth + 1, before if _is_flag(before) and not _is_flag(item) else "")
        for before, item in zip(["", *value], value, strict=False)
    ]


def _is_flag(value: Any) -> bool:
    return isinstance(value, str) and value.startswith("--") and "=" not in value


def _mask_credentials(text: str) -> str:
    if ":" not in text and "=" not in text and " " not in text and "LS0tLS1" not in text:
        return text
    return _with_masks(text, spans) if (spans := credential_spans(text)) else text


def _with_masks(text: str, spans: list[tuple[int, int]]) -> str:
    """Spans that overlap become one mask."""
    pieces, position = [], 0
    for start, end in sorted(spans):
        if start >= position:
            pieces.append(text[position:start])
        position = max(position, end)
    return MASK.join([*pieces, text[position:]])


def fits_masked(shown: str, text: str) -> bool:
    """Whether `shown` is `text` with some parts of it masked, or none."""
    if MASK not in shown:
        return shown == text
    first, *middle, last = shown.split(MASK)
    if not text.startswith(first):
        return False
    position = len(first)
    for piece in middle:
        if (position := text.find(piece, position)) < 0:
            return False
        position += len(piece)
    return text[position:].endswith(last)


class Scrubber:
    """Remembers the secrets that one attempt has seen, to keep them out of any text that it produces.

    Data is JSON, plain or encoded, and is searched only once there is text to scrub. Text that resembles so
    many secrets that it cannot be searched in linear time is masked whole.
    """

    def __init__(self, known: Iterable[str] = ()) -> None:
        """`known` are credentials, such as the values of `SecretStr` settings."""
        self.is_for_storage = True
        """False for a test event or a preview, whose result goes only to whoever asked."""
        self._unlearnt = list(known)
        self._unread: list[tuple[Any, bool]] = []
        self._hidden = KnownTexts()
        self._telling = KnownTexts()
        """Those of the hidden texts that were really read, and give a secret away."""
        self._doubtful = KnownTexts()
        """The values of variables that have innocent names, but look like no words."""
        self._variables: set[tuple[str, str]] = set()
        self._public = PublicTexts(masked)

    def saw(self, value: Any) -> None:
        """For an object that was read or is written, and for what a request sends."""
        self._unread.append((value, True))
        self._public.add_object(value)

    def saw_in_payload(self, value: Any) -> None:
        """For the payload of a webhook or an emitted event: masked when shown, but free to be passed on."""
        self._unread.append((value, False))
        self._public.add_event(value)

    def saw_on_the_bus(self, value: Any) -> None:
        """For the object of a watch's event. What it shows in clear gives nothing away."""
        self._public.add_event(value)

    def __call__(self, text: str) -> str:
        if len(text) < SHORTEST:
            return text
        self._read()
        try:
            spans = list(self._hidden.spans_in(text)) if self._hidden else []
            if self._doubtful:
                found = self._doubtful.spans_in(text)
                spans += (span for span in found if not self._is_harmless_at(text, *span))
        except TooManyAlike:
            return MASK
        return _mask_credentials(mask_text(_with_masks(text, spans), set()))

    def clipped(self, text: str, limit: int) -> str:
        """Cut after the scrubbing, since half of a secret would not be recognised."""
        return clip(self(clip(text, _LONGEST_SCRUBBED)), limit)

    def key(self, text: str) -> str:
        """A key can be a secret, as in a map from tokens to users. A word is kept, for the shape's sake."""
        return text if text.isalpha() and is_plain_token(text) else self(text)

    def data(self, value: Any) -> Any:
        """Scrubs every string of a JSON value, keys too."""
        return self._strings(masked(value, show=self.is_ordinary))

    def finds_secret(self, value: Any) -> bool:
        """Whether a JSON value holds a telling part of a secret that the attempt has really read."""
        self._read()
        if not self._telling:
            return False
        try:
            return any(
                stands_alone(text, start, end) and not self._public.is_name(text[start:end])
                for text in texts_in(value)
                for start, end in self._telling.spans_in(text)
            )
        except TooManyAlike:
            return True

    def is_harmless(self, text: str) -> bool:
        """Whether it is all plain words, and text that the event or an object shows in clear."""
        return all(map(self._is_harmless_token, TOKEN.findall(text)))

    def is_ordinary(self, name: str, value: Any) -> bool:
        """Whether nothing about a variable suggests a credential."""
        return not is_credential(name) and self.is_harmless(str(value))

    def shows_variable(self, name: str, value: Any) -> bool:
        """In a diff. One that is stored shows only a value that can be no secret, or is on the bus anyway."""
        if not self.is_for_storage:
            return self.is_ordinary(name, value)
        text = str(value)
        return not is_credential(name) and (is_common_setting(text) or self._public.is_in_event(text))

    def only_harmless(self, text: str) -> str:
        """For text that may hold a secret which the attempt got elsewhere, and which nothing announces."""
        return TOKEN.sub(lambda token: token[0] if self._is_harmless_token(token[0]) else MASK, self(text))

    def _is_harmless_at(self, text: str, start: int, end: int) -> bool:
        """A variable may share a stretch with a name that is public, as one that holds the namespace does."""
        before = TOKEN.match(text[max(start - _LONGEST_NAME, 0) : start][::-1])
        after = TOKEN.match(text, end, end + _LONGEST_NAME)
        whole = text[start - (before.end() if before else 0) : after.end() if after else end]
        return self.is_harmless(text[start:end]) or self.is_harmless(whole)

    def _is_harmless_token(self, token: str) -> bool:
        return is_plain_token(token) or self._public.has_token(token)

    def _strings(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self.key(key): self._strings(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._strings(item) for item in value]
        return self(value) if isinstance(value, str) else value

    def _read(self) -> None:
        while self._unlearnt:
            self._learn(secret_parts.parts_of_credential(self._unlearnt.pop()), is_read=True)
        while self._unread:
            value, is_read = self._unread.pop()
            if not isinstance(value, bytes):
                self._search(value, is_read=is_read, all_fields=True)
            elif names_secrets(value) or may_hold_credentials(value) or _SHORT_NAMES.search(value):
                self._search(as_data(value), is_read=is_read, all_fields=True)
            elif environment.may_hold_variables(value):
                self._search(as_data(value), is_read=is_read, all_fields=False)

    def _search(self, value: Any, *, is_read: bool, all_fields: bool) -> None:
        is_read = is_read and _is_object(value)
        if all_fields:
            guessed: set[str] = set()
            masked_by_name(value, guessed)
            self._learn((Part(text, False) for text in guessed), is_read=False)
            self._learn(secret_parts.parts_in(value), is_read=is_read)
        # The pods of one workload have the same variables.
        variables = set(secret_parts.variables_in(value)) - self._variables
        if is_read:
            self._variables |= variables
        self._learn(secret_parts.parts_of_named(variables), is_read=is_read)
        for _, text in variables:
            if len(text) >= _SHORTEST_DOUBTFUL and not is_plain(text):
                for each in (text, *secret_parts.odd_tokens(text)):
                    self._doubtful.add(each, also_in_part=_is_one_random_token(each))

    def _learn(self, parts: Iterable[Part], *, is_read: bool) -> None:
        for text, is_telling in set(parts):
            if len(text) < SHORTEST or text in MASK or MASK in text or text.lower() in ("true", "false"):
                continue
            if not is_telling:
                self._hidden.add(text)
                continue
            is_refused = is_read and not self._public.is_within_event(text)
            for spelled in secret_parts.spellings(text):
                in_part = spelled == text and _is_one_random_token(text)
                self._hidden.add(spelled, also_in_part=in_part)
                if is_refused:
                    self._telling.add(spelled, also_in_part=in_part)


def _is_one_random_token(text: str) -> bool:
    """Then any stretch of it is secret too. That of a URL or a sentence may be a host or plain words."""
    return TOKEN.fullmatch(text) is not None and is_random(text)


def _is_object(value: Any) -> bool:
    """Or the patch of a Secret."""
    return isinstance(value, dict) and "kind" in value and ("metadata" in value or value["kind"] == "Secret")
