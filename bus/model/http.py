"""The reply to `ctx.http`."""

import dataclasses
import datetime
import time
from typing import Any

from bus.model.errors import HttpError
from bus.model.objects import decode_json

_LONGEST_RETRY_AFTER = 86400.0


@dataclasses.dataclass(frozen=True)
class HttpResponse:
    status: int
    headers: dict[str, str]
    body: bytes
    _host: str = ""

    @property
    def text(self) -> str:
        return self.body.decode(errors="replace")

    def json(self) -> Any:
        """Raises ValueError if the body is not JSON."""
        return decode_json(self.body)

    def raise_for_status(self) -> None:
        """Raises HttpError unless the status is 2xx."""
        if not 200 <= self.status < 300:
            passing = self.status in (408, 429) or 500 <= self.status < 600
            pause = _retry_after(self.headers) if passing else 0
            raise HttpError(f"{self._host} answered {self.status}", passing=passing, retry_after=pause)


def _retry_after(headers: dict[str, str]) -> float:
    """In seconds, and 0 for garbage. A date is compared with the server's own clock if it told us that."""
    value = headers.get("retry-after", "").strip()
    if value.isdecimal():
        seconds = float(value)
    else:
        seconds = _moment(value) - (_moment(headers.get("date", "")) or time.time())
    return min(max(seconds, 0), _LONGEST_RETRY_AFTER)


def _moment(http_date: str) -> float:
    from email.utils import parsedate_to_datetime

    try:
        moment = parsedate_to_datetime(http_date)
        return moment.replace(tzinfo=moment.tzinfo or datetime.UTC).timestamp()
    except (ValueError, OverflowError):
        return 0
