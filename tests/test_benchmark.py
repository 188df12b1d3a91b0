import json
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_a_tiny_run_completes(tmp_path):
    result, chart = tmp_path / "result.json", tmp_path / "chart.svg"
    command = [
        sys.executable,
        "-m",
        "benchmarks",
        "--tiny",
        "--repeats=1",
        f"--json={result}",
        f"--chart={chart}",
    ]
    subprocess.run(command, cwd=Path(__file__).parents[1], check=True)
    written = json.loads(result.read_text())
    assert len(written["figures"]["CPU per event (ms)"]) == 3
    assert len(written["targets"]) == 15
    assert len(ElementTree.parse(chart).findall("{*}rect")) == 1 + 15
