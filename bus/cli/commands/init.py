"""`kubereactor init`: a first reactor."""

from pathlib import Path
from typing import Annotated

import typer

from bus.cli.output import say


def init(
    name: Annotated[str, typer.Argument(help="Up to 40 lower-case letters, digits and dashes.")],
    package: Annotated[
        bool, typer.Option("--package", help="Write a project with an image and CI into the folder NAME.")
    ] = False,
) -> None:
    """Write a working reactor, its test and a sample object into the current folder."""
    from bus.dev import scaffold

    if package:
        say(f"Wrote the project {scaffold.write_package(name, Path())}. Next:")
        say(f"  cd {name}")
        say("  pip install -e '.[test]'")
        say("  pytest")
        say(f"  kubereactor dev {name} --apply sample.yaml")
        return
    files = scaffold.write(name, Path())
    say(f"Wrote {files.reactor}, {files.test} and {files.sample}. Next:")
    say(f"  pytest {files.test}")
    say(f"  kubereactor verify {files.reactor} {files.sample}")
    say(f"  kubereactor dev {files.reactor} --apply {files.sample}")
