"""The processes of the Procfile. The one beside this module is a link, so that wheels hold a copy."""

import subprocess
from collections.abc import Mapping
from pathlib import Path

from honcho.environ import parse_procfile

PROCFILE = Path(__file__).with_name("Procfile")


def commands(env: Mapping[str, str]) -> dict[str, list[str]]:
    """The arguments that each process passes to `kubereactor`, once a shell with `env` has expanded them."""
    expanded = {}
    for name, line in parse_procfile(PROCFILE.read_text()).processes.items():
        arguments = line.partition("kubereactor ")[2]
        words = subprocess.check_output(["/bin/sh", "-c", f'printf "%s\\n" {arguments}'], env=env, text=True)
        expanded[name] = words.splitlines()
    return expanded


def armed_commands() -> dict[str, list[str]]:
    return commands({f"KUBEREACTOR_ARM_{name.upper()}": "true" for name in commands({})})
