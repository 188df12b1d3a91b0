"""Runs the `kubereactor` command as a user would, against the scene's sandbox."""

import json
import subprocess
from typing import Any

from bus.sandbox import KUBEREACTOR, clean_environment
from reactors._demo.stage import SceneFailed, Stage


def run(stage: Stage, *args: str) -> str:
    done = _finished(stage, *args)
    if done.returncode:
        raise SceneFailed(f"kubereactor {' '.join(args)} exited with code {done.returncode}: {done.stderr}")
    return done.stdout


def listed(stage: Stage, *args: str) -> list[dict[str, Any]]:
    """Empty on failure too, since a command finds no streams until the first process has started."""
    done = _finished(stage, *args, "-o", "json")
    return [] if done.returncode else list(json.loads(done.stdout))


def _finished(stage: Stage, *args: str) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        [*KUBEREACTOR, *args],
        env=clean_environment(stage.box.env),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
