"""`kubereactor trigger`, `pause`, `resume` and `forget`."""

from typing import TYPE_CHECKING, Annotated

import typer

from bus.cli.options import ReactorName, WhichInstance
from bus.cli.output import say
from bus.cli.progress import progress
from bus.model.errors import UserError
from bus.model.text import counted, one_line, title

if TYPE_CHECKING:
    from bus.store.streams import Store


def trigger(
    kind: Annotated[str | None, typer.Argument(metavar="[KIND]")] = None,
    path: Annotated[str | None, typer.Argument(metavar="[NAMESPACE/NAME]")] = None,
    every: Annotated[bool, typer.Option("--all", help="Every object, or every one of KIND.")] = False,
    to: Annotated[str | None, typer.Option(metavar="REACTOR", help="Only this reactor.")] = None,
    namespace: Annotated[
        str | None,
        typer.Option("--namespace", "-n", help="The object's namespace, or with --all the only one."),
    ] = None,
    schedule: Annotated[
        str | None, typer.Option(metavar="HANDLER", help="Run a tick of this scheduled handler now.")
    ] = None,
    of_dry_run: WhichInstance = None,
) -> None:
    """Have reactors look at real objects again, or run a tick, for real."""
    from bus.admin import instances
    from bus.admin.health import schedules
    from bus.admin.lookup import on_the_bus
    from bus.admin.steering import control

    if schedule and (path or every or namespace):
        raise UserError("--schedule runs the whole tick, or takes one NAMESPACE/NAME without a kind")
    if kind and not (path or schedule) and "/" in kind:
        kind, _, path = kind.partition("/")
    if not schedule and every == bool(path):
        raise UserError("give KIND NAMESPACE/NAME, --all with or without a KIND, or --schedule HANDLER")

    async def wake(store: "Store") -> None:
        with progress("triggering") as report:
            if schedule:
                woken = await schedules.trigger(store, schedule, kind, to, report, of_dry_run=of_dry_run)
            else:
                woken = await control.trigger(store, kind, path, to, namespace, report, of_dry_run=of_dry_run)
        for reactor, count in woken.items():
            say(f"{reactor}: {count} to look at")
        if not woken:
            say("no objects are on the bus")
        for line in await instances.delays(store, woken):
            say(line, err=True)

    on_the_bus(wake)


def pause(reactor: ReactorName, of_dry_run: WhichInstance = None) -> None:
    """Stop a reactor from starting work, across restarts. Its events wait."""
    from bus.admin.lookup import on_the_bus
    from bus.admin.steering import control

    on_the_bus(lambda store: control.set_paused(store, reactor, True, of_dry_run))
    say(f"{title(reactor, bool(of_dry_run))} is paused")


def resume(
    reactor: ReactorName,
    rearm: Annotated[
        bool, typer.Option("--rearm", help="Also end the approvals that its hourly ceiling imposed.")
    ] = False,
    of_dry_run: WhichInstance = None,
) -> None:
    """Let a paused reactor work again."""
    from bus.admin.lookup import on_the_bus
    from bus.admin.plans import approvals
    from bus.admin.steering import control

    if rearm and of_dry_run:
        raise UserError("--rearm is for the armed instance: a dry run has no ceiling")
    if rearm:
        of_dry_run = False
        waiting = on_the_bus(lambda store: approvals.rearm(store, reactor))
        going = counted(waiting, "waiting write goes", "waiting writes go")
        say(f"{reactor} is armed again; {going} ahead, up to its ceiling")
    on_the_bus(lambda store: control.set_paused(store, reactor, False, of_dry_run))
    say(f"{title(reactor, bool(of_dry_run))} is resumed")


def forget(
    reactor: ReactorName,
    only_dry_run: Annotated[bool, typer.Option("--only-dry-run", help="Keep the armed reactor.")] = False,
    release: Annotated[
        bool, typer.Option("--release", help="First take its finalizers off, without any clean-up.")
    ] = False,
) -> None:
    """Remove a retired reactor's watches, consumers and records. Refuses to strand objects."""
    from bus.admin.lookup import on_the_bus
    from bus.admin.steering import control

    for ref in on_the_bus(lambda store: control.forget(store, reactor, only_dry_run, release)):
        say(one_line(f"released {ref}"))
    say(f"forgot {'the dry run of ' * only_dry_run}{reactor}; its state, dead letters and journal are kept")
