"""docs/tutorial.md, followed as its reader would."""

import subprocess
import sys
from pathlib import Path

import pytest

from bus.sandbox import clean_environment, wait_until
from tests.dev.terminal import Terminal, blocks, expect_as_shown

ROOT = Path(__file__).resolve().parents[2]
PAGE = "docs/tutorial.md"


@pytest.fixture
def folder(tmp_path):
    *parts, test, last_test = blocks(PAGE, "python")
    (tmp_path / "failure_webhook.py").write_text("\n".join(parts))
    (tmp_path / "test_failure_webhook.py").write_text(f"{test}\n\n{last_test}")
    return tmp_path


@pytest.mark.slow
def test_the_greeter_starts_reloads_and_fails_as_shown(tmp_path):
    _, start, second_terminal, *_ = blocks(PAGE, "sh")
    first, changed, mistaken, _ = blocks(PAGE, "text")
    with Terminal(start, tmp_path) as dev:
        expect_as_shown(dev, first)
        dev.edit("greeter.py", "hello", "welcome")
        expect_as_shown(dev, changed)
        dev.edit("greeter.py", "event.name", "event.nmae")
        expect_as_shown(dev, mistaken)
        dev.edit("greeter.py", "event.nmae", "event.name")
        dev.expect("done, no writes")
        assert "would update ConfigMap default/world" in dev.second(second_terminal)


@pytest.mark.slow
def test_dev_shows_the_post_for_its_failed_run(folder):
    # A closed port on loopback: a POST that was really sent would fail the handler.
    commands = blocks(PAGE, "sh")[3].replace("https://chat.example", "http://127.0.0.1:1")
    files = {
        "failure_webhook.py": (folder / "failure_webhook.py").read_text(),
        "failed_run.yaml": blocks(PAGE, "yaml")[0],
    }
    with Terminal(commands, folder, files=files) as dev:
        expect_as_shown(dev, blocks(PAGE, "text")[-1].replace("chat.example", "127.0.0.1"))


def test_it_builds_the_first_example(folder):
    example = (ROOT / "examples/failure_webhook.py").read_text().partition("\n")[2]
    assert (folder / "failure_webhook.py").read_text().split() == example.split()


def test_its_tests_pass_outside_the_repository(folder):
    command = [sys.executable, "-m", "pytest", "test_failure_webhook.py"]
    done = subprocess.run(command, cwd=folder, env=clean_environment(), capture_output=True, text=True)
    assert "3 passed" in done.stdout, done.stdout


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
