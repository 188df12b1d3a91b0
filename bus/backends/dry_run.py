"""A dry run reads the cluster and outside services, and changes none of them (P8)."""

import contextlib

from bus.backends.applied_fields import applied
from bus.backends.live import LiveBackend
from bus.handler.backend import SAFE_METHODS, Backend, Function, HttpRequest, HttpResponse, Waiter
from bus.model.applied import manager_of
from bus.model.envelope import Envelope
from bus.model.errors import AlreadyExists, Forbidden
from bus.model.objects import Object, Ref, merged
from bus.model.stored import JournalEntry


class Unwritten:
    """A backend's writes, answered as if they had been made."""

    dry_run = True
    reactor: str

    async def create(self: Backend, obj: Object, warnings: list[str]) -> Object:
        # Where the role allows a look, the plan leaves out what an armed reactor would find existing.
        # `ctx.report` has looked already.
        with contextlib.suppress(Forbidden):
            if obj["kind"] != "Event" and await self.get(Ref.of(obj)):
                raise AlreadyExists(f"{Ref.of(obj)} already exists", status=409, reason="AlreadyExists")
        return _as_if_stored(obj)

    async def apply(self, wanted: Object, live: Object | None, warnings: list[str]) -> Object:
        result = applied(live, wanted, manager_of(self.reactor))
        return result if live else _as_if_stored(result)

    async def scale(self, live: Object, replicas: int, warnings: list[str]) -> None:
        """Only recorded."""

    async def evict(self, live: Object, warnings: list[str]) -> None:
        """Only recorded."""

    async def patch(self, live: Object, patch: Object, warnings: list[str], *, status: bool) -> Object:
        return dict(merged(live, patch))

    async def delete(self, live: Object, warnings: list[str]) -> None:
        """Only recorded."""

    async def permit(self, intent: JournalEntry, waiter: Waiter) -> None:
        """A plan shows everything that would happen, however long the brakes would make it take."""

    async def emit(self, event: Envelope) -> bool:
        return True


class DryRunBackend(Unwritten, LiveBackend):
    """Its state and wakes are real, under the dry run's own name."""

    def function_for(self, name: str, function: Function, *, read_only: bool) -> Function | None:
        return function if read_only else None

    async def http(self, request: HttpRequest) -> HttpResponse:
        if request.method in SAFE_METHODS:
            return await super().http(request)
        return HttpResponse(200, {}, b"", request.host)


def _as_if_stored(obj: Object) -> Object:
    return dict(merged(obj, {"metadata": {"uid": f"dry-run {Ref.of(obj)}", "resourceVersion": "0"}}))
