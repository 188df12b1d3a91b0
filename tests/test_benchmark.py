import json
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from benchmarks.capacity import Step, p99_delay, search


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_a_tiny_run_completes(tmp_path):
    result, chart = tmp_path / "result.json", tmp_path / "chart.svg"
    command = [
        sys.executable,
        "-m",
        "benchmarks",
        "--tiny",
        "--no-go",
        "--repeats=1",
        f"--json={result}",
        f"--chart={chart}",
    ]
    subprocess.run(command, cwd=Path(__file__).parents[1], check=True)
    written = json.loads(result.read_text())
    assert len(written["figures"]["CPU per event (ms)"]) == 3
    assert len(written["targets"]) == 34 + bool(shutil.which("strace"))
    assert len(ElementTree.parse(chart).findall("{*}rect")) == 1 + 26
    assert next(iter(written["figures"])) == "status writer: objects a second"
    calls = written["figures"]["status writer: API calls for each object"]
    assert 1 <= calls["kubereactor"]["median"] < 1.2
    assert calls["kopf durable"]["median"] >= 1
    assert written["figures"]["website: API calls for a repair"]["kubereactor"]["median"] >= 3


def test_the_search_finds_the_highest_rate_that_passes_and_says_what_stopped_it():
    def up_to(limit):
        return lambda rate: Step(rate, "too slow" if rate > limit else "")

    assert search(up_to(110), 40, 640) == (100, "at 120 a second, too slow")
    assert search(up_to(1), 40, 640) == (0, "at 10 a second, too slow")
    rate, limit = search(up_to(9999), 40, 640)
    assert rate == 640
    assert "the load generator is the limit" in limit


def test_a_skipped_edit_waits_until_a_later_one_is_seen():
    assert p99_delay({("a", 1): 10, ("a", 2): 12}, {("a", 2): 13}) == 3
