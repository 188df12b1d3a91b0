"""`kubereactor completion`: the script with which a shell completes commands and options."""

import enum
from typing import Annotated

import typer

from bus.cli.commands import COMPLETING


class Shell(enum.StrEnum):
    bash = "bash"
    zsh = "zsh"
    fish = "fish"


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
