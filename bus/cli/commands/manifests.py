"""`kubereactor manifests`: a Deployment and the least roles that it needs."""

from typing import Annotated

import typer

from bus.cli.output import say
from bus.model.errors import UserError

_USUAL_IMAGE = "kubereactor"


def manifests(
    reactor: Annotated[str, typer.Argument(help="An installed name, module:attr, file.py, or `bridge`.")],
    image: Annotated[
        str | None, typer.Option(help="The container image.", show_default="kubereactor, or the chart's")
    ] = None,
    image_has: Annotated[
        list[str] | None,
        typer.Option(metavar="MODULE", help="A library that you added to the image. Can be repeated."),
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Deploy the reactor as a dry run.")] = False,
    require_approval: Annotated[
        bool,
        typer.Option("--require-approval", help="Deploy it so that destructive writes wait for a person."),
    ] = False,
    helm_values: Annotated[
        bool, typer.Option("--helm-values", help="Print a values file for the Helm chart instead.")
    ] = False,
    standalone: Annotated[
        bool, typer.Option("--standalone", help="Print one pod with its own NATS, which needs no install.")
    ] = False,
) -> None:
    """Print a reactor's Deployment and roles, with the settings of this environment."""
    from bus.files.writer import as_yaml
    from bus.manifests import bundle, chart, wide_roles

    if image is not None and image.split() != [image]:
        raise UserError(f"--image {image!r}: expected a name such as example/kubereactor:1.0")
    for module in image_has or ():
        if not all(part.isidentifier() for part in module.split(".")):
            raise UserError(f"--image-has {module!r}: expected a name as Python imports it, such as boto3")
    if reactor == "bridge" and dry_run:
        raise UserError("the bridge has no dry run: it never writes to the cluster")
    if require_approval and (dry_run or reactor == "bridge"):
        raise UserError("--require-approval is for a reactor that is no dry run: nothing else writes")
    if helm_values and reactor == "bridge":
        raise UserError("--helm-values is for a reactor: the chart has the bridge already")
    if standalone and reactor == "bridge":
        raise UserError("--standalone is for a reactor, whose pod then has the bridge too")
    if standalone and helm_values:
        raise UserError("give --standalone or --helm-values, not both: the chart is the full install")
    if reactor == "bridge":
        objects = bundle.for_bridge(image or _USUAL_IMAGE)
    else:
        shipment = bundle.shipment_of(
            reactor, for_chart=helm_values, is_standalone=standalone, image_has=image_has or ()
        )
        on_image = [] if image else bundle.notes_on_usual_image(shipment)
        for note in (*on_image, *shipment.notes, *wide_roles.notes_on(shipment.bound.declaration())):
            say(f"note: {note}", err=True)
        if helm_values:
            mode = "dry-run" if dry_run else "approval" if require_approval else None
            objects = [chart.values_of(shipment, image, mode)]
        else:
            flags = ["--dry-run"] * dry_run + ["--require-approval"] * require_approval
            objects = bundle.for_reactor(shipment, image or _USUAL_IMAGE, flags)
    # In ASCII, so that a shell which saves it in another encoding cannot change the code.
    typer.echo(as_yaml(objects, allow_unicode=False), nl=False)
