"""Answers test events. They see only what the request holds, so a sender cannot borrow our access (P8)."""

import time

import msgspec

from bus.api.bound import BoundReactor
from bus.backends.fake import trial
from bus.backends.fake.backend import MemoryBackend
from bus.backends.preview.replay import replay
from bus.jetstream.connection import Msg
from bus.model import captures, envelope
from bus.model.captures import Capture
from bus.model.declarations import Route
from bus.model.envelope import Envelope, NewerFormat
from bus.model.messages import CallResult, HttpReply, TestOutcome
from bus.model.outcomes import Outcome
from bus.model.text import clip
from bus.rpc import protocol
from bus.store.streams import Store

_AT_ONCE = 4
_UNCAPTURED_SHOWN = 20


async def answer_test_events(store: Store, bound: BoundReactor) -> None:
    async def answer(request: Msg) -> bytes:
        outcomes = await _outcomes(bound, envelope.structured(request.data, request.headers))
        if len(data := msgspec.json.encode(outcomes)) > store.connection.largest_body:
            data = msgspec.json.encode([_shortened(outcome) for outcome in outcomes])
        return data

    def failed(cause: str) -> bytes:
        return msgspec.json.encode([_rejected(bound, f"the reactor cannot run this test event: {cause}")])

    subject = store.subject("test", bound.name)
    await protocol.serve(store.connection, subject, answer, failed=failed, queue="replicas", at_once=_AT_ONCE)


def _rejected(bound: BoundReactor, cause: str) -> TestOutcome:
    return TestOutcome(reactor=bound.name, object="", outcome=Outcome.REJECTED, error=cause)


async def _outcomes(bound: BoundReactor, request: bytes) -> list[TestOutcome]:
    # Installed long ago, so that no test event is taken for history.
    backend = MemoryBackend(bound, time.time, installed_at=0, dry_run=True)
    try:
        event, *fixtures = _events_in(request)
        if event.type == captures.EVENT_TYPE:
            return [await _replayed(bound, captures.unpacked(event))]
        for fixture in fixtures:
            if fixture.type == envelope.HTTP_REPLY:
                backend.replies.append(msgspec.convert(fixture.payload(), HttpReply))
            elif fixture.type == envelope.CALL_RESULT:
                given = msgspec.convert(fixture.payload(), CallResult)
                backend.stub(given.name, RuntimeError(given.error) if given.error else given.result)
            elif fixture.type in envelope.OBJECT_TYPES:
                backend.put(fixture.payload())
        outcomes = []
        for deliveries, _ in trial.rounds(bound, backend, event):
            outcomes += await _run(bound, backend, deliveries)
        return outcomes
    except (ValueError, NewerFormat, msgspec.DecodeError, RecursionError) as error:
        return [_rejected(bound, str(error))]


async def _replayed(bound: BoundReactor, capture: Capture) -> TestOutcome:
    decision, result, uncaptured = await replay(bound, capture)
    return TestOutcome(
        reactor=bound.name,
        object=capture.object,
        outcome=decision.outcome,
        writes=decision.writes,
        handler=capture.handler,
        after=decision.after,
        explanation=decision.explanation,
        error=decision.error,
        trace_id=result.trace_id,
        as_captured=decision.is_same_as(capture.decision),
        uncaptured=[clip(each, 200) for each in uncaptured[:_UNCAPTURED_SHOWN]],
    )


async def _run(
    bound: BoundReactor, backend: MemoryBackend, deliveries: list[tuple[Route, Envelope]]
) -> list[TestOutcome]:
    outcomes = []
    for route, delivered in deliveries:
        result, attempt = await trial.simulate(bound, backend, route, delivered, woken=False)
        if result.outcome == Outcome.REJECTED:
            await attempt.report_failure(result)
        outcomes.append(
            TestOutcome(
                reactor=bound.name,
                object=attempt.subject,
                outcome=result.outcome,
                writes=[msgspec.structs.replace(w, body=attempt.scrub.data(w.body)) for w in result.writes],
                handler=route.handler,
                after=result.after,
                explanation=result.explanation,
                error=result.error,
                trace_id=result.trace_id,
            )
        )
    return outcomes


def _events_in(request: bytes) -> list[Envelope]:
    if not request.lstrip().startswith(b"["):
        return [envelope.decode(request)]
    if not (batch := msgspec.json.decode(request, type=list[msgspec.Raw])):
        raise ValueError("the batch is empty")
    return [envelope.decode(bytes(item)) for item in batch]


def _shortened(outcome: TestOutcome) -> TestOutcome:
    writes = [msgspec.structs.replace(write, body=None, diff=write.diff[:200]) for write in outcome.writes]
    return msgspec.structs.replace(outcome, writes=writes)
