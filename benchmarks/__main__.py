"""Runs the scenarios on one sandbox, alternating the contenders."""

import compileall
import functools
import json
import os
import platform
import tempfile
import time
from collections.abc import Callable
from importlib import metadata
from pathlib import Path
from typing import Annotated

import typer

from benchmarks import admission, go, heavy, report, scenarios, verifying, website
from benchmarks.arena import BARE, CONTENDERS, DURABLE, GO, OURS
from benchmarks.rounds import Rounds, Run, Runs
from benchmarks.scenarios import AUDITED_ACCOUNT, Figures, Sizes
from bus.cli.output import say
from bus.sandbox import Sandbox, interrupt_on_termination
from bus.sandbox.binaries import FetchFailed

_CLEAN_UP_SECONDS = 45
_AUDITED_USER = "system:serviceaccount:{}:{}".format(*AUDITED_ACCOUNT)
_RBAC = "rbac.authorization.k8s.io"


def main(
    only: Annotated[list[str] | None, typer.Argument(help="Scenarios; by default all.")] = None,
    repeats: Annotated[int, typer.Option(min=1, help="Rounds, as far as the time allows.")] = 5,
    minutes: Annotated[float, typer.Option(min=1, help="Stop by then, and report what was measured.")] = 15,
    fire_and_forget: Annotated[bool, typer.Option(help="Also measure kopf's on.event handlers.")] = True,
    with_go: Annotated[
        bool, typer.Option("--go/--no-go", help="Also build and measure a Go controller.")
    ] = True,
    tiny: Annotated[bool, typer.Option("--tiny", help="A few objects: only shows that it runs.")] = False,
    json_file: Annotated[
        Path | None, typer.Option("--json", help="Write the JSON here, not to stdout.")
    ] = None,
    chart: Annotated[Path | None, typer.Option(help="Write an SVG chart here.")] = None,
) -> None:
    interrupt_on_termination()
    limits, notes = [BARE], []
    if with_go and "status_writer" in (only or ["status_writer"]):
        try:
            go.controller()
            limits.append(GO)
        except FetchFailed as error:
            notes.append(f"the Go controller is left out, for want of Debian's Go and client-go: {error}")
    deadline = time.monotonic() + 60 * minutes - _CLEAN_UP_SECONDS
    # An installed package has its bytecode, as kopf does here; a checkout may not.
    for package in ("bus", "reactors", "benchmarks"):
        compileall.compile_dir(Path(__file__).parents[1] / package, quiet=1)
    sizes = scenarios.TINY if tiny else Sizes()
    with tempfile.TemporaryDirectory() as folder:
        audit_log = Path(folder, "audit.log")
        runs = _runs(sizes, CONTENDERS if fire_and_forget else (OURS, DURABLE), limits, audit_log)
        if unknown := set(only or ()) - set(runs):
            raise typer.BadParameter(f"{', '.join(unknown)}: the scenarios are {', '.join(runs)}")
        with Sandbox(_audit_flags(audit_log)) as box:
            _let_the_audited_account_work(box)
            rounds = Rounds(box, deadline)
            rounds.measure({name: runs[name] for name in runs if name in (only or runs)}, repeats)
    machine = {"cores": os.cpu_count(), "python": platform.python_version(), "kopf": metadata.version("kopf")}
    result = {"machine": machine, "sizes": vars(sizes), **report.summary(rounds.samples)}
    result["notes"] = notes + rounds.notes
    report.say_summary(result)
    if json_file:
        json_file.write_text(json.dumps(result, indent=2) + "\n")
    else:
        say("\n" + json.dumps(result))
    if chart:
        chart.write_text(report.chart(result))
    if not rounds.complete:
        raise typer.Exit(1)


def _runs(sizes: Sizes, contenders: tuple[str, ...], limits: list[str], audit_log: Path) -> Runs:
    """The most important come first, in case the time runs out."""

    def compared(scenario: Callable[..., Figures], among: tuple[str, ...]) -> dict[str, Run]:
        return {who: functools.partial(scenario, contender=who, sizes=sizes) for who in among}

    def alone(scenario: Callable[..., Figures], **more: Path) -> dict[str, Run]:
        return {OURS: functools.partial(scenario, sizes=sizes, **more)}

    return {
        "status_writer": compared(scenarios.status_writer, (OURS, DURABLE, *limits)),
        "slow_disk": alone(scenarios.slow_disk),
        "website": compared(website.api_calls_of_website, (OURS, DURABLE)),
        "verify": alone(verifying.verify_website),
        "admission": alone(admission.admission),
        "capacity": compared(scenarios.capacity, (OURS, DURABLE)),
        "head_to_head": compared(scenarios.head_to_head, contenders),
        "one_pod": compared(scenarios.one_pod, (OURS, DURABLE)),
        "growth": alone(scenarios.growth),
        "idle": alone(scenarios.idle),
        "cold_start": compared(scenarios.cold_start, contenders),
        "scale_out": alone(scenarios.scale_out),
        "validation": alone(scenarios.validation, audit_log=audit_log),
        "tracing": alone(scenarios.tracing),
        "followed_secret": alone(heavy.followed_secret),
        "large_objects": alone(heavy.large_objects),
        "stopped_reactors": alone(heavy.stopped_reactors),
        "restarts": alone(heavy.restarts),
    }


def _audit_flags(log: Path) -> list[str]:
    rules = [{"level": "Metadata", "users": [_AUDITED_USER], "omitStages": ["RequestReceived"]}]
    policy = log.with_name("policy.json")
    policy.write_text(json.dumps({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": rules}))
    return [f"--audit-policy-file={policy}", f"--audit-log-path={log}"]


def _let_the_audited_account_work(box: Sandbox) -> None:
    box.api.create(
        {
            "apiVersion": f"{_RBAC}/v1",
            "kind": "ClusterRoleBinding",
            "metadata": {"name": "audited"},
            "roleRef": {"apiGroup": _RBAC, "kind": "ClusterRole", "name": "cluster-admin"},
            "subjects": [{"kind": "User", "name": _AUDITED_USER}],
        }
    )


typer.run(main)
