"""`kubereactor log`: what reactors wrote."""

from typing import TYPE_CHECKING, Annotated

import typer

from bus.cli.commands.why import say_journal_row
from bus.cli.options import OnlyNamespace
from bus.cli.output import Format, Output, say, say_item, say_json, say_writes
from bus.cli.progress import progress
from bus.model.errors import Unavailable, UserError
from bus.model.stored import Write
from bus.model.text import one_line, title

if TYPE_CHECKING:
    from bus.admin.journal.activity import LogFilter, LoggedWrite
    from bus.store.streams import Store

_LEADS = {"planned": "would ", "failed": "failed to ", "sent": "set out to "}


def log(
    since: Annotated[
        str | None, typer.Option(metavar="DURATION|TIME", help="Such as 2h, or 2026-01-31T09:00:00Z.")
    ] = None,
    reactor: Annotated[str | None, typer.Option(help="Only those of this reactor.")] = None,
    namespace: OnlyNamespace = None,
    destructive: Annotated[bool, typer.Option("--destructive", help="Only destructive writes.")] = False,
    dry_runs: Annotated[bool, typer.Option("--dry-runs", help="Also what dry runs would write.")] = False,
    diff: Annotated[bool, typer.Option("--diff", help="Show what each write changed.")] = False,
    limit: Annotated[int, typer.Option(min=1, max=2000, help="Show the latest so many.")] = 100,
    before: Annotated[
        str | None, typer.Option(metavar="CURSOR", help="Go on with older writes, as the last line says.")
    ] = None,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Show attempts as they end, until Ctrl-C.")
    ] = False,
    output: Output = Format.text,
) -> None:
    """List what reactors wrote, oldest first."""
    from bus.admin.journal import activity
    from bus.admin.lookup import on_the_bus

    wanted = activity.LogFilter(
        since=activity.moment(since, "--since") if since is not None else 0,
        reactor=reactor,
        namespace=namespace or None,
        destructive=destructive,
        dry_runs=dry_runs,
    )
    if follow and (since or before):
        raise UserError("--follow shows only what is yet to come, so it takes neither --since nor --before")
    if follow:
        on_the_bus(lambda store: _follow(store, wanted, output))
        return
    with progress("searching") as report:
        page = on_the_bus(
            lambda store: activity.page(store, wanted, cursor=before, limit=limit, on_progress=report)
        )
    if output is Format.json:
        say_json(page.writes[::-1])
    else:
        for write in reversed(page.writes):
            _say_write(write, diff)
        if not page.writes:
            say("no writes", err=True)
    if page.next:
        say(f"for older writes, add --before {page.next}", err=True)


def _say_write(write: "LoggedWrite", with_diff: bool) -> None:
    shown = Write(
        write.verb, write.kind, write.namespace, write.name, None, write.diff * with_diff, write.reason
    )
    lead = f"{write.at} {title(write.reactor, write.dry_run)}: {_LEADS.get(write.result, '')}"
    say_writes([shown], lead, indent="")
    if write.approved_by:
        say(one_line(f"    approved by: {write.approved_by}"))
    if write.result == "failed" or write.verb == "refuse":
        say(one_line(f"    {write.explanation}"))


async def _follow(store: "Store", wanted: "LogFilter", output: Format) -> None:
    import asyncio

    from bus.admin.journal.attempts import Attempts

    attempts, complaint = Attempts(store, wanted), ""
    await attempts.start()
    say("following; Ctrl-C ends it", err=True)
    while True:
        try:
            async for attempt in attempts:
                complaint = ""
                say_item(attempt) if output is Format.json else say_journal_row(attempt)
        except Unavailable as error:
            if complaint != (complaint := str(error)):
                say(one_line(complaint), err=True)
            await asyncio.sleep(1)
