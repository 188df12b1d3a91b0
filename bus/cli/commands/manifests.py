"""`kubereactor manifests`: a Deployment and the least roles that it needs."""

from typing import Annotated

import typer

from bus.cli.output import say
from bus.model.errors import UserError


def register(app: typer.Typer) -> None:
    app.command()(manifests)


def manifests(
    reactor: Annotated[str, typer.Argument(help="An installed name, module:attr, file.py, or `bridge`.")],
    image: Annotated[str, typer.Option(help="The container image.")] = "kubereactor",
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Deploy the reactor as a dry run.")] = False,
    require_approval: Annotated[
        bool,
        typer.Option("--require-approval", help="Deploy it so that destructive writes wait for a person."),
    ] = False,
) -> None:
    """Print a reactor's Deployment and roles, with the settings of this environment."""
    from bus.manifests import bundle
    from bus.manifests.yaml import as_yaml

    if image.split() != [image]:
        raise UserError(f"--image {image!r}: expected a name such as example/kubereactor:1.0")
    if reactor == "bridge" and dry_run:
        raise UserError("the bridge has no dry run: it never writes to the cluster")
    if require_approval and (dry_run or reactor == "bridge"):
        raise UserError("--require-approval is for a reactor that is no dry run: nothing else writes")
    flags = ["--dry-run"] * dry_run + ["--require-approval"] * require_approval
    objects, notes = (
        (bundle.for_bridge(image), []) if reactor == "bridge" else bundle.for_reactor(reactor, image, flags)
    )
    for note in notes:
        say(f"note: {note}", err=True)
    typer.echo(as_yaml(objects), nl=False)
