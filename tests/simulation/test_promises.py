"""P1 to P6 under seeded faults. `--seeds 100000` runs more, and `--seeds 1 --first-seed N` repeats one."""

import os
import subprocess
import sys

import pytest

from bus.model import transitions
from bus.replica.lease import Lease
from bus.store.records import Records
from tests.simulation.trial import BrokenPromiseError, Trial


@pytest.mark.timeout(0)
def test_the_promises_hold(pytestconfig):
    first = pytestconfig.getoption("--first-seed")
    for seed in range(first, first + pytestconfig.getoption("--seeds")):
        Trial(seed).play()


@pytest.mark.slow
def test_a_seed_repeats_exactly_in_another_interpreter():
    script = "from tests.simulation.trial import Trial; print([Trial(seed).play() for seed in range(10)])"
    there = subprocess.check_output([sys.executable, "-c", script], env=os.environ | {"PYTHONHASHSEED": "7"})
    assert there.decode().strip() == str([Trial(seed).play() for seed in range(10)])


def ignore_the_holder(monkeypatch):
    step = transitions.next_step

    def careless(record, *arguments, **facts):
        return step(record, *arguments, **facts | {"process": record.holder if record else ""})

    monkeypatch.setattr(transitions, "next_step", careless)


def never_let_a_lease_lapse(monkeypatch):
    monkeypatch.setattr(Lease, "holds", lambda _: True)


def skip_the_version_check(monkeypatch):
    monkeypatch.setattr(transitions.Arrival, "seems_older_than", lambda *_: False)


def write_without_comparing(monkeypatch):
    write = Records.write
    monkeypatch.setattr(Records, "write", lambda self, key, record, _: write(self, key, record, None))


@pytest.mark.parametrize(
    ("sabotage", "finding"),
    [
        (ignore_the_holder, "P3: .* at once"),
        (never_let_a_lease_lapse, "P3: .* (at once|wrote after its successor)"),
        (skip_the_version_check, "P3: .* ran on Run.* after Run"),
        (write_without_comparing, "(P3|handled twice)"),
    ],
)
def test_the_simulation_finds_a_broken_protocol(monkeypatch, sabotage, finding):
    sabotage(monkeypatch)
    with pytest.raises(BrokenPromiseError, match=rf"seed \d+.*{finding}"):
        for seed in range(2000):
            Trial(seed).play()
