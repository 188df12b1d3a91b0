"""The demo as people get it without a checkout. pip fetches the locked versions from its index."""

import subprocess
import sys
from pathlib import Path

import pytest

from bus.sandbox import NatsServer
from tests.console.site import Client
from tests.demo.terminal import Job

ROOT = Path(__file__).parents[2]

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]


def wheel(folder):
    """By way of the source archive, so that a file missing from either shows."""
    subprocess.run([sys.executable, "-m", "build", "--outdir", folder / "dist", ROOT], check=True)
    [built] = (folder / "dist").glob("*.whl")
    return built


def last_commit(folder):
    if not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    return f"git+{ROOT.as_uri()}"


@pytest.mark.parametrize("source", [wheel, last_commit])
def test_the_demo_runs_outside_the_checkout(tmp_path, source):
    package, programs = source(tmp_path), tmp_path / "venv" / "bin"
    subprocess.run([sys.executable, "-m", "venv", programs.parent], check=True)
    install = [programs / "pip", "install", "--quiet", "--constraint", ROOT / "requirements.lock", package]
    subprocess.run(install, cwd=tmp_path, check=True)

    with Job([programs / "kubereactor", "demo"], tmp_path, {"PYTHONPATH": ""}) as demo:
        assert demo.wait() == 0
        assert demo.leftovers() == []
    assert "Every scene saw its result" in demo.output()

    with NatsServer(tmp_path / "bus") as nats:
        command = [programs / "kubereactor", "console", "--listen", "127.0.0.1:0"]
        with Job(command, tmp_path / "bus", {"PYTHONPATH": "", "NATS_URL": nats.url}) as console:
            client = Client(console.output)
            client.showing("/", "Nothing has run here yet")
            client.showing("/static/console.css", "--accent")
