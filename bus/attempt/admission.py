"""One object before the `validate` handlers of its kind. It is the same for a replica and the harness."""

import asyncio
import dataclasses
import secrets
import traceback
from typing import Any

from bus.api import event as events
from bus.api.bound import BoundReactor
from bus.api.reactor import Handler
from bus.ctx.backend import Backend, Wrapper
from bus.ctx.cluster import Cluster
from bus.ctx.context import Context
from bus.ctx.pipeline import Pipeline
from bus.model.admission import DEADLINE, Verdict
from bus.model.declarations import Route
from bus.model.effects import Effect
from bus.model.errors import Reject
from bus.model.masking import Scrubber
from bus.model.objects import Object, Ref, copied
from bus.model.text import one_line
from bus.telemetry import tracing

_EVENT_TYPE = "kubereactor.admission"
_LONGEST_TEXT, _MOST_WARNINGS = 4096, 20


class _ReadOnly(Wrapper):
    async def perform(self, effect: Effect[Any]) -> Any:
        if effect.writes:
            raise Reject(f"ctx only reads in a validate handler: move the {effect.verb.name} to @reactor.on")
        return await self.inner.perform(effect)


class Review:
    def __init__(self, bound: BoundReactor, backend: Backend, obj: Object, old: Object | None) -> None:
        self._bound, self._backend, self._object, self._old = bound, _ReadOnly(backend), obj, old
        self._ref, self._verdict = Ref.of(obj), Verdict()
        self._scrub = Scrubber(bound.secrets)
        self._scrub.saw(obj)
        self._scrub.saw(old)

    async def run(self, request_id: str = "", parent: str | None = None) -> Verdict:
        """Stops at the first refusal. A handler that fails refuses only a kind that the reactor defines."""
        verdict, deadline = self._verdict, asyncio.get_running_loop().time() + DEADLINE
        for handler in (each[2] for each in self._bound.validators if each[:2] == self._ref[:2]):
            name = f"admit {self._bound.name}.{handler.__name__}"
            attributes = {"kubereactor.handler": handler.__name__, "kubereactor.object": str(self._ref)}
            with tracing.span(name, "consumer", attributes, parent=parent) as span:
                verdict.trace_id = span.trace_id or secrets.token_hex(16)
                if error := await self._ask(handler, request_id, deadline):
                    span.fail("failed", error)
                    verdict.error = error = f"{self._bound.name} could not check this: {error}"
                    if self._bound.defines(self._ref):
                        verdict.refusal = error
                    else:
                        verdict.warnings.append(one_line(error))
                span.set({"kubereactor.outcome": "refused" if verdict.refusal else "allowed"})
            if verdict.refusal:
                verdict.handler = handler.__name__
                break
        return verdict

    async def _ask(self, handler: Handler, request_id: str, deadline: float) -> str:
        """Returns why the handler gave no verdict, if it gave none."""
        api_version, kind, namespace, name = self._ref
        event = events.Event[Any](
            object=self._object,
            id=request_id,
            type=_EVENT_TYPE,
            source=f"/kubereactor/{self._bound.name}",
            api_version=api_version,
            kind=kind,
            namespace=namespace,
            name=name,
            uid=self._object["metadata"].get("uid") or "",
        )
        pipeline = Pipeline(
            self._bound,
            Route(handler.__name__),
            event,
            self._backend,
            scrub=self._scrub,
            lease_holds=lambda: True,
            subject=str(self._ref),
            trace_id=self._verdict.trace_id,
            brakes=None,
            fights=None,
        )
        is_fitted, timeout = False, asyncio.timeout_at(deadline)
        try:
            event, is_fitted = self._fitted(event, self._bound.models[handler]), True
            async with timeout:
                returned = await handler(event, Context(Cluster(pipeline), event))
            # `return False` must not pass for a refusal that was made.
            return (
                "" if returned is None else "a validate handler returns nothing, and raises Reject to refuse"
            )
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            cause: BaseException = error
            while isinstance(cause, BaseExceptionGroup):
                cause = cause.exceptions[0]
            if isinstance(cause, Reject) and not (is_fitted and _is_ours(cause)):
                self._verdict.refusal = self._shown(str(cause)) or f"{handler.__name__} refuses it"
                return ""
            trace = self._shown("".join(traceback.format_exception(error, limit=-10)))
            pipeline.log.error("cannot check an object", handler=handler.__name__, traceback=trace)
            if timeout.expired():
                return f"{handler.__name__} took more than {DEADLINE}s"
            return self._shown(
                str(cause) if isinstance(cause, Reject) else f"{type(cause).__name__}: {cause}"
            )
        finally:
            # The API server drops a warning that has a line break.
            self._verdict.warnings += (
                one_line(self._shown(each)) for each in pipeline.warnings[:_MOST_WARNINGS]
            )

    def _fitted(self, event: events.Event[Any], model: Any) -> events.Event[Any]:
        """Raises Reject if the object does not fit. An old one that does not is None, so it can be mended."""
        obj = events.fitted(copied(self._object), model) if model else copied(self._object)
        return events.with_object(event, obj, events.fitted_or_none(copied(self._old), model))

    def _shown(self, text: str) -> str:
        return self._scrub.clipped(text, _LONGEST_TEXT)


def _is_ours(error: Reject) -> bool:
    """`ctx` raises Reject for the author's mistakes, such as an undeclared read. No object is to blame."""
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    return str(frame.f_globals.get("__name__")).startswith("bus.")


def as_warning(verdict: Verdict, reactor: str, why: str) -> Verdict:
    """For a reactor that may refuse nothing just now."""
    if not verdict.refusal:
        return verdict
    warning = one_line(f"{reactor} {why}, or it would refuse this: {verdict.refusal}")
    return dataclasses.replace(verdict, refusal="", warnings=[*verdict.warnings, warning])
