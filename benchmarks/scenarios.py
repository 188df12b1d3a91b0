"""The measurements. Each yields figures by name, and raises if the work was not all done."""

import collections
import contextlib
import dataclasses
import json
import os
import shutil
import statistics
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.arena import OURS, Arena, job
from benchmarks.capacity import Load, search
from benchmarks.observer import StoredStatuses, api_calls, nats_writes
from bus.manifests.standalone import NATS_MEMORY
from bus.sandbox import KUBEREACTOR, Sandbox, free_port, wait_until
from tests.otlp import Collector

Figures = Iterator[tuple[str, float | str]]
"""Text is a note on the figure of that name."""
AUDITED_ACCOUNT = ("default", "validation")


@dataclasses.dataclass(frozen=True)
class Sizes:
    written: int = 1500
    websites: int = 40
    changed: int = 640
    """Also the highest rate that capacity tries: above it, changes of one object would merge in a second."""
    first_rate: float = 40
    step_seconds: float = 8
    objects: int = 5000
    burst: int = 2000
    paced: int = 400
    starts: int = 5
    many: int = 50_000
    shared: int = 2400
    most: int = 150_000
    referrers: int = 10_000
    stopped_reactors: int = 30
    large: int = 64
    idle_seconds: float = 30
    tail_seconds: float = 6
    """Longer than a round of the bridge's bookkeeping, so that its cost is counted."""
    go_seconds: float = 130
    """An idle Go program, such as NATS, gives back the memory of its start only after two minutes."""


TINY = Sizes(
    written=30,
    websites=2,
    changed=20,
    first_rate=10,
    step_seconds=1,
    objects=40,
    burst=20,
    paced=10,
    starts=1,
    many=80,
    shared=120,
    most=40,
    referrers=20,
    stopped_reactors=2,
    large=2,
    idle_seconds=1,
    tail_seconds=0.2,
    go_seconds=0.2,
)


def status_writer(box: Sandbox, contender: str, sizes: Sizes) -> Figures:
    """From starting the processes until every status is stored. Calls and CPU after that count too."""
    with Arena(box, contender, writes=True) as arena:
        arena.load(sizes.written)
        calls_before, cpu_before = api_calls(box), arena.cpu_of_the_cluster()
        yield "status writer: objects a second", _rate_of_writing(arena, sizes.written)
        time.sleep(sizes.tail_seconds / 3)
        # Before the calls are counted, since serving its metrics is work for the API server.
        cpu = arena.cpu() + arena.cpu_of_the_cluster() - cpu_before
        yield "status writer: CPU for each object, with the cluster (ms)", 1000 * cpu / sizes.written
        calls = -1.0
        while calls != (calls := api_calls(box)):
            time.sleep(sizes.tail_seconds / 6)
        yield "status writer: API calls for each object", (calls - calls_before) / sizes.written
        if contender == OURS:
            yield "status writer: NATS writes for each object", nats_writes(arena.nats) / sizes.written


def _rate_of_writing(arena: Arena, count: int) -> float:
    with StoredStatuses(arena.box, arena.namespace) as stored:
        began = arena.start()
        arena.wait_until(lambda: stored.count() == count)
        return count / (max(stored.at.values()) - began)


def slow_disk(box: Sandbox, sizes: Sizes) -> Figures:
    """strace holds up each of NATS's syncs, as a cloud disk would. etcd is left as it is."""
    figure = "status writer, 2 ms for a sync: objects a second"
    if not (strace := shutil.which("strace")):
        yield figure, "left out, for want of strace"
        return
    arena, syncs = Arena(box, writes=True), "fsync,fdatasync"
    delay = ("-e", f"trace={syncs}", "-e", f"inject={syncs}:delay_exit=2000")
    arena.nats.command[:0] = [strace, "-f", "--seccomp-bpf", "-o", os.devnull, *delay]
    with arena:
        arena.load(sizes.written)
        yield figure, _rate_of_writing(arena, sizes.written)


def capacity(box: Sandbox, contender: str, sizes: Sizes) -> Figures:
    """Only one of kopf's replicas works at a time, so it is measured with one."""
    with Arena(box, contender, writes=True) as arena:
        arena.load(sizes.changed)
        with StoredStatuses(box, arena.namespace) as stored:
            arena.start()
            arena.wait_until(lambda: stored.count() == sizes.changed)
            load, first = Load(arena, stored, sizes.changed, sizes.step_seconds), sizes.first_rate
            for replicas in (1, 3) if contender == OURS else (1,):
                for number in range(1, replicas):
                    replica = arena.start_handler(f"reactor-{number}")
                    wait_until(lambda r=replica: "working" in r.output(), "a replica to start", 120)
                arena.wait_for_calm()
                rate, limit = search(load.step, first, sizes.changed)
                figure = f"capacity of {replicas} (changes a second)"
                yield from ((figure, rate), (figure, limit))
                first = max(rate, first)


def head_to_head(box: Sandbox, contender: str, sizes: Sizes) -> Figures:
    with Arena(box, contender) as arena:
        arena.load(sizes.objects)
        began = arena.start()
        yield "start until all are handled (s)", arena.wait_for(sizes.objects) - began
        time.sleep(sizes.tail_seconds)
        yield "CPU per event (ms)", _cpu_per_event(arena, sizes)

        sent, began = {}, time.time()
        for number in range(sizes.paced):
            time.sleep(max(began + number / 40 - time.time(), 0))
            sent[f"job-{number:06}", 2] = time.time()
            arena.edit(number, 2)
        arena.wait_for(sizes.objects + sizes.burst + sizes.paced)
        delays = [1000 * (arena.handled[key] - at) for key, at in sent.items()]
        yield "write to handler, median (ms)", statistics.median(delays)
        yield "write to handler, p99 (ms)", statistics.quantiles(delays, n=100, method="inclusive")[98]
        python = [name for name in arena.processes if name != "nats-server"]
        yield "memory, largest Python process (MB)", max(map(arena.peak_memory, python))
        yield "memory, all processes (MB)", sum(map(arena.peak_memory, arena.processes))


def one_pod(box: Sandbox, contender: str, sizes: Sizes) -> Figures:
    """All of a pod's processes: their peaks with many objects, and what is resident when they are idle."""
    with _pod(box, contender, sizes.objects, sizes.tail_seconds) as arena:
        yield "memory of one pod, with objects (MB)", sum(map(arena.peak_memory, arena.processes))
    with _pod(box, contender, 1, sizes.go_seconds if contender == OURS else sizes.tail_seconds) as arena:
        yield "memory of one pod, idle (MB)", (resident := arena.resident_memory())
        yield "the same, without the pages of program files (MB)", resident - arena.mapped_memory()
    if contender != OURS:
        with _pod(box, contender, 1, sizes.tail_seconds, BENCH_CLIENT="yes") as arena:
            yield "idle, with the Kubernetes client installed (MB)", arena.resident_memory()


@contextlib.contextmanager
def _pod(box: Sandbox, contender: str, objects: int, idle_seconds: float, **env: str) -> Iterator[Arena]:
    """Ours has the settings that `manifests --standalone` gives it, so it serves probes and metrics."""
    arena = Arena(box, contender, writes=False, **env)
    arena.nats.env |= NATS_MEMORY
    with arena:
        arena.load(objects)
        if contender == OURS:
            command = (*KUBEREACTOR, "run", "benchmarks.handlers.ours:reactor", "--standalone")
            arena.spawn("reactor", *command, KUBEREACTOR_LISTEN=f"127.0.0.1:{free_port()}")
        else:
            arena.start()
        arena.wait_for(objects)
        time.sleep(idle_seconds)
        yield arena


def _cpu_per_event(arena: Arena, sizes: Sizes) -> float:
    before = arena.cpu()
    arena.burst(sizes.burst, 1)
    arena.wait_for(sizes.objects + sizes.burst)
    time.sleep(sizes.tail_seconds)
    return 1000 * (arena.cpu() - before) / sizes.burst


def cold_start(box: Sandbox, contender: str, sizes: Sizes) -> Figures:
    """One edit waits for a process that is not running. Our bridge is up, as with scaling to zero."""
    with Arena(box, contender) as arena:
        arena.load(1)
        arena.start()
        arena.wait_for(1)
        for edit in range(1, sizes.starts + 1):
            arena.wait_for_calm()
            arena.processes["reactor" if contender == OURS else "kopf"].stop()
            arena.edit(0, edit)
            arena.wait_for_calm()
            began = time.time()
            arena.start_handler()
            yield "start until the first event (s)", arena.wait_for(edit + 1) - began


def growth(box: Sandbox, sizes: Sizes) -> Figures:
    for label, count in (("few", sizes.objects), ("many", sizes.many)):
        with Arena(box) as arena:
            arena.load(count)
            began = arena.start()
            yield f"time per object, {label} (ms)", 1000 * (arena.wait_for(count) - began) / count
            if label == "few":
                continue
            time.sleep(sizes.tail_seconds)
            first_bridge = arena.peak_memory("bridge")
            arena.processes["bridge"].stop()
            bridge = arena.start_bridge()
            wait_until(lambda b=bridge: b.output().count("watch is watching") == 2, "the comparison", 600)
            time.sleep(sizes.tail_seconds)
            status = arena.spawn("status", *KUBEREACTOR, "status", "-o", "json")
            wait_until(lambda s=status: not s.running, "status", 600)
            yield (
                "events published by a bridge restart",
                json.loads(status.output())["watches"][0]["published"],
            )
            arena.read()
            yield "handler calls after a bridge restart", arena.calls - count
            yield "memory with many, bridge (MB)", max(first_bridge, arena.peak_memory("bridge"))
            for name in ("reactor", "nats-server"):
                yield f"memory with many, {name} (MB)", arena.peak_memory(name)


def scale_out(box: Sandbox, sizes: Sizes) -> Figures:
    for replicas in (1, 3):
        with Arena(box, OURS, BENCH_WAIT="0.05", KUBEREACTOR_CONCURRENCY="8") as arena:
            arena.load(count := sizes.shared * replicas // 3)
            for number in range(replicas):
                replica = arena.start_handler(f"reactor-{number}")
                wait_until(lambda r=replica: "working" in r.output(), "a replica to start", 120)
            arena.start_bridge()
            last = arena.wait_for(count)
            yield (
                f"events a second, {replicas} x 8 handlers",
                (count - 1) / (last - min(arena.handled.values())),
            )


def idle(box: Sandbox, sizes: Sizes) -> Figures:
    with Arena(box, BENCH_TIMER="3600") as arena:
        arena.load(sizes.many)
        arena.start()
        arena.wait_for(sizes.many)
        time.sleep(sizes.tail_seconds)
        before = {name: arena.cpu(name) for name in arena.processes}
        time.sleep(sizes.idle_seconds)
        for name, used in before.items():
            yield (
                f"idle with timers, {name} (% of a core)",
                100 * (arena.cpu(name) - used) / sizes.idle_seconds,
            )
        began = time.time()
        status = arena.spawn("status", *KUBEREACTOR, "status", "-o", "json")
        wait_until(lambda: not status.running, "status", 120)
        took = time.time() - began
        if not json.loads(status.output())["watches"]:
            raise RuntimeError(f"status shows no watch: {status.tail()}")
        yield "status with timers (s)", took


def tracing(box: Sandbox, sizes: Sizes) -> Figures:
    with Collector() as collector:
        endpoint = collector.env["OTEL_EXPORTER_OTLP_ENDPOINT"]
        with Arena(box, OTEL_EXPORTER_OTLP_ENDPOINT=endpoint) as arena:
            arena.load(sizes.objects)
            began = arena.start()
            yield "traced: start until all are handled (s)", arena.wait_for(sizes.objects) - began
            time.sleep(sizes.tail_seconds)
            yield "traced: CPU per event (ms)", _cpu_per_event(arena, sizes)
            for name in ("bridge", "reactor"):
                arena.processes[name].stop()
        yield "traced: spans received (%)", 100 * len(collector.spans) / (2 * (sizes.objects + sizes.burst))


def validation(box: Sandbox, sizes: Sizes, audit_log: Path) -> Figures:
    """One job in twenty is invalid. The API server's audit log shows which jobs cost a call."""
    with Arena(box) as arena:
        jobs = [
            job(arena.namespace, n, "tensorflow" if n % 20 else "tensorlow") for n in range(sizes.objects)
        ]
        invalid = {each["metadata"]["name"] for each in jobs[::20]}
        arena.load(jobs)
        kubeconfig, began = str(box.kubeconfig_for(*AUDITED_ACCOUNT)), time.time()
        audited = audit_log.stat().st_size if audit_log.exists() else 0
        arena.start_bridge()
        reactor = arena.spawn("reactor", *KUBEREACTOR, "run", "validation", KUBECONFIG=kubeconfig)
        wait_until(lambda: reactor.output().count('"handled"') >= len(invalid), "every flag", 600)
        yield "validation: jobs a second", sizes.objects / (time.time() - began)
        time.sleep(sizes.tail_seconds)
        calls = [
            json.loads(line).get("objectRef", {}) for line in audit_log.read_bytes()[audited:].splitlines()
        ]
        # The read of kube-system at the start tells which cluster this is, and is about no job.
        named = (call for call in calls if call.get("name") and call["resource"] != "namespaces")
        about = collections.Counter(call["name"].partition(".")[0] for call in named)
        if not invalid <= about.keys():
            raise RuntimeError("the audit log lacks calls that must have been made")
        yield "validation: API calls for each invalid job", about.total() / len(invalid)
        yield "validation: API calls for valid jobs", sum(about[name] for name in about.keys() - invalid)
