"""The highest steady rate of changes that a status writer keeps up with.

As in the kubernetes-controller-sharding project, a change must wait under 1 s for its handler, at the 99th
percentile. Its result must also be stored within 5 s.
"""

import concurrent.futures
import dataclasses
import itertools
import math
import time
from collections.abc import Callable, Mapping

import psutil

from benchmarks.arena import Arena
from benchmarks.observer import StoredStatuses

_LONGEST_WAIT, _LONGEST_UNTIL_STORED = 1, 5
_SENDERS = 16
_HALVINGS = 2
Moments = Mapping[tuple[str, int], float]
"""By job and edit."""


@dataclasses.dataclass(frozen=True)
class Step:
    rate: float
    problem: str = ""
    """Empty if the rate was kept up."""


def search(attempt: Callable[[float], Step], first: float, most: float) -> tuple[float, str]:
    """The highest rate that passed, and why no higher one did. It doubles, then halves the gap."""
    passed, step = 0.0, attempt(first)
    while not step.problem:
        passed = step.rate
        if passed >= most:
            return passed, "the load generator is the limit: it has too few objects for a higher rate"
        step = attempt(min(2 * passed, most))
    failed = step
    for _ in range(_HALVINGS):
        if (step := attempt((passed + failed.rate) / 2)).problem:
            failed = step
        else:
            passed = step.rate
    return passed, f"at {failed.rate:.0f} a second, {failed.problem}"


def p99_delay(sent: Moments, seen: Moments) -> float:
    """An edit that was skipped counts as seen when a later one of the same job was."""
    soonest: dict[str, float] = {}
    delays = []
    for name, edit in sorted(sent, reverse=True):
        soonest[name] = min(soonest.get(name, math.inf), seen.get((name, edit), math.inf))
        delays.append(soonest[name] - sent[name, edit])
    return sorted(delays)[math.ceil(0.99 * len(delays)) - 1]


class Load:
    """Edits the jobs in turn, on a schedule that does not wait for the contender."""

    def __init__(self, arena: Arena, stored: StoredStatuses, jobs: int, seconds: float) -> None:
        self._arena, self._stored, self._jobs, self._seconds = arena, stored, jobs, seconds
        self._edits = itertools.count(1)

    def step(self, rate: float) -> Step:
        before, began = self._cpu(), time.time()
        sent = self._send(rate, began)
        took = time.time() - began
        cores = {who: (used - before[who]) / took for who, used in self._cpu().items()}
        newest = dict(sorted(sent))
        self._arena.wait_until(lambda: all(each in self._stored.at for each in newest.items()))
        wait, until_stored = p99_delay(sent, self._arena.read()), p99_delay(sent, self._stored.at)
        if len(sent) < 0.95 * rate * took:
            busy = "the load generator" if cores["the generator"] > 0.8 else "the API server"
            problem = f"{busy} is the limit: only {len(sent) / took:.0f} changes a second were made"
        elif wait >= _LONGEST_WAIT or until_stored >= _LONGEST_UNTIL_STORED:
            problem = f"the p99 was {wait:.2f} s until the handler and {until_stored:.2f} s until stored"
            if sum(cores.values()) > 0.85 * (psutil.cpu_count() or 1):
                problem += f"; the machine is the limit, and {max(cores, key=cores.__getitem__)} used most"
        else:
            return Step(rate)
        used = ", ".join(f"{who} {share:.2f}" for who, share in cores.items())
        return Step(rate, f"{problem} (cores: {used})")

    def _send(self, rate: float, began: float) -> Moments:
        sent = {}

        def send(turn: int, edit: int) -> None:
            time.sleep(max(began + turn / rate - time.time(), 0))
            if (now := time.time()) < began + self._seconds:
                sent[f"job-{edit % self._jobs:06}", edit] = now
                self._arena.edit(edit % self._jobs, edit)

        with concurrent.futures.ThreadPoolExecutor(_SENDERS) as pool:
            list(pool.map(send, range(math.ceil(rate * self._seconds)), self._edits))
        return sent

    def _cpu(self) -> dict[str, float]:
        servers = (self._arena.box.etcd, self._arena.box.apiserver)
        return {
            "the API server with etcd": sum(sum(psutil.Process(s.pid).cpu_times()[:2]) for s in servers),
            "the contender": self._arena.cpu(),
            "the generator": time.process_time(),
        }
