import signal

import pytest

from tests.dev.terminal import Terminal

REACTOR = """
from bus import Reactor

reactor = Reactor("quiet")
reactor.follows("v1", "Secret", by="metadata.annotations.secret", only=[])


@reactor.on("v1", "ConfigMap", annotations="secret", debounce=1)
async def handle(event, ctx):
    ctx.explain("it was looked at")


@reactor.finalizer("v1", "ConfigMap", name="acme.dev/tidy", namespace="default")
async def tidy(event, ctx): ...
"""
OBJECTS = """
{apiVersion: v1, kind: ConfigMap, metadata: {name: menu, annotations: {secret: key}}}
---
{apiVersion: v1, kind: Secret, metadata: {name: key}}
"""


@pytest.mark.slow
def test_relays_and_clean_ups_that_had_nothing_to_do_are_not_shown(tmp_path):
    files = {"quiet.py": REACTOR, "objects.yaml": OBJECTS}
    with Terminal("kubereactor dev quiet.py -f objects.yaml", tmp_path, files=files) as dev:
        dev.expect("handle ConfigMap default/menu.*it was looked at")
        dev.stop(signal.SIGINT)
    assert "follows-" not in dev.output() and "tidy ConfigMap" not in dev.output()
