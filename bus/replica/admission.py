"""Answers the API server's admission requests. No answer waits for NATS, unless a handler reads from it."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator

import msgspec
from aiohttp import web

from bus.api.bound import BoundReactor
from bus.attempt.admission import Review, as_warning
from bus.backends.live.backend import LiveBackend
from bus.backends.preview.dry_run import DryRun
from bus.kube.client import Kube
from bus.model import verbs
from bus.model.admission import DEADLINE, LISTEN_SETTING, Verdict
from bus.model.applied import manager_of
from bus.model.errors import ApiError, UserError
from bus.model.messages import ProcessState
from bus.model.objects import Object, Ref, decode_json, identity_problem
from bus.model.outcomes import Outcome
from bus.model.stored import JournalEntry, Write
from bus.process.clock import Clock
from bus.process.tasks import first_to_end
from bus.replica.certificates import Certificates
from bus.replica.registration import Registrar
from bus.store.streams import Store
from bus.telemetry import metrics
from bus.telemetry.log import log

_LARGEST_REQUEST = 16 * 2**20
_LINGER = 5.0
"""Requests keep arriving until every node has taken the pod out of the Service."""
_MOST_UNWRITTEN, _MOST_REMEMBERED, _REPEAT_AFTER = 1000, 10_000, 60.0
_VERDICTS = ("allowed", "warned", "refused", "failed")


class AdmissionServer:
    def __init__(self, store: Store, bound: BoundReactor, address: str, *, dry_run: bool) -> None:
        self._store, self._bound, self._address, self._dry_run = store, bound, address, dry_run
        self.registrar: Registrar | None = None
        """Of the replica beside it, once there is one."""
        # A client of its own, since the replica's writes may hold every turn while they wait for our answer.
        self._kube = Kube(bound.core, manager_of(bound.name))
        declaration = bound.declaration(dry_run)
        self._instance = declaration.instance
        self._live = LiveBackend(
            store,
            self._kube,
            declaration,
            Clock(),
            lambda: self.registrar.installed_at if self.registrar else 0,
        )
        self._backend = DryRun(self._live, bound.name) if dry_run else self._live
        self._certificates = Certificates(self._kube, bound.name, every=bound.core.lease / 2)
        self._refusals = asyncio.Queue[tuple[Ref, JournalEntry]](_MOST_UNWRITTEN)
        self._recent: dict[tuple[Ref, int], float] = {}
        self._is_leaving = False

    async def serve(self, stopping: asyncio.Event) -> None:
        """Returns a few seconds after `stopping` is set."""
        for verdict in _VERDICTS:
            metrics.admissions.record(0, reactor=self._instance, verdict=verdict)
        try:
            await first_to_end(self._listen_until(stopping), self._certificates.keep(), self._journal())
        finally:
            await self._live.close()
            await self._kube.transport.close()

    async def _listen_until(self, stopping: asyncio.Event) -> None:
        await first_to_end(stopping.wait(), self._certificates.is_ready.wait())
        if stopping.is_set():
            return
        async with self._listening():
            log.info("serving admission", address=self._address)
            await stopping.wait()
            self._is_leaving = True
            await asyncio.sleep(min(_LINGER, self._bound.core.drain))

    @contextlib.asynccontextmanager
    async def _listening(self) -> AsyncIterator[None]:
        async def ready(_: web.Request) -> web.Response:
            return web.Response(text="ok\n")

        app = web.Application(client_max_size=_LARGEST_REQUEST)
        app.router.add_post("/validate", self._answer)
        app.router.add_get("/readyz", ready)
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=DEADLINE)
        await runner.setup()
        try:
            host, _, port = self._address.rpartition(":")
            try:
                context = self._certificates.context
                await web.TCPSite(runner, host.strip("[]") or None, int(port), ssl_context=context).start()
            except (OSError, OverflowError, ValueError) as error:
                raise UserError(f"{LISTEN_SETTING}={self._address}: {error}") from error
            yield
        finally:
            await runner.cleanup()

    async def _answer(self, http: web.Request) -> web.Response:
        try:
            request = decode_json(await http.read())["request"]
            uid, obj, old = str(request["uid"]), request["object"], request.get("oldObject")
            problem = identity_problem(_named(obj)) or (old and identity_problem(old))
        except (ValueError, KeyError, TypeError) as error:
            problem = repr(error)
        if problem:
            return web.Response(status=400, text=f"not an AdmissionReview of an object: {problem}\n")
        ref = Ref.of(obj := _named(obj))
        verdict = await Review(self._bound, self._backend, obj, old).run(uid, http.headers.get("traceparent"))
        is_paused = self.registrar and self.registrar.state == ProcessState.PAUSED
        if is_paused and not self._bound.defines(ref):
            verdict = as_warning(verdict, self._bound.name, "is paused")
        if verdict.refusal and not request.get("dryRun"):
            self._note(ref, verdict, "" if old else obj["metadata"].get("generateName"))
        if self._dry_run:
            verdict = as_warning(verdict, self._bound.name, "is a dry run")
        answer: Object = {"uid": uid, "allowed": not verdict.refusal, "warnings": verdict.warnings}
        if verdict.refusal:
            answer["status"] = {"code": 500 if verdict.error else 400, "message": verdict.refusal}
        told = "refused" if verdict.refusal else "warned" if verdict.warnings else "allowed"
        metrics.admissions.record(reactor=self._instance, verdict="failed" if verdict.error else told)
        review = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": answer}
        response = web.Response(body=msgspec.json.encode(review), content_type="application/json")
        if self._is_leaving:
            # Otherwise the API server would keep using this connection until we close it under a request.
            response.force_close()
        return response

    def _note(self, ref: Ref, verdict: Verdict, name_prefix: str | None) -> None:
        """A controller that keeps sending one object must not push all else out of the journal."""
        # With generateName, each try has a new name, which the refusal may quote.
        alike = ref._replace(name=str(name_prefix or ref.name))
        now, key = time.monotonic(), (alike, hash(verdict.refusal.replace(ref.name, "")))
        if now < self._recent.get(key, now):
            return
        if len(self._recent) >= _MOST_REMEMBERED:
            self._recent.clear()
        self._recent[key] = now + _REPEAT_AFTER
        entry = JournalEntry(
            at=time.time(),
            reactor=self._bound.name,
            dry_run=self._dry_run,
            handler=verdict.handler,
            object=str(ref),
            outcome=Outcome.DONE,
            explanation=verdict.refusal,
            writes=[Write(verbs.REFUSE.name, ref.kind, ref.namespace, ref.name)],
            trace_id=verdict.trace_id,
        )
        log.info(
            "would refuse" if self._dry_run else "refused",
            reactor=entry.reactor,
            object=entry.object,
            explanation=entry.explanation,
            trace_id=entry.trace_id,
        )
        try:
            self._refusals.put_nowait((ref, entry))
        except asyncio.QueueFull:
            metrics.journal_failures.record(reactor=self._instance)

    async def _journal(self) -> None:
        while True:
            ref, entry = await self._refusals.get()
            await self._store.connection.up.wait()
            try:
                await self._store.ready()
                # Readers rely on entries being in the order of their times.
                await self._store.journal.add(ref[1:], msgspec.structs.replace(entry, at=time.time()))
            except (ApiError, ValueError) as error:
                metrics.journal_failures.record(reactor=self._instance)
                log.error("cannot write the journal", object=entry.object, cause=str(error))


def _named(obj: Object) -> Object:
    """A few kinds, such as TokenReview, have no name."""
    return obj | {"metadata": {"name": "(unnamed)"} | obj["metadata"]}
