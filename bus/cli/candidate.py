"""What `kubereactor plan FILE.py` prints."""

import contextlib
import sys
import textwrap

from bus.admin.lookup import on_the_bus
from bus.admin.plans.plan import PlanFilter
from bus.admin.trials import candidate
from bus.admin.trials.differences import Difference, DifferenceTotals, Side
from bus.api import loader
from bus.cli.output import Format, json_array, say, say_table, say_writes
from bus.cli.progress import progress
from bus.model.text import object_title, one_line, title
from bus.store.streams import Store


def compare(spec: str, wanted: PlanFilter, *, summary: bool, output: Format) -> DifferenceTotals:
    totals, stdout = DifferenceTotals(), sys.stdout

    def note(text: str) -> None:
        say(one_line(text), err=True)

    async def show(store: Store) -> bool:
        # What the candidate prints must not end up in our JSON.
        with contextlib.redirect_stdout(sys.stderr), progress("trying") as report:
            async with candidate.trial(store, loader.find(spec), note) as trial:
                if running := trial.running:
                    note(f"comparing with {title(running.name, running.dry_run)}, version {running.version}")
                else:
                    note(f"no version of {trial.bound.name} is running, so all writes are listed")
                async for found in trial.differences(wanted, totals, report):
                    with contextlib.redirect_stdout(stdout):
                        if add:
                            add(found)
                        elif not summary:
                            _say_difference(found, is_compared=bool(running))
        return bool(running)

    with json_array() if output is Format.json else contextlib.nullcontext() as add:
        is_compared = on_the_bus(show)
    if output is Format.text:
        if not summary and (totals.different or totals.uncompared):
            say()
        _say_totals(totals, is_compared=is_compared, is_filtered=wanted.narrows)
    return totals


def _say_difference(found: Difference, *, is_compared: bool) -> None:
    if sys.stderr.isatty():
        # The line of progress is drawn again below.
        print("\r\x1b[K", end="", file=sys.stderr, flush=True)
    at_tick = ", at a tick" * (found.at_tick and found.kind != "schedule")
    say(one_line(object_title(found.kind, found.namespace, found.name) + at_tick))
    if found.problem:
        say(one_line(f"  not compared: {found.problem}"))
        return
    if is_compared:
        _say_side("running", found.running)
    _say_side("candidate", found.candidate)


def _say_side(version: str, side: Side | None) -> None:
    say(f"  {version}: {side.outcome if side else 'does not select it'}")
    if side:
        for text in filter(None, (side.explanation, side.error)):
            say(textwrap.indent(text, "    "))
        say_writes(side.writes, "would ", indent="    ")


def _say_totals(totals: DifferenceTotals, *, is_compared: bool, is_filtered: bool) -> None:
    if totals.writes:
        say_table(
            ("ONLY BY", "VERB", "KIND", "COUNT"),
            (
                (version, f"! {verb}" if destructive else verb, kind, count)
                for (version, verb, kind, destructive), count in sorted(totals.writes.items())
            ),
        )
    verdict = "decides differently on" if is_compared else "would write or fail on"
    say(
        f"the candidate {verdict} {totals.different:,} of {totals.tried:,}"
        + ", counting only what passes the filter" * is_filtered
        + f"; {totals.uncompared:,} could not be compared" * bool(totals.uncompared)
    )
