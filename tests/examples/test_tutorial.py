"""docs/tutorial.md, followed as its reader would."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from bus.sandbox import clean_environment, wait_until

ROOT = Path(__file__).resolve().parents[2]


@pytest.fixture
def folder(tmp_path):
    *parts, test = re.findall(r"```python\n(.*?)```", (ROOT / "docs/tutorial.md").read_text(), re.DOTALL)
    (tmp_path / "failure_webhook.py").write_text("\n".join(parts))
    (tmp_path / "test_failure_webhook.py").write_text(test)
    return tmp_path


def test_it_builds_the_first_example(folder):
    example = (ROOT / "examples/failure_webhook.py").read_text().partition("\n")[2]
    assert (folder / "failure_webhook.py").read_text().split() == example.split()


def test_its_tests_pass_outside_the_repository(folder):
    command = [sys.executable, "-m", "pytest", "test_failure_webhook.py"]
    done = subprocess.run(command, cwd=folder, env=clean_environment(), capture_output=True, text=True)
    assert "2 passed" in done.stdout, done.stdout


def test_its_test_event_shows_the_post(stack, folder):
    # A closed port on loopback: a POST that was really sent would fail the handler.
    settings = {"KUBEREACTOR_FAILURE_WEBHOOK_URL": "http://127.0.0.1:1/hook", "KUBEREACTOR_NAMESPACES": ""}
    stack.spawn("run", folder / "failure_webhook.py", env=settings)

    def published():
        done = stack.cli("publish", ROOT / "examples/events/failure_webhook.yaml")
        return done.returncode == 0 and done.stdout

    shown = wait_until(published, "an answer", 60)
    assert "POST" in shown
    assert "TaskRun default/build failed" in shown
