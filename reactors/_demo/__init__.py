"""`kubereactor demo`: each reactor at work on local servers."""

from typing import Annotated

import typer

from bus.cli.plugin import UserError, say


def demo(
    scenes: Annotated[list[str] | None, typer.Argument(metavar="[SCENE]...", help="Default: all.")] = None,
    console: Annotated[
        bool, typer.Option("--console", help="Keep a busy cluster running behind the web console instead.")
    ] = False,
) -> None:
    """Show the reactors at work in a sandbox. Exits 0 only if every scene saw its result."""
    from bus.sandbox import Sandbox, interrupt_on_termination
    from reactors._demo import tour
    from reactors._demo.show import find_scenes, perform

    if console and scenes:
        raise UserError("--console plays no scenes: give one or the other")
    interrupt_on_termination()
    chosen = find_scenes(scenes or ())
    try:
        say("Starting etcd, kube-apiserver and nats-server on loopback ...")
        with Sandbox() as box:
            if console:
                tour.run(box)
            failed = perform(box, chosen)
    except KeyboardInterrupt as error:
        say("Interrupted. Everything is stopped.", err=True)
        raise typer.Exit(0 if console else 130) from error
    if failed:
        say(f"\nFailed: {', '.join(failed)}.", err=True)
        raise typer.Exit(1)
    say("\nEvery scene saw its result. Everything is stopped.")
