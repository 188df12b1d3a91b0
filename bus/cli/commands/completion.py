"""`kubereactor completion`: the script with which a shell completes commands and options.

Typer offers completion only with options of its own, which write to the shell's start-up files. So this
module, and no other, uses its private ones.
"""

import enum
from typing import Annotated

import typer

from bus.cli.commands import COMPLETING


class Shell(enum.StrEnum):
    bash = "bash"
    zsh = "zsh"
    fish = "fish"


def register_shells() -> None:
    """Lets the command answer a shell that asks for completions."""
    from typer._completion_classes import completion_init

    completion_init()


def completion(shell: Annotated[Shell, typer.Argument(metavar="bash|zsh|fish")]) -> None:
    """Print the script that completes commands and options. Completing never contacts a server.

    \b
    Load it in your shell's start-up file:
      bash: eval "$(kubereactor completion bash)"
      zsh:  eval "$(kubereactor completion zsh)"     # after compinit
      fish: kubereactor completion fish | source
    """
    from typer._completion_shared import get_completion_script

    typer.echo(get_completion_script(prog_name="kubereactor", complete_var=COMPLETING, shell=shell.value))
