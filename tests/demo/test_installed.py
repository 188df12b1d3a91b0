"""The demo as people get it without a checkout. pip fetches the locked versions from its index."""

import subprocess
import sys
from pathlib import Path

import pytest

from bus.sandbox import NatsServer
from tests.console.site import Client
from tests.demo.terminal import Job

ROOT = Path(__file__).parents[2]
OUTSIDE = {"PYTHONPATH": "", "PYTHONDONTWRITEBYTECODE": ""}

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


# pip makes a wheel of a commit too, so only one of them has to play every scene.
@pytest.mark.parametrize(
    ("source", "scenes"), [(wheel, []), (last_commit, ["validation"])], ids=["wheel", "git"]
)
def test_the_demo_runs_outside_the_checkout(tmp_path, source, scenes):
    package, programs = source(tmp_path), tmp_path / "venv" / "bin"
    subprocess.run([sys.executable, "-m", "venv", programs.parent], check=True)
    # Most of the bytecode would be for the Kubernetes client's generated classes, which nothing imports.
    install = [
        programs / "pip",
        "install",
        "--quiet",
        "--no-compile",
        "-c",
        ROOT / "requirements.lock",
        package,
    ]
    subprocess.run(install, cwd=tmp_path, check=True)

    with Job([programs / "kubereactor", "demo", *scenes], tmp_path, OUTSIDE) as demo:
        assert demo.wait() == 0
        assert demo.leftovers() == []
    assert "Every scene saw its result" in demo.output()

    with NatsServer(tmp_path / "bus") as nats:
        command = [programs / "kubereactor", "console", "--listen", "127.0.0.1:0"]
        with Job(command, tmp_path / "bus", OUTSIDE | {"NATS_URL": nats.url}) as console:
            client = Client(console.output)
            client.showing("/", "Nothing has run here yet")
            client.showing("/static/console.css", "--accent")
