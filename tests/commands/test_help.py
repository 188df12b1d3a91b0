"""Help, the version and shell completion."""

import os
import shlex
import socket
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
import typer
from typer.testing import CliRunner

from bus.cli import app, help
from bus.sandbox import clean_environment

ROOT = typer.main.get_group(app.build())
INSTALLED = {each.name for each in app._entry_points()}
BUILT_IN = [name for name in ROOT.list_commands(None) if name not in INSTALLED]
PATHS = [
    [name, *word.split()]
    for name in ROOT.list_commands(None)
    for word in ("", *getattr(ROOT.commands[name], "commands", ()))
]


def shown(*args):
    result = CliRunner().invoke(app.build(), args, prog_name="kubereactor")
    assert result.exit_code == 0, result.output
    return result.output


def test_every_command_has_one_group():
    listed = [name for group in help.GROUPS.values() for name in group]
    assert sorted(listed) == BUILT_IN
    text = shown("-h")
    ours, _, theirs = text.partition(f"{help.INSTALLED}:")
    assert all(f"\n  {name} " in ours and help.HELP[name].summary in ours for name in BUILT_IN)
    assert INSTALLED and all(f"\n  {name} " in theirs for name in INSTALLED)
    assert max(map(len, text.splitlines())) <= 80


@pytest.mark.parametrize("path", PATHS, ids=" ".join)
def test_help_fits_80_columns_and_has_an_example(path):
    text = shown(*path, "-h")
    assert text == shown(*path, "--help")
    assert max(map(len, text.splitlines())) <= 80
    assert path[0] in INSTALLED or f"kubereactor {' '.join(path)}" in text.partition("Examples:")[2]


@pytest.mark.parametrize(
    "line", [f"{name} {example}" for name in BUILT_IN for example in help.HELP[name].examples]
)
def test_an_example_parses(line):
    command, words = ROOT, shlex.split(line)
    while hasattr(command, "commands"):
        command = command.commands[words.pop(0)]
    assert not command.make_context("example", words).args


def test_the_version_is_the_projects():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    assert shown("--version") == f"kubereactor {project['version']}\n"


def test_run_and_bridge_load_no_other_command_and_no_help():
    script = (
        "import sys, typer; from bus.cli import app\n"
        "root = typer.main.get_group(app.build())\n"
        "for name in ('run', 'bridge'): root.resolve_command(root.make_context('k', [name]), [name])\n"
        "print(*sorted(name for name in sys.modules if name.startswith('bus.cli.')))"
    )
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert loaded == ["bus.cli.app", "bus.cli.commands", "bus.cli.commands.serve"]


def test_bash_completes_without_a_server_or_another_packages_code(tmp_path):
    (info := tmp_path / "other-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: other\nVersion: 1\n")
    (info / "entry_points.txt").write_text(f"[{app.ENTRY_POINT_GROUP}]\nstamp = stamping:main\n")
    (tmp_path / "stamping.py").write_text("open('imported', 'w')")
    wanted = {
        "sta": "stamp state status",
        "--v": "--version",
        "dead re": "replay",
        "run x --d": "--dry-run",
        "status -o y": "yaml",
        "runs --job": "--job-set --job",
        "completion z": "zsh",
        "pause t": "",
    }
    script = """
        eval "$(kubereactor completion bash)"
        function=$(complete -p kubereactor | sed 's/.*-F \\([^ ]*\\).*/\\1/')
        for line; do
            COMP_WORDS=(kubereactor $line); COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
            $function kubereactor; echo "${COMPREPLY[*]}"
        done"""
    with socket.create_server(("127.0.0.1", 0)) as nats:
        env = clean_environment({"NATS_URL": f"nats://127.0.0.1:{nats.getsockname()[1]}"})
        env |= {"PATH": f"{Path(sys.executable).parent}:{os.defpath}", "PYTHONPATH": str(tmp_path)}
        command = ["bash", "--norc", "-c", script, "bash", *wanted]
        done = subprocess.run(command, env=env, cwd=tmp_path, capture_output=True, text=True, timeout=120)
        nats.setblocking(False)
        with pytest.raises(BlockingIOError):
            nats.accept()
    assert (dict(zip(wanted, done.stdout.splitlines(), strict=True)), done.stderr) == (wanted, "")
    assert not (tmp_path / "imported").exists()
