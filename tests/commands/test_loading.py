"""Finding a user's reactors and installed commands."""

import subprocess
import sys
from pathlib import Path

import pytest

from bus.sandbox import clean_environment

SCRIPT = [Path(sys.executable).with_name("kubereactor")]
MODULE = [sys.executable, "-m", "bus"]
REACTOR = """
import bus
from reactors import helper

reactor = bus.Reactor(helper.NAME)

@reactor.on("v1", "ConfigMap")
async def handle(event, ctx):
    pass
"""


def run(command, folder, *args):
    return subprocess.run(
        [*command, *args], cwd=folder, env=clean_environment(), capture_output=True, text=True, input=""
    )


@pytest.mark.slow
@pytest.mark.parametrize("command", [SCRIPT, MODULE], ids=["script", "module"])
@pytest.mark.parametrize("regular", [True, False], ids=["with __init__", "without"])
def test_a_users_reactors_folder_works_beside_the_built_in_one(tmp_path, command, regular):
    files = {"mine": REACTOR, "reporting": REACTOR, "helper": "NAME = 'my-own'"}
    if regular:
        files |= {"__init__": "NAME = 'my-own'", "helper": "from reactors import NAME"}
    (tmp_path / "reactors").mkdir()
    for name, text in files.items():
        (tmp_path / "reactors" / f"{name}.py").write_text(text)
    for spec, name in [
        ("reactors.mine:reactor", "my-own"),
        ("reactors.reporting:reactor", "my-own"),
        ("reporting", "reporting"),
        ("reactors.validation.reactor:reactor", "validation"),
    ]:
        done = run(command, tmp_path, "manifests", spec)
        assert f"kubereactor-{name}" in done.stdout, done.stderr
    assert "0 valid" in run(command, tmp_path, "check", "-").stdout


@pytest.fixture
def installed(tmp_path):
    """A folder in which `python -m bus` finds three more commands. Importing `noisy` says so."""
    info = tmp_path / "extra-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: extra\nVersion: 1\n")
    (info / "entry_points.txt").write_text(
        "[kubereactor.commands]\nhello = noisy:hello\nbroken = absent:main\nodd = noisy:odd\n"
    )
    (tmp_path / "noisy.py").write_text(
        "print('imported')\ndef hello(name: str):\n 'Greets.'\n print('hello', name)\nodd = 1"
    )
    return tmp_path


def test_an_installed_command_is_loaded_only_when_asked_for(installed):
    assert run(MODULE, installed, "hello", "you").stdout == "imported\nhello you\n"
    for other in ("run", "status", "check"):
        assert run(MODULE, installed, other, "--help").stdout.startswith(f"Usage: kubereactor {other}")


def test_a_broken_command_names_its_cause_and_harms_no_other(installed):
    listing = run(MODULE, installed, "--help").stdout
    assert ("Greets." in listing, listing.count("Cannot be loaded")) == (True, 2)
    done = run(MODULE, installed, "broken", "--any", "thing")
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "No module named 'absent'" in done.stderr


def test_run_imports_no_other_command(tmp_path):
    report = "import atexit, sys; atexit.register(lambda: print(*sys.modules))"
    modules = run([sys.executable, "-c", f"{report}; from bus.cli.app import main; main()"], tmp_path, "run")
    loaded = modules.stdout.split()
    assert [name for name in loaded if name.startswith("bus.cli.commands.")] == ["bus.cli.commands.serve"]
    assert not {"reactors", "yaml", "rich", "pydantic", "importlib.metadata"} & set(loaded)
