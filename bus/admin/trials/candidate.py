"""Runs a candidate version of a reactor once over the cluster, beside previews by the running version.

Nothing is written, to the cluster or to the bus.
"""

import asyncio
import contextlib
import dataclasses
import itertools
import tempfile
import time
from collections.abc import AsyncIterator, Callable, Iterator, Sequence

import msgspec

from bus.admin import spellings
from bus.admin.lookup import OnProgress, find_kind, unobserved
from bus.admin.plans.plan import PlanFilter
from bus.admin.trials import capture, differences
from bus.admin.trials.differences import Difference, DifferenceTotals, Subject
from bus.api.bound import BoundReactor
from bus.api.reactor import Reactor
from bus.attempt.admission import Review
from bus.backends.live.listed import ListedBackend, listed
from bus.backends.preview.run import Preview, preview
from bus.jetstream.stream import NO_SUCH_STREAM
from bus.kube.client import Kube
from bus.kube.errors import NotFound
from bus.model import envelope, keys, ticks
from bus.model.admission import is_in_scope
from bus.model.applied import manager_of
from bus.model.captures import Decision, PreviewAnswer, PreviewRequest
from bus.model.declarations import Declaration, Registration, Route, Watch
from bus.model.errors import ApiError, Unavailable, UserError
from bus.model.install import USUAL_NAMESPACE, named_namespace
from bus.model.masking import Scrubber
from bus.model.objects import Object, Ref, decode_json, is_deleting
from bus.model.sources import CleanUp, Watched
from bus.preflight.cluster_identity import check_cluster
from bus.preflight.scopes import discover_scopes, with_served_kinds
from bus.rpc import previews
from bus.store.streams import Store

_AT_ONCE = 4
_TIME_FOR_THE_BRIDGE = 0.5


class _Job(msgspec.Struct):
    """One object, or a schedule that has none. It holds only what the bus would."""

    subject: Subject
    tail: str
    running: list[str]
    """The ids of the running version's routes that get it."""
    events: dict[str, msgspec.Raw]
    """The data that each of the candidate's routes gets, by its id."""
    api_version: str = ""
    resource_version: str = ""


@dataclasses.dataclass
class Trial:
    """Made by `trial`."""

    store: Store
    kube: Kube
    bound: BoundReactor
    reads: ListedBackend
    running: Declaration | None
    note: Callable[[str], None]

    def __post_init__(self) -> None:
        self._ours = _tried(self.bound.routes)
        self._theirs = _tried(self.running.routes if self.running else ())

    async def differences(
        self, wanted: PlanFilter, totals: DifferenceTotals, on_progress: OnProgress = unobserved
    ) -> AsyncIterator[Difference]:
        wanted = await self._with_kind(wanted)
        # The list is read to its end first: that gives the total, and the server keeps a list only briefly.
        with tempfile.TemporaryFile() as file:
            total = 0
            async for job in self._jobs():
                file.write(msgspec.json.encode(job) + b"\n")
                total += 1
            file.seek(0)
            jobs = (msgspec.json.decode(line, type=_Job) for line in file)
            while batch := list(itertools.islice(jobs, _AT_ONCE)):
                for found in await asyncio.gather(*map(self._compare, batch)):
                    if shown := found and differences.filtered(found, wanted):
                        totals.add(shown)
                        yield shown
                totals.tried += len(batch)
                on_progress(totals.tried, total)
        for api_version, kind in dict.fromkeys(each[:2] for each in self.bound.validators):
            if wanted.kind in (None, kind.lower()) and not (wanted.verb or wanted.destructive):
                for namespace in self.bound.scopes(kind, None, api_version):
                    await self._note_refusals(Watch(api_version, kind, namespace), wanted)

    async def _note_refusals(self, watch: Watch, wanted: PlanFilter) -> None:
        """Has the `validate` handlers judge each stored object as a new one."""
        bound, own = self.bound, named_namespace() or USUAL_NAMESPACE
        with tempfile.TemporaryFile() as file:
            try:
                async for obj in listed(self.kube, watch):
                    ref = Ref.of(obj)
                    is_wanted = wanted.takes_target(ref.kind, ref.namespace, ref.name)
                    if is_wanted and is_in_scope(ref, own, bound.core.namespaces) and not is_deleting(obj):
                        file.write(msgspec.json.encode(obj) + b"\n")
            except NotFound:
                self.note(f"the cluster does not serve {watch.kind} {watch.api_version}")
            file.seek(0)
            for obj in map(decode_json, file):
                reads = Preview(self.reads, bound.name, now=time.time())
                verdict = await Review(bound, reads, obj, None).run()
                if verdict.error:
                    self.note(f"admission would fail on {Ref.of(obj)}: {verdict.error}")
                elif verdict.refusal:
                    self.note(f"admission would refuse a new {Ref.of(obj)}: {verdict.refusal}")

    async def _with_kind(self, wanted: PlanFilter) -> PlanFilter:
        if word := wanted.kind:
            known = [*spellings.declared([self.bound.declaration()]), *spellings.built_in()]
            # A call or a request has no kind that could be recognised, so then the word stands as it is.
            with contextlib.suppress(UserError, Unavailable):
                kind = spellings.choose(word, known) or await find_kind(self.store, word)
                return dataclasses.replace(wanted, kind=kind.name)
        return wanted

    async def _jobs(self) -> AsyncIterator[_Job]:
        routes = [*self._ours.values(), *self._theirs.values()]
        for handler in dict.fromkeys(route.handler for route in routes if not route.watch):
            ours, theirs = (
                [route.id for route in each.values() if route.handler == handler and not route.watch]
                for each in (self._ours, self._theirs)
            )
            events = dict.fromkeys(ours, msgspec.Raw(b"{}"))
            yield _Job(Subject("schedule", None, handler, at_tick=True), keys.NO_VALUE, theirs, events)
        watches = [route.watch for route in routes if route.watch]
        selections = [Watch(*each) for each in dict.fromkeys(watch.selection for watch in watches)]
        for position, selection in enumerate(selections):
            of_kind = [each for each in watches if each.selection[:2] == selection.selection[:2]]
            is_metadata_enough = all(each.metadata_only and not each.fields for each in of_kind)
            earlier = [each for each in selections[:position] if each.kind == selection.kind]
            try:
                listing = msgspec.structs.replace(selection, only=() if is_metadata_enough else None)
                async for obj in listed(self.kube, listing):
                    if not any(each.selects(obj) for each in earlier):
                        for job in self._jobs_of(obj, selection):
                            yield job
            except NotFound:
                self.note(f"the cluster does not serve {selection.kind} {selection.api_version}")

    def _jobs_of(self, obj: Object, listed_by: Watch | None = None) -> Iterator[_Job]:
        ref, metadata = Ref.of(obj), obj["metadata"]
        for at_tick in (False, True):
            ours, theirs = (_getting(each, obj, listed_by, at_tick) for each in (self._ours, self._theirs))
            if ours or theirs:
                yield _Job(
                    Subject(ref.kind, ref.namespace, ref.name, at_tick),
                    keys.object_key(ref.namespace, ref.name, metadata["uid"]),
                    list(theirs),
                    {id_: msgspec.Raw(envelope.public_json(watch, obj)) for id_, watch in ours.items()},
                    ref.api_version,
                    metadata["resourceVersion"],
                )

    async def _compare(self, job: _Job, *, is_retry: bool = False) -> Difference | None:
        # Both get the same clock, so that a time which they work out from it is no difference.
        now = time.time()
        answers, ours = await asyncio.gather(self._ask(job, now), self._decide(job, now))
        theirs = [each.decision for each in answers if each.decision]
        if problem := next((each.refusal for each in answers if not each.decision), ""):
            found: Difference | None = Difference(**msgspec.structs.asdict(job.subject), problem=problem)
        else:
            found = differences.between(job.subject, theirs, ours)
        is_same_version = all(each.resource_version == job.resource_version for each in answers)
        if not found or is_retry or is_same_version or not job.api_version:
            return found
        # The two did not see the same version of the object: it has changed since it was listed.
        subject = job.subject
        if not (
            obj := await self.kube.get(Ref(job.api_version, subject.kind, subject.namespace, subject.name))
        ):
            return None
        if obj["metadata"]["resourceVersion"] == job.resource_version and not problem:
            return found
        await asyncio.sleep(_TIME_FOR_THE_BRIDGE if problem else 0)
        again = next((each for each in self._jobs_of(obj) if each.subject == subject), None)
        return await self._compare(again, is_retry=True) if again else None

    async def _ask(self, job: _Job, now: float) -> list[PreviewAnswer]:
        answers = []
        for route in job.running:
            assert self.running
            try:
                question = PreviewRequest(route=route, tail=job.tail, now=now)
                answers.append(await previews.ask(self.store, self.running, question))
            except previews.NoReplica as error:
                raise UserError(
                    f"the running version of {self.bound.name} has stopped or been replaced"
                ) from error
            except UserError as error:
                answers.append(PreviewAnswer(refusal=str(error)))
        return answers

    async def _decide(self, job: _Job, now: float) -> list[Decision]:
        bound, decisions, uid = self.bound, [], keys.ObjectKey.parse(job.tail).uid
        for route_id, data in job.events.items():
            event = ticks.clock_event(bound.name)
            if (route := self._ours[route_id]).watch:
                event_id = f"{uid}-{job.resource_version}"
                event = envelope.new(envelope.CHANGED, event_id, "/kubereactor/plan", bytes(data))
            if route.schedule:
                event = ticks.at_tick(event, route, int(now), uid)
            decisions.append((await preview(bound, self.reads, route, event, now=now, woken=False))[0])
        return decisions


def _tried(routes: Sequence[Route]) -> dict[str, Route]:
    return {each.id: each for each in routes if each.source.has_code and not each.source.in_log}


def _getting(
    routes: dict[str, Route], obj: Object, listed_by: Watch | None, at_tick: bool
) -> dict[str, Watch]:
    """By their ids, the watches of the routes that would act on it."""
    found = {
        route: watch
        for route in routes.values()
        if (watch := route.watch) and bool(route.schedule) == at_tick
        if (listed_by and watch.selection == listed_by.selection) or watch.selects(obj)
    }
    # Until the deletion, a clean-up's route only adds the finalizer, as a handler does.
    is_idle = not is_deleting(obj) and any(isinstance(route.source, Watched) for route in found)
    return {
        route.id: watch
        for route, watch in found.items()
        if not (isinstance(route.source, CleanUp) and is_idle)
    }


@contextlib.asynccontextmanager
async def trial(store: Store, reactor: Reactor[object], note: Callable[[str], None]) -> AsyncIterator[Trial]:
    """Runs the candidate's lifespan. Raises UserError, also if the cluster is not the prefix's (P11)."""
    async with contextlib.AsyncExitStack() as stack:
        kube = Kube(store.settings, manager_of(reactor.name))
        stack.push_async_callback(kube.transport.close)
        try:
            registered = await _registered(store, kube, reactor.name)
            running = await _running(store, registered)
            basis = running or next(iter(registered), None)
            core = store.settings
            if basis and not core.namespaces:
                core = dataclasses.replace(core, namespaces=basis.declaration.namespaces)
            bound = BoundReactor(reactor, core)
            bound.check_settings()
            bound = await with_served_kinds(kube, bound.with_scopes(await discover_scopes(kube, bound)))
            declaration = bound.declaration(bool(basis and basis.declaration.dry_run))
            reads = ListedBackend(store, kube, declaration, basis.installed_at if basis else None)
            stack.push_async_callback(reads.close)
            if untried := sorted({each.handler for each in bound.routes if each.source.in_log}):
                note(f"handlers of emitted events and webhooks are not tried: {', '.join(untried)}")
            await stack.enter_async_context(bound.lifespan.running(Scrubber(bound.secrets)))
            theirs = running.declaration if running else None
            yield Trial(store, kube, bound, reads, theirs, note)
        except ApiError as error:
            raise UserError(str(error)) from error


async def _registered(store: Store, kube: Kube, name: str) -> list[Registration]:
    """The armed one first."""
    try:
        found = [
            each for each in (await store.control.registrations()).values() if each.declaration.name == name
        ]
    except Unavailable as error:
        if error.status == NO_SUCH_STREAM:
            return []
        raise
    await check_cluster(store, kube)
    return sorted(found, key=lambda each: each.declaration.dry_run)


async def _running(store: Store, registered: list[Registration]) -> Registration | None:
    for each in registered:
        declaration = each.declaration
        with contextlib.suppress(previews.NoReplica):
            # No letter has this key, so the answer is a refusal and no handler runs.
            route = declaration.routes[0].id if declaration.routes else ""
            await previews.ask(store, declaration, PreviewRequest(route=route, tail="none", dead=True))
            return each
        if await capture.has_replicas(store, [declaration]):
            raise UserError(capture.not_ready(declaration.name))
    return None
