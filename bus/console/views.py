"""Turns a page's data into HTML. Every value is escaped, and its control codes are shown as in a terminal."""

import re
import time
from http import HTTPStatus
from typing import Any, NamedTuple

import jinja2

from bus.console import addresses
from bus.model.keys import digest, instance_name
from bus.model.text import (
    counted,
    object_title,
    printable,
    seconds_of,
    shortened,
    span_of_time,
    timestamp,
    title,
)

_TONES = {
    "good": "running watching working leading done again made approved succeeded",
    "bad": "stopped abandoned failed dead full refused",
    "warn": "paused blocked outage parked held upgrade approval waiting conflict",
    "info": "planned dry-run due listing starting sent intent",
}
_TONE_OF = {word: tone for tone, words in _TONES.items() for word in words.split()}


class View:
    def __init__(self, template: str, *, http_status: HTTPStatus = HTTPStatus.OK, **values: Any) -> None:
        self.template, self.http_status, self.values = template, http_status, values

    def html(self, **frame: Any) -> str:
        return _templates.get_template(self.template).render(frame | self.values)


class Download(NamedTuple):
    name: str
    """Safe in a header and as a file's name."""
    data: bytes

    @classmethod
    def of_capture(cls, subject: str, data: bytes) -> "Download":
        return cls(f"capture-{re.sub(r'[^a-z0-9]+', '-', subject.lower())[:100].strip('-')}.yaml", data)


def tone(word: str | None) -> str:
    """The colour of a state or an outcome."""
    return _TONE_OF.get(word or "", "plain")


def row_id(identity: object) -> str:
    """By an id of its own, a row keeps its focus and whatever is open in it while others come and go."""
    return digest(ascii(identity).encode())


def _from_now(stamp: str) -> str:
    if not (moment := seconds_of(stamp)):
        return stamp
    seconds = moment - time.time()
    return f"in {span_of_time(seconds)}" if seconds > 0.5 else f"{span_of_time(-seconds)} ago"


def _readable(value: object) -> object:
    # Markup is a subclass, and has been through here already.
    return printable(value.expandtabs(4)) if type(value) is str else value


_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("bus.console"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    finalize=_readable,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.filters |= {
    "clock": lambda seconds: timestamp(seconds)[11:19],
    "counted": counted,
    "from_now": _from_now,
    "number": "{:,}".format,
    "row_id": row_id,
    "shortened": shortened,
    "span": span_of_time,
    "tone": tone,
}
_templates.globals |= {
    "handled_url": addresses.handled_url,
    "instance_name": instance_name,
    "object_title": object_title,
    "object_url": addresses.object_url,
    "section_of": addresses.section_of,
    "title_of": title,
    "url": addresses.url,
    "which_instance": addresses.which_instance,
}
