"""Why a page cannot be shown or an action was not done, in words for a person."""

from http import HTTPStatus

from bus.jetstream.stream import NO_SUCH_STREAM
from bus.model.errors import ApiError, Unavailable, UserError
from bus.telemetry.log import log


class Trouble(Exception):
    """Backticks in `advice` mark a command."""

    def __init__(self, status: HTTPStatus, title: str, advice: str, cause: str = "") -> None:
        super().__init__(title)
        self.status, self.title, self.advice, self.cause = status, title, advice, cause

    @property
    def can_pass(self) -> bool:
        """A reactor or kind that is not known may be one that has yet to register."""
        return self.status in (HTTPStatus.OK, HTTPStatus.BAD_REQUEST, HTTPStatus.SERVICE_UNAVAILABLE)


def trouble_of(error: Exception) -> Trouble:
    """Call it while `error` is being handled, so that a bug of ours is logged with its traceback."""
    if isinstance(error, Trouble):
        return error
    if isinstance(error, UserError):
        return Trouble(HTTPStatus.BAD_REQUEST, "That did not work", "", str(error))
    if not isinstance(error, ApiError):
        log.exception("the console failed")
        advice = "This is a bug in kubereactor. The traceback is in the console's terminal."
        return Trouble(HTTPStatus.INTERNAL_SERVER_ERROR, "The console failed", advice)
    if error.reason == "NatsPermission":
        advice = "The console can do no more than its NATS user can. Start it as the user `operator`."
        return Trouble(HTTPStatus.FORBIDDEN, "NATS refused this", advice, str(error))
    if error.status == NO_SUCH_STREAM:
        advice = (
            "No bridge or reactor has run on this NATS with this prefix. Start `kubereactor bridge` and "
            "`kubereactor run REACTOR`, or check `NATS_URL` and `KUBEREACTOR_PREFIX`."
        )
        return Trouble(HTTPStatus.OK, "Nothing has run here yet", advice)
    if isinstance(error, Unavailable) and not error.status:
        advice = "What the console knew is out of date, so it shows no figures. It keeps trying to connect."
        return Trouble(HTTPStatus.SERVICE_UNAVAILABLE, "NATS is away", advice, str(error))
    return Trouble(HTTPStatus.SERVICE_UNAVAILABLE, "NATS cannot do this now", "", str(error))
