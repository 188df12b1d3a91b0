"""What one attempt has read and done, and the guards that depend on it."""

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from typing import Any

import msgspec

from bus.handler import write_ids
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
    Unapproved,
    Unavailable,
    WebhookUnreachable,
)
from bus.model.fights import Fights
from bus.model.masking import MASK, Scrubber
from bus.model.objects import (
    IGNORE_ANNOTATION,
    Cached,
    Object,
    Ref,
    copied,
    decode_json,
    identity_problem,
    is_ignored,
)
from bus.model.stored import JournalEntry, PlannedWrite, Write
from bus.process.threads import Threads

_STILL_LIVE = 0.5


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
        fights: Fights | None,
    ) -> None:
        self._fights = fights
        self.bound, self.backend, self.route, self.scrub = bound, backend, route, scrub
        self.subject, self.trace_id, self._lease_holds = subject, trace_id, lease_holds
        self.writes: list[Write] = []
        self.requests: list[Write] = []
        self.permitted: list[PlannedWrite] = []
        self.unapproved: dict[PlannedWrite, Unapproved] = {}
        self.is_id_unsure = False
        """A time in a waiting write was taken for the present, but may have been copied from an object."""
        self.explanations: list[str] = []
        self._read: dict[tuple[Any, Any], bytes] = {}
        self._refs_read: set[Ref] = set()
        self._rewritten: dict[tuple[Any, Any], str] = {}
        """The resourceVersion that our write made of each uid and version."""
        self._vouched: dict[tuple[Any, Any], Ref] = {}
        self._models: dict[int, tuple[object, Object]] = {}
        """By id, each model that was made of a live object. It is kept so that its id is not used again."""
        self._for_first_read: tuple[Object, float, int] | None = None
        self.began, self._began_at = backend.monotonic(), backend.now()
        self.threads = Threads()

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
        self._refs_read.add(Ref.of(obj))
        return obj

    def has_read(self, ref: Ref) -> bool:
        """Then the attempt knows more of that object than the bus may."""
        return ref in self._refs_read

    def remember_model(self, model: object, live: Object) -> None:
        self._models[id(model)] = (model, live)

    def plain(self, given: Any) -> Any:
        """The object that a model from `ctx.live` was made of. Anything else is returned as it is."""
        return self._models.get(id(given), (None, given))[1]

    def vouch_for(self, seen: Object) -> Object:
        """For an object from the bus that `apply` found intact. It is read live if it is to be written."""
        self._vouched[_version_of(seen)] = Ref.of(seen)
        return seen

    def unconfirmed(self, obj: Any) -> Ref | None:
        if identity_problem(obj) or _version_of(obj) in self._read:
            return None
        return self._vouched.get(_version_of(obj))

    def keep_for_first_read(self, live: Object) -> None:
        """Saves a request: what was read to look at its finalizers can be the handler's `ctx.live()`."""
        self._for_first_read = (live, self.backend.monotonic(), len(self.writes))

    def first_read(self) -> Object | None:
        kept, self._for_first_read = self._for_first_read, None
        is_fresh = kept and self.backend.monotonic() - kept[1] < _STILL_LIVE and len(self.writes) == kept[2]
        return copied(kept[0]) if kept and is_fresh else None

    def versions_seen(self, uid: str, *, other_than: str) -> Iterator[Object]:
        return (
            decode_json(encoded)
            for (its_uid, version), encoded in self._read.items()
            if its_uid == uid and version != other_than
        )

    def latest(self, live: Object) -> Object:
        """What this attempt's own writes have made of an object that it read."""
        uid, version = _version_of(live)
        newest: Object = decode_json(self._read[uid, (version, *self.versions_made_from(uid, version))[-1]])
        return newest

    def original(self, given: Any) -> Object:
        if isinstance(obj := self.plain(given), Cached):
            raise Reject(f"{Ref.of(obj)} came from the bus and may be stale: read it live to change it")
        if identity_problem(obj) or _version_of(obj) not in self._read:
            raise Reject("only what was read live in this attempt can be changed: use `await ctx.live()`")
        original: Object = decode_json(self._read[_version_of(obj)])
        if is_ignored(original):
            raise Held(f"{Ref.of(original)} is annotated {IGNORE_ANNOTATION}")
        return original

    def require_calm(self, live: Object, change: Object) -> None:
        if self._fights:
            self._fights.require_calm(live, change, self.backend.now())

    def note_change(self, live: Object, change: Object, stored: Object) -> None:
        if self._fights:
            self._fights.note(live, change, stored, self.backend.now())

    def require_lease(self) -> None:
        if not self._lease_holds():
            raise Unavailable("this attempt no longer holds its lease")

    @contextlib.asynccontextmanager
    async def authorized(
        self, write: Write, target: Any, record_tail: Callable[[], str]
    ) -> AsyncIterator[None]:
        """Raises unless this write may be made now. It counts towards the cap unless it surely failed.

        `target` tells it from a write that looks the same: it is the object's uid, or a call's arguments.
        """
        if MASK.encode() in msgspec.json.encode(write.body):
            raise Reject(f"the {write.verb} of {write.kind} {write.name} holds a masked value: read it live")
        if write.reason is not None and not write.reason.strip():
            raise Reject(f"the {write.verb} of {write.kind} {write.name} needs a reason")
        self.require_lease()
        if write.reason is None:
            yield
            return
        refund, is_sent = await self._permit(write, target, record_tail()), False
        try:
            self.require_lease()
            is_sent = True
            yield
        except ApiError as error:
            if refund and (not is_sent or _is_definite(error)):
                await refund()
            raise

    async def _permit(self, write: Write, target: Any, tail: str) -> Callable[[], Awaitable[None]] | None:
        whose = (self.bound.name, self.route.handler, tail)
        write_id, times = write_ids.id_of(write, target, whose, began=self._began_at, now=self.backend.now())
        likeness = write_ids.likeness_of(write, target, whose)
        planned = PlannedWrite(write_id, msgspec.structs.replace(write, body=None), likeness)
        try:
            refund = await self.backend.permit(
                self._intent(planned.write), Waiter(self.route.id, tail, write_id, likeness)
            )
        except Unapproved as error:
            self.unapproved[planned] = error
            self.is_id_unsure |= any(map(self._was_read, times))
            raise
        self.permitted.append(planned)
        return refund

    def _was_read(self, time: str) -> bool:
        """Not in what our own writes made, where every run would find its present again."""
        ours = {(uid, version) for (uid, _), version in self._rewritten.items()}
        return any(time.encode() in read for key, read in self._read.items() if key not in ours)

    def _intent(self, write: Write) -> JournalEntry:
        return JournalEntry(
            at=self.backend.now(),
            reactor=self.bound.name,
            dry_run=self.backend.dry_run,
            handler=self.route.handler,
            object=self.subject,
            outcome="intent",
            explanation=write.reason or "",
            writes=[write],
            trace_id=self.trace_id,
        )


def _is_definite(error: ApiError) -> bool:
    """A server error can come after the write was stored, unless it is admission that failed."""
    is_refusal = isinstance(error, Conflict | Forbidden | Refused)
    return isinstance(error, WebhookUnreachable | Held) or (is_refusal and error.status < 500)


def _version_of(obj: Object) -> tuple[Any, Any]:
    return obj["metadata"].get("uid"), obj["metadata"].get("resourceVersion")
