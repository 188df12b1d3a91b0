"""Notes what a preview reads, for a capture. Nothing here is masked yet."""

import contextlib
from typing import Any

import msgspec

from bus.ctx.backend import Backend, Wrapper
from bus.model import captures, effects
from bus.model.captures import Failure, Read, Reply
from bus.model.errors import ApiError, HttpError, Reject, can_pass, pause_asked_by
from bus.model.http import HttpResponse
from bus.model.keys import text_of
from bus.model.objects import MAX_DEPTH, decode_json
from bus.model.stored import Record


class Recording(Wrapper):
    def __init__(self, inner: Backend) -> None:
        super().__init__(inner)
        self.reads: list[Read] = []
        self.notes: list[str] = []
        self.size = 0
        """Beyond `captures.LARGEST`, no more answers are kept."""

    async def perform(self, effect: effects.Effect[Any]) -> Any:
        # Its place is taken now, since reads of one question are told apart only by their order.
        read = Read(effect.verb.name, effect.question, error=Failure("Exception", "the call failed"))
        self.reads.append(read)
        try:
            answer = await self.inner.perform(effect)
        except (ApiError, HttpError, Reject) as error:
            # The error of a call may quote a secret.
            if not isinstance(effect, effects.Call):
                read.error = _failure_of(error)
            raise
        # Copied, since the handler may change what it was given.
        data = msgspec.json.encode(self._as_data(effect, answer))
        self.size += len(data) + len(read.of)
        read.error, read.answer = None, msgspec.json.decode(data) if self.size <= captures.LARGEST else None
        return answer

    def _as_data(self, effect: effects.Effect[Any], answer: Any) -> Any:
        match effect:
            case effects.Http():
                return self._reply(answer, effect.host)
            case effects.Call() if not _is_plain(answer, MAX_DEPTH):
                self.notes.append(f"the result of the call {effect.name!r} is left out: it is not plain data")
                return None
            case effects.GetRecord() if answer:
                asked_for = ("format", "holder", "outcome", "gone", "command_until")
                return Record(**{name: getattr(answer, name) for name in asked_for})
            case effects.GetState():
                return answer[0]
            case effects.ListState():
                return {text_of(key.name): held for key, held, _ in answer}
        return answer.decode(errors="replace") if isinstance(answer, bytes) else answer

    def _reply(self, response: HttpResponse, host: str) -> Reply:
        kept = Reply(response.status, {k: v for k, v in response.headers.items() if "cookie" not in k})
        with contextlib.suppress(ValueError, RecursionError):
            if isinstance(value := decode_json(response.body), dict | list):
                return msgspec.structs.replace(kept, json=value)
        try:
            kept.body = response.body.decode()
        except UnicodeError:
            self.notes.append(f"a reply of {host} is left out: it is not text")
        return kept


def _failure_of(error: ApiError | HttpError | Reject) -> Failure:
    # A replay knows only the errors that handlers know, and not the subclasses of our clients.
    known = next(each for each in type(error).__mro__ if each.__module__ == ApiError.__module__)
    status, reason = (error.status, error.reason) if isinstance(error, ApiError) else (0, "")
    return Failure(known.__name__, str(error), status, reason, can_pass(error), pause_asked_by(error))


def _is_plain(value: Any, depth: int) -> bool:
    if type(value) is dict and depth:
        return all(type(key) is str and _is_plain(item, depth - 1) for key, item in value.items())
    if type(value) in (list, tuple) and depth:
        return all(_is_plain(item, depth - 1) for item in value)
    return value is None or type(value) in (bool, int, float, str)
