"""The little of a dead letter that lists need. It travels in a header, so that they read no body."""

import base64
import sys

import msgspec

from bus.model import failures, keys, stored
from bus.model.stored import DeadLetter
from bus.model.text import clip

HEADER = "Kubereactor-Letter"
_LONGEST_TEXT = 256


class Summary(msgspec.Struct, gc=False):
    reactor: str
    dry_run: bool
    handler: str
    kind: str
    namespace: str | None
    name: str
    """As `shortened` gives it."""
    attempts: int
    last_failure: str
    cause: str
    """Clipped."""
    place: str
    cause_id: str
    literal_cause_id: str
    """What `cause_id` would be if the object's name were an ordinary word of the cause."""


def summary_of(letter: DeadLetter) -> Summary:
    place = clip(failures.place(letter.traceback), _LONGEST_TEXT)

    def cause_id(*names: str | None) -> str:
        parts = (letter.reactor, letter.dry_run, place, failures.pattern(letter.cause, names))
        return keys.digest(ascii(parts).encode(), 8)

    return _sharing_texts(
        Summary(
            reactor=letter.reactor,
            dry_run=letter.dry_run,
            handler=clip(letter.handler, _LONGEST_TEXT),
            kind=clip(letter.kind, _LONGEST_TEXT),
            namespace=letter.namespace,
            name=shortened(letter.name),
            attempts=letter.attempts,
            last_failure=letter.last_failure,
            cause=clip(letter.cause, _LONGEST_TEXT),
            place=place,
            cause_id=cause_id(letter.name, letter.namespace, letter.uid),
            literal_cause_id=cause_id(),
        )
    )


def shortened(name: str) -> str:
    """Different names stay different."""
    short = clip(name, _LONGEST_TEXT)
    return name if short == name else f"{short}~{keys.digest(name.encode(errors='replace'))}"


def as_header(summary: Summary) -> str:
    return base64.b64encode(msgspec.json.encode(summary)).decode()


def from_header(text: str) -> Summary | None:
    try:
        summary = stored.decode(base64.b64decode(text), Summary)
    except ValueError:
        return None
    return summary and _sharing_texts(summary)


def _sharing_texts(summary: Summary) -> Summary:
    for field in ("reactor", "handler", "kind", "namespace", "place", "cause_id"):
        if text := getattr(summary, field):
            setattr(summary, field, sys.intern(text))
    return summary
