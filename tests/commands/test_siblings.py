"""`manifests` ships one file, so it refuses one that needs another of its folder."""

import subprocess

import pytest

from bus.sandbox import KUBEREACTOR, clean_environment

REACTOR = """
from bus import Reactor
reactor = Reactor("mine")
@reactor.on("v1", "ConfigMap")
async def look(event, ctx): ...
"""


def manifests(folder, start):
    for name in ("helper.py", "json.py", "package/__init__.py", "plain/part.py", "charts/values.yaml"):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text("value = 1\n")
    (folder / "mine.py").write_text(start + REACTOR)
    command = [*KUBEREACTOR, "manifests", "mine.py"]
    return subprocess.run(command, cwd=folder, env=clean_environment(), capture_output=True, text=True)


@pytest.mark.parametrize(
    ("start", "cause"),
    [
        ("import os, helper", "mine.py:1 imports helper"),
        ("from package import value", "mine.py:1 imports package"),
        ("def later():\n    import plain.part", "mine.py:2 imports plain"),
        ("import importlib\nimportlib.import_module('helper')", "mine.py imports helper"),
    ],
)
def test_a_file_that_needs_a_sibling_is_refused(tmp_path, start, cause):
    done = manifests(tmp_path, start)
    assert (done.returncode, done.stdout) == (2, "")
    assert cause in done.stderr


@pytest.mark.parametrize(
    "start",
    [
        "import json\ndef later():\n    import charts, only_in_the_image",
        "from typing import TYPE_CHECKING\nif TYPE_CHECKING:\n    import helper",
        "try:\n    import helper\nexcept ImportError:\n    helper = None",
    ],
)
def test_a_file_that_runs_alone_is_shipped(tmp_path, start):
    done = manifests(tmp_path, start)
    assert "kind: Deployment" in done.stdout, done.stderr
