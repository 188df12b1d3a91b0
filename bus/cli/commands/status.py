"""`kubereactor status`: whether it all works."""

import datetime
import sys
import textwrap
import zoneinfo
from typing import TYPE_CHECKING, Annotated

import msgspec
import typer

from bus.cli.commands.work import say_work
from bus.cli.output import Format, Output, say, say_json, say_table, separate_documents
from bus.model.errors import Unavailable
from bus.model.text import one_line, span_of_time, title

if TYPE_CHECKING:
    from bus.admin.health.profile import Profile
    from bus.admin.health.status import Planned, Status, WatchStatus
    from bus.store.streams import Store


_WORK_SHOWN = 10


def status(
    reactor: Annotated[
        str | None, typer.Argument(metavar="[REACTOR]", help="Show this one in detail.")
    ] = None,
    watch: Annotated[bool, typer.Option("--watch", help="Keep showing it until Ctrl-C.")] = False,
    plan: Annotated[bool, typer.Option("--plan", help="Total what the dry runs would do.")] = False,
    output: Output = Format.text,
) -> None:
    """Show whether all is well, then each reactor and watch. Exits 1 if something is unhealthy."""
    import asyncio

    from bus.admin.health import status as queries
    from bus.admin.health.profile import profiles
    from bus.admin.lookup import on_the_bus

    async def show(store: "Store", reader: queries.StatusReader) -> bool:
        if plan:
            planned = await queries.plan(store, reactor)
            begin()
            say_json(planned) if output is Format.json else _say_plan(planned)
            return True
        found = await reader.status(reactor)
        declared = await profiles(store, reactor) if reactor else []
        work = await reader.work.page(reactor=reactor, limit=_WORK_SHOWN) if reactor else None
        begin()
        if output is Format.json:
            say_json(msgspec.structs.asdict(found) | {"declared": declared, "work": work} if work else found)
        else:
            _say_status(found, declared)
            if work:
                say()
                say_work(work, f"kubereactor work --reactor {reactor}")
        return found.healthy

    def begin() -> None:
        if watch and output is Format.text:
            typer.echo("\x1b[H\x1b[2J" if sys.stdout.isatty() else "\n", nl=False)
        elif watch:
            separate_documents()

    async def show_as_asked(store: "Store") -> bool:
        reader = queries.StatusReader(store)
        healthy = await show(store, reader)
        while watch:
            await asyncio.sleep(1)
            try:
                await show(store, reader)
            except Unavailable as error:
                say(one_line(str(error)), err=True)
                reader = queries.StatusReader(store)
        return healthy

    raise typer.Exit(0 if on_the_bus(show_as_asked) else 1)


def _say_plan(planned: "list[Planned]") -> None:
    if planned:
        rows = ((each.reactor, each.verb, each.namespace or "-", each.count) for each in planned)
        say_table(("REACTOR", "VERB", "NAMESPACE", "COUNT"), rows)
    else:
        say("no dry run would write anything")


def _say_status(found: "Status", declared: "list[Profile]") -> None:
    say("healthy" if found.healthy else "unhealthy:")
    for problem in found.problems:
        say(one_line(f"  {problem}"))
    for note in found.notes:
        say(one_line(f"  note: {note.text}"))
    say()
    _say_reactors(found)
    for profile in declared:
        _say_profile(found, profile)
    if found.schedules:
        say()
        _say_schedules(found)
    if found.watches:
        say()
        _say_watches(found)
    say("\n" + one_line(f"bridges: {found.bridges}, leading: {found.leader or 'none'}"))


def _say_reactors(found: "Status") -> None:
    say_table(
        ("REACTOR", "STATE", "REPLICAS", "BACKLOG", "OLDEST", "TIMERS", "BLOCKED", "DEAD"),
        (
            (
                title(each.name, each.dry_run),
                each.state,
                each.replicas,
                each.backlog,
                span_of_time(each.oldest_waiting) if each.backlog else "-",
                each.timers,
                each.blocked,
                each.dead_letters,
            )
            for each in found.reactors
        ),
    )


def _say_schedules(found: "Status") -> None:
    say_table(
        ("SCHEDULE", "CRON", "LAST TICK", "NEXT TICK"),
        (
            (
                f"{title(each.reactor, each.dry_run)} {each.handler}",
                each.cron if each.zone == "UTC" else f"{each.cron} {each.zone}",
                _in_zone(each.last_tick, each.zone),
                _in_zone(each.next_tick, each.zone),
            )
            for each in found.schedules
        ),
    )


def _in_zone(time: str | None, zone: str) -> str:
    try:
        moment = datetime.datetime.fromisoformat(time or "").astimezone(zoneinfo.ZoneInfo(zone))
    except (ValueError, zoneinfo.ZoneInfoNotFoundError):
        return time or "-"
    return f"{moment:%Y-%m-%d %H:%M:%S}".removesuffix(":00")


def _say_watches(found: "Status") -> None:
    """The watches of a wildcard share a row for each state."""
    rows: dict[object, list[WatchStatus]] = {}
    for each in found.watches:
        key = (each.wildcard, each.namespace, each.selector, each.state) if each.wildcard else each.id
        rows.setdefault(key, []).append(each)
    say_table(
        ("WATCH", "NAMESPACE", "SELECTOR", "STATE", "HEARD", "RELISTS"),
        (
            (
                f"{each.wildcard} ({len(row)})" if row[1:] else f"{each.kind} {each.api_version}",
                each.namespace or "*",
                each.selector or "-",
                each.state,
                "-" if each.age is None else f"{span_of_time(each.age)} ago",
                sum(one.relists for one in row),
            )
            for row in rows.values()
            for each in [max(row, key=lambda one: one.age or 0)]
        ),
    )
    told = {each.watch for each in found.findings}
    for reason in dict.fromkeys(each.reason for each in found.watches if each.reason and each.id not in told):
        say(one_line(f"  {reason}"))


def _say_profile(found: "Status", profile: "Profile") -> None:
    [reactor] = (each for each in found.reactors if each.dry_run == profile.dry_run)
    say("\n" + one_line(f"{title(profile.name, profile.dry_run)}, version {reactor.version}"))
    replicas = (each for each in found.replicas if each.dry_run == profile.dry_run)
    parts = {
        "mode": [reactor.mode.value],
        "replicas": [f"{each.process}: {each.state}, version {each.version}" for each in replicas],
        "namespaces": [", ".join(profile.namespaces) or "all"],
        "handles": [f"{each.takes} ({each.handler})" for each in profile.handlers],
        "may write": [
            f"{each.kind} {each.api_version}{f' named {each.name}' if each.name else ''}"
            + (f" in {', '.join(each.namespaces)}" if {*each.namespaces} - {*profile.namespaces} else "")
            + f": {', '.join(each.verbs)}"
            for each in profile.may_write
        ],
    }
    for label, values in parts.items():
        for number, value in enumerate(values or ["none"]):
            lead = f"  {'' if number else label:12}"
            say(textwrap.fill(one_line(value), 80, initial_indent=lead, subsequent_indent=" " * 16))
