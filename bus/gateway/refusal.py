"""An answer other than 202."""

from http import HTTPStatus


class Refusal(Exception):
    """Its text goes to the sender and to the log. `detail` goes to the log alone."""

    def __init__(self, status: HTTPStatus, text: str, *, detail: str = "") -> None:
        super().__init__(text)
        self.status, self.detail = status, detail


def bad_request(text: str) -> Refusal:
    return Refusal(HTTPStatus.BAD_REQUEST, text)


def not_now(detail: str) -> Refusal:
    """A sender need not learn the names of our streams and files."""
    return Refusal(HTTPStatus.SERVICE_UNAVAILABLE, "it cannot be stored now; send it again", detail=detail)
