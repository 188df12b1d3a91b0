"""`manifests` ships one file, so it refuses one that needs another of its folder, or a library."""

import subprocess
from importlib import metadata

import pytest

from bus.manifests import image_modules
from bus.manifests.imports import require_libraries
from bus.model.errors import UserError
from bus.sandbox import KUBEREACTOR, clean_environment
from tests.deploy.generated import ROOT

REACTOR = """
from bus import Reactor
reactor = Reactor("mine")
@reactor.on("v1", "ConfigMap")
async def look(event, ctx): ...
"""


def manifests(folder, start, *flags):
    for name in ("helper.py", "json.py", "package/__init__.py", "plain/part.py", "charts/values.yaml"):
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text("value = 1\n")
    (folder / "mine.py").write_text(start + REACTOR)
    command = [*KUBEREACTOR, "manifests", "mine.py", *flags]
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
        "from typing import TYPE_CHECKING\nif TYPE_CHECKING:\n    import helper",
        "try:\n    import helper\nexcept ImportError:\n    helper = None",
    ],
)
def test_a_file_that_runs_alone_is_shipped(tmp_path, start):
    done = manifests(tmp_path, start)
    assert "kind: Deployment" in done.stdout, done.stderr


def test_a_library_is_refused_until_the_image_is_said_to_have_it(tmp_path):
    start = "import json, pytest\ndef later():\n    import charts"
    done = manifests(tmp_path, start, "--image", "example/own:1")
    assert (done.returncode, done.stdout) == (2, "")
    assert "mine.py:1 imports pytest, charts, which kubereactor's image lacks" in done.stderr
    done = manifests(tmp_path, start, *done.stderr.rpartition(" add ")[2].split())
    assert "kind: Deployment" in done.stdout, done.stderr


@pytest.mark.parametrize(
    ("code", "lacking"),
    [
        ("import os.path, yaml, bus\nfrom kubernetes.client import V1Pod\nfrom pydantic import *", None),
        ("from __future__ import annotations\nimport reactors.validation", None),
        ("from opentelemetry import metrics\nimport google\nfrom google.protobuf import any_pb2", None),
        ("with contextlib.suppress(ImportError):\n    import boto3", None),
        ("try:\n    import ujson\nexcept ImportError:\n    import json", None),
        ("try:\n    import ujson\nexcept ImportError:\n    import simplejson", "simplejson"),
        ("with contextlib.suppress(KeyError):\n    import boto3", "boto3"),
        ("class A:\n    async def f(self):\n        from boto3.session import Session", "boto3"),
        ("from google.cloud import storage", "google.cloud.storage"),
        ("import opentelemetry.instrumentation.requests", "opentelemetry.instrumentation"),
        ("import rattler, pip, telnetlib", "rattler, pip, telnetlib"),
    ],
)
def test_what_the_image_lacks_is_named(tmp_path, code, lacking):
    (file := tmp_path / "mine.py").write_text(code)
    if lacking:
        with pytest.raises(UserError, match=f"imports {lacking}, which"):
            require_libraries(file, ())
    require_libraries(file, lacking.split(", ") if lacking else ())


def test_the_list_of_the_images_modules_follows_the_lock():
    lines = (ROOT / "requirements.lock").read_text().splitlines()
    names = {line.partition("==")[0] for line in lines if "== 'win32'" not in line} - {"py-rattler"}
    files = [file for name in names for file in metadata.files(name) if file.suffix == ".py"]
    held = {".".join(file.with_suffix("").parts) for file in files if file.parts[0] != ".."}
    lacking = {image_modules.missing_part(each) for each in held} - {None}
    assert {each for each in lacking if not each.rpartition(".")[2].startswith("_")} == set()
    listed = [f"{top}.{part}" for top, parts in image_modules.PARTS.items() for part in parts.split()]
    for name in (*image_modules.LIBRARIES, *listed):
        assert any(f"{each}.".startswith(f"{name}.") for each in held), name
