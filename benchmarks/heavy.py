"""Ordinary loads that must fit the memory limits that we ship, and restarts with a large store."""

import contextlib
import json
import time

from benchmarks.arena import Arena, job
from benchmarks.scenarios import Figures, Sizes
from bus.model.objects import Object, merged
from bus.sandbox import KUBEREACTOR, Process, Sandbox, wait_until

_MIB = 2**20 / 1e6


def _padded(arena: Arena, number: int, size: int) -> Object:
    notes = {f"note-{n}": f"line {n} of job {number} ".ljust(1000, "x") for n in range(size // 1000 - 2)}
    return merged(job(arena.namespace, number), {"spec": {"credentials": "shared", "notes": notes}})


def _start(arena: Arena, reactor: str) -> None:
    arena.start_bridge()
    arena.spawn("reactor", *KUBEREACTOR, "run", f"benchmarks.handlers.heavy:{reactor}")


def followed_secret(box: Sandbox, sizes: Sizes) -> Figures:
    """Objects of 8 kB all name one Secret. It is created, and each of them is woken."""
    with Arena(box) as arena:
        arena.load(_padded(arena, n, 8000) for n in range(sizes.referrers))
        _start(arena, "follower")
        arena.wait_for(sizes.referrers)
        box.api.create(
            {
                "apiVersion": "v1",
                "kind": "Secret",
                "metadata": {"name": "shared", "namespace": arena.namespace},
            }
        )
        arena.wait_for(2 * sizes.referrers)
        yield "followed Secret: memory of the replica (MiB)", arena.peak_memory("reactor") / _MIB


def large_objects(box: Sandbox, sizes: Sizes) -> Figures:
    """Each is read and written, and then handled again for that write."""
    with Arena(box) as arena:
        for number in range(sizes.large):
            box.api.create(_padded(arena, number, 1_000_000))
        _start(arena, "writer")
        arena.wait_for(2 * sizes.large)
        yield "objects of 1 MB: memory of the replica (MiB)", arena.peak_memory("reactor") / _MIB


def stopped_reactors(box: Sandbox, sizes: Sizes) -> Figures:
    """They have registered one watch, and have handled none of its objects."""
    with Arena(box) as arena:
        for number in range(sizes.stopped_reactors):
            command = (*KUBEREACTOR, "run", "benchmarks.handlers.ours:reactor")
            replica = arena.spawn(name := f"bench-{number}", *command, BENCH_NAME=name)
            wait_until(lambda r=replica: "working" in r.output(), "a replica to start", 120)
            arena.processes.pop(name).stop()
        arena.load(sizes.many)
        _wait_for_comparison(arena.start_bridge())
        time.sleep(2 * sizes.tail_seconds)
        before = arena.cpu("bridge")
        time.sleep(sizes.idle_seconds)
        yield (
            "stopped reactors: idle bridge (% of a core)",
            100 * (arena.cpu("bridge") - before) / sizes.idle_seconds,
        )
        yield "stopped reactors: memory of the bridge (MiB)", arena.peak_memory("bridge") / _MIB
        work, peak = arena.spawn("work", *KUBEREACTOR, "work", "-o", "json"), 0.0
        while work.running:
            # It may end between the two looks.
            with contextlib.suppress(OSError, AssertionError):
                peak = arena.peak_memory("work")
            time.sleep(0.02)
        if json.loads(work.output())["total"] != sizes.stopped_reactors * sizes.many:
            raise RuntimeError(f"work does not count every pair: {work.output()[:200]}")
        yield "stopped reactors: memory of work (MiB)", peak / _MIB


def restarts(box: Sandbox, sizes: Sizes) -> Figures:
    """Every object is handled. Each edit is made at once after a restart, to one that is listed late."""
    arena = Arena(box)
    shipped = arena.nats.config_file.read_text()
    # Only to fill the store sooner. NATS syncs again before anything is measured.
    arena.nats.config_file.write_text(shipped.replace("sync_interval: always", 'sync_interval: "2m"'))
    with arena:
        arena.load(sizes.most)
        arena.start()
        for count in (*range(10_000, sizes.most, 10_000), sizes.most):
            arena.wait_for(count)

        def delay_of(edit: int) -> float:
            began = time.time()
            arena.edit(sizes.most - edit, edit)
            return arena.wait_for(sizes.most + edit) - began

        arena.processes["reactor"].stop()
        arena.nats.stop()
        arena.nats.config_file.write_text(shipped)
        arena.nats.start()
        _wait_for_comparison(arena.processes["bridge"], 2)
        arena.start_handler()
        yield "restarts: a fresh edit after the replica's (s)", delay_of(1)
        arena.processes["bridge"].stop()
        bridge = arena.start_bridge()
        yield "restarts: a fresh edit after the bridge's (s)", delay_of(2)
        _wait_for_comparison(bridge, 3)
        _wait_until_idle(arena, "reactor")
        yield "restarts: memory of the replica (MiB)", arena.peak_memory("reactor") / _MIB
        arena.nats.stop()
        arena.nats.start()
        yield "restarts: a fresh edit after that of NATS (s)", delay_of(3)
        if arena.calls != sizes.most + 3:
            raise RuntimeError(f"{arena.calls - sizes.most - 3} objects were handled again")


def _wait_for_comparison(bridge: Process, times: int = 1) -> None:
    wait_until(lambda: bridge.output().count("watch is watching") >= times, "the comparison", 600)


def _wait_until_idle(arena: Arena, name: str) -> None:
    used = -1.0
    while -used + (used := arena.cpu(name)) > 0.02:
        time.sleep(0.5)
