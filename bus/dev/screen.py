"""Turns the output of `dev`'s processes into lines for a person."""

import contextlib
import json
import textwrap
import threading
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from bus.dev.messages import Attempted
from bus.model import stored
from bus.model.outcomes import Outcome
from bus.model.stored import Write
from bus.model.text import one_line, span_of_time

_ATTEMPT, _LOG = '{"kubereactor":"attempt",', '{"time": "'
_WORKING_FOLDER = f"{Path.cwd()}/"
_SAID_OTHERWISE = ("time", "level", "message", "service", "reactor", "object", "trace_id", "traceback")


class Screen:
    """Safe to share between threads."""

    def __init__(
        self, say: Callable[[str], None], say_writes: Callable[[Iterable[Write], str], None], *, dry_run: bool
    ) -> None:
        self._say, self._say_writes, self._lead = say, say_writes, "would " if dry_run else ""
        self._lock = threading.Lock()
        self.is_closed = False
        """Nobody reads our output any more."""

    def say(self, text: str, writes: Iterable[Write] = ()) -> None:
        with self._lock:
            try:
                self._say(text)
                self._say_writes(writes, self._lead)
            except OSError:
                self.is_closed = True

    def note(self, text: str, writes: Iterable[Write] = ()) -> None:
        self.say(f"{time.strftime('%H:%M:%S')} {text}", writes)

    def show(self, line: str, source: str = "") -> None:
        """Anything but an attempt or a log entry is what the process printed."""
        printed, entry = _split(line)
        if printed or not entry:
            self.note(f"{source}| {printed.expandtabs()}")
        if isinstance(entry, Attempted):
            self.note(_describe_attempt(entry), entry.writes)
        elif entry and _is_worth_showing(entry):
            self.note(source + _describe_log(entry))


def _split(line: str) -> tuple[str, Attempted | dict[str, Any] | None]:
    """A `print` that ended no line comes before the entry."""
    printed, start, rest = line.partition(_ATTEMPT)
    if start and (attempt := stored.decode((start + rest).encode(), Attempted)):
        return printed, attempt
    printed, start, rest = line.partition(_LOG)
    with contextlib.suppress(ValueError, RecursionError):
        if start and {"level", "message", "service"} <= (entry := json.loads(start + rest)).keys():
            return printed, entry
    return line, None


def _is_worth_showing(entry: dict[str, Any]) -> bool:
    """What a handler logs, and whatever tells of trouble. An attempt has a line of its own."""
    if entry["message"] in ("handled", "not handled") and "outcome" in entry:
        return False
    return entry["level"] != "info" or "trace_id" in entry or "cause" in entry


def _describe_log(entry: dict[str, Any]) -> str:
    about = f"{entry['object']}: " if entry.get("object") else ""
    fields = (
        f" {key}={json.dumps(value, ensure_ascii=False)}"
        for key, value in entry.items()
        if key not in _SAID_OTHERWISE
    )
    line = one_line(f"{entry['level']}: {about}{entry['message']}{''.join(fields)}")
    return f"{line}\n{textwrap.indent(str(entry['traceback']), '  ')}" if entry.get("traceback") else line


def _describe_attempt(attempt: Attempted) -> str:
    outcome = attempt.outcome
    if attempt.again_in is not None:
        delay = (
            f"{round(attempt.again_in, 1):g}s" if attempt.again_in < 60 else span_of_time(attempt.again_in)
        )
        outcome += f" in {delay}" if outcome == Outcome.AGAIN else f", again in {delay}"
    elif not attempt.writes and not attempt.error:
        outcome += ", no writes"
    parts = (f"{attempt.handler} {attempt.object}", outcome, shown_path(attempt.place), attempt.error)
    explanation = f" ({attempt.explanation})" if attempt.explanation else ""
    return one_line(": ".join(filter(None, parts)) + explanation)


def shown_path(path: str) -> str:
    return path.removeprefix(_WORKING_FOLDER)
