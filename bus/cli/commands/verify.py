"""`kubereactor verify`: faults for a reactor that has no test."""

import dataclasses
import shlex
from typing import Annotated

import typer

from bus.cli.output import Format, Output, say, say_json
from bus.model.errors import UserError
from bus.model.objects import Ref
from bus.model.text import one_line


def verify(
    reactor: Annotated[str, typer.Argument(metavar="FILE.py", help="Or module:attr, or an installed name.")],
    paths: Annotated[
        list[str] | None,
        typer.Argument(metavar="SAMPLE...", help="Manifests, webhook bodies, CloudEvents and replies."),
    ] = None,
    webhook: Annotated[
        str | None, typer.Option(metavar="HOOK", help="Which webhook gets the bodies, if it has several.")
    ] = None,
    ignore: Annotated[
        list[str] | None, typer.Option(metavar="FIELD", help="A field that may differ, such as status.seen.")
    ] = None,
    without: Annotated[list[str] | None, typer.Option(metavar="FAULT", help="A fault to leave out.")] = None,
    pairs: Annotated[int, typer.Option(min=0, help="Runs with two faults, for each story.")] = 0,
    budget: Annotated[int, typer.Option(min=1, help="The most runs with one fault, for each story.")] = 5000,
    seed: Annotated[int, typer.Option(help="Chooses the runs where not all are played.")] = 0,
    replay: Annotated[str, typer.Option(metavar="RUN", help="Play only this run of a report.")] = "",
    output: Output = Format.text,
) -> None:
    """Make stories of the samples, play each under every fault, and show the runs that end wrongly.

    It needs no servers and calls nothing real. Exits 1 on a finding, or if a handler fails with no fault.
    """
    from bus.api import loader
    from bus.cli.progress import progress
    from bus.verify import samples, stories
    from bus.verify.explore import Options, explore
    from bus.verify.play import Setup

    found = loader.find(reactor)
    bound = Setup(found, lambda _: None).bound
    given = samples.read(paths or [], bound, webhook)
    if given.others:
        names = ", ".join(f"{Ref.of(each)} ({each['apiVersion']})" for each in given.others[:5])
        more = f" and {len(given.others) - 5} more" * (len(given.others) > 5)
        say(one_line(f"no handler gets {names}{more}, so they are only there to be read"), err=True)
    numbered = list(enumerate(stories.stories_of(given, bound, lambda story: Setup(found, story)).items(), 1))
    chosen, _, faults = replay.partition("/")
    if replay and not (faults and (numbered := [each for each in numbered if str(each[0]) == chosen])):
        raise UserError(f"cannot replay {replay!r}: copy it from a report, as in 1/crash-after:7")
    options = Options(tuple(ignore or ()), tuple(without or ()), pairs, budget, seed, faults)
    flags = [*["--webhook", webhook or ""] * bool(webhook), *(f"--ignore={each}" for each in ignore or ())]
    command = shlex.join(["kubereactor", "verify", reactor, *(paths or ()), *flags, "--replay"])
    results, is_wrong = [], False
    for number, (title, story) in numbered:
        try:
            with progress(f"story {number}") as advance:
                report = explore(Setup(found, story), options, advance)
        except (AssertionError, ValueError) as error:
            # With no fault at all, a handler sets itself off for ever or makes a call that has no answer.
            results.append({"story": title, "error": str(error)})
            text, is_wrong = f"{title}: {error}", True
        else:
            for finding in report.findings:
                finding.replay = f"{number}/{finding.replay}"
            results.append({"story": title, **dataclasses.asdict(report)})
            text = report.text(lambda run: f"{command} {run}", title) + "\n" * bool(report.findings)
            is_wrong |= bool(report.findings or report.failing)
        if output is Format.text:
            say(text)
    if output is Format.json:
        say_json(results)
    raise typer.Exit(int(is_wrong))
