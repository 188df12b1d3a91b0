"""Each built-in reactor has a file that `kubereactor publish` can try at once."""

import json
from pathlib import Path

import pytest

from bus.sandbox import wait_until

EVENTS = Path(__file__).resolve().parents[2] / "examples" / "events"


@pytest.mark.parametrize("name", ["validation", "recycling", "termination", "registration", "reporting"])
def test_the_reactor_would_write(stack, name):
    # No bridge runs, so the reactor gets no real object of another test.
    reactor = stack.spawn("run", name, env={"KUBEREACTOR_NAMESPACES": ""})
    wait_until(lambda: "working" in reactor.output(), "the reactor to start", 60)
    done = stack.cli("publish", EVENTS / f"{name}.yaml", "-o", "json")
    assert done.returncode == 0, done.stdout + done.stderr
    assert any(answer["writes"] for answer in json.loads(done.stdout) if answer["reactor"] == name)


def test_registration_goes_through_with_the_replies_in_its_file(stack):
    settings = {
        "KUBEREACTOR_REGISTRATION_CONFIG": "http://127.0.0.1:8099/proxy-agent-config.json",
        "KUBEREACTOR_REGISTRATION_METADATA_URL": "http://127.0.0.1:8099",
        "KUBEREACTOR_REGISTRATION_FALLBACK": "anywhere",
    }
    reactor = stack.spawn("run", "registration", env=settings | {"KUBEREACTOR_NAMESPACES": ""})
    wait_until(lambda: "working" in reactor.output(), "the reactor to start", 60)
    [answer] = json.loads(stack.cli("publish", EVENTS / "registration.yaml", "-o", "json").stdout)
    assert [write["verb"] for write in answer["writes"]] == ["http", "update", "report"]
