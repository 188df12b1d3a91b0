"""What is sent over the bus but never kept."""

import enum
from typing import Any

import msgspec

from bus.model.declarations import Declaration
from bus.model.envelope import CALL_RESULT, HTTP_REPLY
from bus.model.stored import Write


class ProcessState(enum.StrEnum):
    STARTING = "starting"
    WORKING = "working"
    PAUSED = "paused"
    STANDBY = "standby"
    LEADING = "leading"


class Presence(msgspec.Struct, kw_only=True):
    """A process's answer to a ping."""

    process: str
    declaration: Declaration | None
    """None for a bridge."""
    state: ProcessState
    problems: list[str]
    autoscaled: list[str] = []
    """The reactors about which an autoscaler has lately asked this bridge."""

    @property
    def instance(self) -> str:
        return self.declaration.instance if self.declaration else ""


class TestOutcome(msgspec.Struct, kw_only=True):
    """A handler's answer to a test event."""

    reactor: str
    object: str
    outcome: str
    writes: list[Write] = []
    handler: str = ""
    after: float | None = None
    explanation: str = ""
    error: str = ""
    trace_id: str = ""
    as_captured: bool | msgspec.UnsetType = msgspec.UNSET
    """For a capture: whether this is the decision that it holds."""
    uncaptured: list[str] | msgspec.UnsetType = msgspec.UNSET
    """For a capture: what the handler asked for that it does not hold."""


class HttpReply(msgspec.Struct, kw_only=True):
    """In a test event, the reply to a request that the handler makes."""

    url: str
    method: str = "GET"
    status: int = 200
    json: Any = None
    body: str = ""
    headers: dict[str, str] | None = None

    def answers(self, method: str, url: str) -> bool:
        return self.method.upper() == method and self.url in (url, url.partition("?")[0])


class CallResult(msgspec.Struct, kw_only=True):
    """In a test event, the result of each `ctx.call` of this name."""

    name: str
    result: Any = None
    error: str = ""
    """If set, the call raises a RuntimeError with this text."""


STUBS: dict[str, type[HttpReply | CallResult]] = {HTTP_REPLY: HttpReply, CALL_RESULT: CallResult}
"""By the type of the event that carries one. In a file, its kind is the name of its class."""
