"""Logs as one JSON object per line on stderr: a constant message plus fields."""

import datetime
import json
import logging
import sys
import traceback
from collections.abc import Callable, Iterator

from bus.model.masking import Scrubber
from bus.model.text import clip

_logger = logging.getLogger("kubereactor")
# Commands print their own errors.
_logger.addHandler(logging.NullHandler())
_LONGEST_FIELD = 8192

_AROUND_HANDLERS = ("bus.attempt.", "bus.ctx.", "bus.api.")


class Logger:
    def __init__(self, scrub: Callable[[object], object] | None = None, /, **fields: object) -> None:
        self._scrub = scrub
        self._fields = fields

    def debug(self, message: str, /, **fields: object) -> None:
        self._write(logging.DEBUG, message, fields)

    def info(self, message: str, /, **fields: object) -> None:
        self._write(logging.INFO, message, fields)

    def warning(self, message: str, /, **fields: object) -> None:
        self._write(logging.WARNING, message, fields)

    def error(self, message: str, /, **fields: object) -> None:
        self._write(logging.ERROR, message, fields)

    def _write(self, level: int, message: str, fields: dict[str, object]) -> None:
        if _logger.isEnabledFor(level):
            line: object = {**fields, "message": message}
            if self._scrub:
                line = self._scrub(json.loads(json.dumps(line, default=str, skipkeys=True)))
            assert isinstance(line, dict)
            _logger.log(level, "%s", line.pop("message"), extra={"fields": line | self._fields})


class _OwnLogger(Logger):
    """The framework's logger. Handlers get a plain `Logger`."""

    def exception(self, message: str, /, **fields: object) -> None:
        """An error line with the traceback of the exception that is being handled: for our own bugs.

        Only an attempt knows which secrets its handler has read. So the exception's text is left out if it
        came through a handler's run, and so is the text of its causes. Types and frames are always shown.
        """
        if error := sys.exception():
            lines = "".join(_traceback_lines(error, set()))
            modules = (frame.f_globals.get("__name__") for frame, _ in traceback.walk_tb(error.__traceback__))
            if not any(str(module).startswith(_AROUND_HANDLERS) for module in modules):
                lines += f": {Scrubber()(str(error))}"
            fields["traceback"] = lines
        self.error(message, **fields)


def _traceback_lines(error: BaseException, seen: set[int]) -> Iterator[str]:
    seen.add(id(error))
    members = error.exceptions if isinstance(error, BaseExceptionGroup) else ()
    for earlier in (error.__cause__ or error.__context__, *members):
        if earlier is not None and id(earlier) not in seen:
            yield from _traceback_lines(earlier, seen)
            yield "\n\nwhich led to:\n"
    for frame, line in traceback.walk_tb(error.__traceback__):
        yield f'  File "{frame.f_code.co_filename}", line {line}, in {frame.f_code.co_name}\n'
    yield type(error).__name__


log = _OwnLogger()


class _JsonLines(logging.Formatter):
    def __init__(self, process_fields: dict[str, object]) -> None:
        super().__init__()
        self._process_fields = process_fields

    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.datetime.fromtimestamp(record.created, datetime.UTC).isoformat(
                timespec="milliseconds"
            ),
            "level": record.levelname.lower(),
            "message": record.getMessage(),
            **self._process_fields,
            **getattr(record, "fields", {"logger": record.name}),
        }
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        # ASCII-only JSON, so that text from an object cannot forge a line or send control codes.
        bounded = {
            key: clip(value, _LONGEST_FIELD) if isinstance(value, str) else value
            for key, value in line.items()
        }
        return json.dumps(bounded, default=str).replace("\x7f", "\\u007f")


def configure(level: str, **process_fields: object) -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_JsonLines(process_fields))
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    _logger.setLevel(level.upper())
