"""Answers `capture` and `plan FILE.py`. A preview uses our access, so its subject is closed to testers."""

import asyncio
from typing import Any

import msgspec

from bus.api.bound import BoundReactor
from bus.backends.preview.recording import Recording
from bus.backends.preview.redaction import redacted
from bus.backends.preview.replay import replay
from bus.backends.preview.run import preview
from bus.ctx.backend import Backend
from bus.jetstream.connection import Msg
from bus.model import captures, envelope, stored, ticks
from bus.model.captures import Capture, PreviewAnswer, PreviewRequest
from bus.model.declarations import FORMAT, Route
from bus.model.envelope import Envelope, NewerFormat
from bus.model.errors import ApiError, UserError
from bus.model.keys import EventKey, ObjectKey, RecordKey
from bus.model.transitions import DEATHS_ALLOWED
from bus.replica.feeds import resource_version_in
from bus.rpc import previews, protocol
from bus.store.events import types_of_emitted
from bus.store.streams import Store

# Previews take no slot from real work. With so few at once, it keeps nearly all of the CPU and the API.
_AT_ONCE = 2


class PreviewServer:
    def __init__(self, store: Store, bound: BoundReactor, backend: Backend) -> None:
        self._store, self._bound, self._backend = store, bound, backend
        self._declaration = bound.declaration(backend.dry_run)
        self._routes = {route.id: route for route in self._declaration.routes}

    async def serve(self) -> None:
        subject = previews.subject(self._store, self._declaration)
        await protocol.serve(
            self._store.connection, subject, self._answer, failed=_refusal, queue="replicas", at_once=_AT_ONCE
        )

    async def _answer(self, message: Msg) -> bytes:
        question = stored.decode(message.data, PreviewRequest)
        if not question or question.route not in self._routes:
            return _refusal("it does not understand the question")
        try:
            return msgspec.json.encode(await self._preview(question, self._routes[question.route]))
        except (UserError, ApiError) as error:
            return _refusal(str(error))

    async def _preview(self, question: PreviewRequest, route: Route) -> PreviewAnswer:
        bound, live = self._bound, self._backend
        key = RecordKey(self._declaration.instance, route.id, question.tail)
        record = (await self._store.records_of(route).read(key)).record
        if not live.installed_at:
            raise UserError("it is still starting")
        letter = await self._store.dead.get(key) if question.dead or (record and record.lettered) else None
        if max(record.deaths if record else 0, letter.deaths if letter else 0) >= DEATHS_ALLOWED:
            raise UserError("this event has killed replicas, and a preview of it could kill another")
        now = question.now or live.now()
        if not question.dead:
            event = await self._latest(question, route, now)
        elif letter and isinstance(letter.event, dict):
            event = _decoded(msgspec.json.encode(letter.event))
        else:
            raise UserError("the dead letter is gone, or does not hold its whole event")
        woken = bool(record and record.woken and not record.done)
        recording = Recording(live) if question.capture else None
        decision, _, attempt = await preview(bound, recording or live, route, event, now=now, woken=woken)
        if not recording:
            return PreviewAnswer(
                decision=decision, resource_version=resource_version_in(msgspec.json.encode(event))
            )
        if recording.size > captures.LARGEST:
            raise UserError(
                f"the handler read {recording.size:,} bytes, and a capture holds {captures.LARGEST >> 20} MiB"
            )
        settings, left_out = _settings_of(bound)
        capture = Capture(
            format=FORMAT,
            reactor=bound.name,
            version=self._declaration.version,
            handler=route.handler,
            object=attempt.subject,
            reproduces=False,
            notes=[*recording.notes, *left_out],
            decision=decision,
            now=now,
            installed_at=live.installed_at,
            woken=woken,
            namespaces=bound.core.namespaces,
            settings=settings,
            event=msgspec.json.decode(msgspec.json.encode(msgspec.structs.replace(event, traceparent=None))),
            reads=recording.reads,
        )
        # Searching megabytes for secrets would stall the handlers.
        capture = await asyncio.to_thread(redacted, capture, attempt.scrub, self._declaration.watches)
        capture.reproduces = (await replay(bound, capture)).decision.is_same_as(capture.decision)
        return PreviewAnswer(capture=capture)

    async def _latest(self, question: PreviewRequest, route: Route, now: float) -> Envelope:
        store = self._store
        if route.source.in_log:
            message = await store.emitted.at(question.sequence)
            message = message if message and route.source.key in types_of_emitted(message) else None
        elif route.watch:
            message = await store.events.latest(EventKey(route.watch.id, question.tail))
        else:
            return ticks.at_tick(ticks.clock_event(self._bound.name), route, int(now))
        if not message:
            raise UserError("the bus has no such event")
        event, uid = _decoded(message.data), ObjectKey.parse(question.tail).uid
        return ticks.at_tick(event, route, int(now), uid) if route.schedule else event


def _refusal(cause: str) -> bytes:
    return msgspec.json.encode(PreviewAnswer(refusal=cause))


def _decoded(data: bytes) -> Envelope:
    try:
        return envelope.decode(data)
    except (ValueError, NewerFormat) as error:
        raise UserError(f"no handler gets this event: {error}") from error


def _settings_of(bound: BoundReactor) -> tuple[dict[str, Any], list[str]]:
    """The numbers and switches that were set, and a note of the others. Text could be a secret."""
    given = {name: getattr(bound.settings, name) for name in getattr(bound.settings, "model_fields_set", ())}
    kept = {name: value for name, value in sorted(given.items()) if type(value) in (bool, int, float)}
    others = ", ".join(sorted(given.keys() - kept.keys()))
    return kept, [f"settings that may be secret are left out; give them to the harness: {others}"] * bool(
        others
    )
