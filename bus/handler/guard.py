"""What one attempt has read and done, and the guards that depend on it."""

import contextlib
from collections.abc import AsyncIterator, Callable
from typing import Any

import msgspec

from bus.handler.backend import Backend, Waiter
from bus.handler.bound import BoundReactor
from bus.model.declarations import Route
from bus.model.errors import (
    ApiError,
    Conflict,
    Forbidden,
    Held,
    Refused,
    Reject,
    Unavailable,
    WebhookUnreachable,
)
from bus.model.masking import MASK, Scrubber
from bus.model.objects import IGNORE_ANNOTATION, Object, Ref, decode_json, identity_problem, is_ignored
from bus.model.stored import JournalEntry, Write


class WriteGuard:
    def __init__(
        self,
        bound: BoundReactor,
        backend: Backend,
        route: Route,
        scrub: Scrubber,
        lease_holds: Callable[[], bool],
        *,
        subject: str,
        trace_id: str,
    ) -> None:
        self.bound, self.backend, self.route, self.scrub = bound, backend, route, scrub
        self.subject, self.trace_id, self._lease_holds = subject, trace_id, lease_holds
        self.writes: list[Write] = []
        self.requests: list[Write] = []
        self.explanations: list[str] = []
        self._read: dict[tuple[Any, Any], bytes] = {}
        self._rewritten: dict[tuple[Any, Any], str] = {}
        """The resourceVersion that our write made of each uid and version."""

    def note_rewrite(self, before: Object, after: Object) -> None:
        self._rewritten[_version_of(before)] = after["metadata"].get("resourceVersion", "")

    def versions_made_from(self, uid: str, version: str) -> tuple[str, ...]:
        """Those that follow this one by our writes alone, with nobody else's edit in between."""
        found: list[str] = []
        while (version := self._rewritten.get((uid, version), "")) and version not in found:
            found.append(version)
        return tuple(found)

    def remember(self, obj: Object) -> Object:
        # Kept encoded, since the handler may change its copy.
        self._read[_version_of(obj)] = encoded = msgspec.json.encode(obj)
        self.scrub.saw(encoded)
        return obj

    def original(self, obj: Object) -> Object:
        if identity_problem(obj) or _version_of(obj) not in self._read:
            raise Reject("only what was read live in this attempt can be changed: use `await ctx.live()`")
        original: Object = decode_json(self._read[_version_of(obj)])
        if is_ignored(original):
            raise Held(f"{Ref.of(original)} is annotated {IGNORE_ANNOTATION}")
        return original

    def require_lease(self) -> None:
        if not self._lease_holds():
            raise Unavailable("this attempt no longer holds its lease")

    @contextlib.asynccontextmanager
    async def authorized(self, write: Write, record_tail: Callable[[], str]) -> AsyncIterator[None]:
        """Raises unless this write may be made now. It counts towards the cap unless it surely failed."""
        if MASK.encode() in msgspec.json.encode(write.body):
            raise Reject(f"the {write.verb} of {write.kind} {write.name} holds a masked value: read it live")
        if write.reason is not None and not write.reason.strip():
            raise Reject(f"the {write.verb} of {write.kind} {write.name} needs a reason")
        self.require_lease()
        if write.reason is None:
            yield
            return
        waiter, is_sent = Waiter(self.route.id, record_tail()), False
        refund = await self.backend.permit(self._intent(write.reason, write), waiter)
        try:
            self.require_lease()
            is_sent = True
            yield
        except ApiError as error:
            if refund and (not is_sent or _is_definite(error)):
                await refund()
            raise

    def _intent(self, reason: str, write: Write) -> JournalEntry:
        return JournalEntry(
            at=self.backend.now(),
            reactor=self.bound.name,
            dry_run=self.backend.dry_run,
            handler=self.route.handler,
            object=self.subject,
            outcome="intent",
            explanation=reason,
            writes=[msgspec.structs.replace(write, body=None)],
            trace_id=self.trace_id,
        )


def _is_definite(error: ApiError) -> bool:
    """A server error can come after the write was stored, unless it is admission that failed."""
    is_refusal = isinstance(error, Conflict | Forbidden | Refused)
    return isinstance(error, WebhookUnreachable) or (is_refusal and error.status < 500)


def _version_of(obj: Object) -> tuple[Any, Any]:
    return obj["metadata"].get("uid"), obj["metadata"].get("resourceVersion")
