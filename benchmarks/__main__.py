"""Runs the scenarios on one sandbox, alternating the contenders."""

import collections
import compileall
import functools
import json
import os
import platform
import tempfile
from collections.abc import Callable
from importlib import metadata
from pathlib import Path
from typing import Annotated

import typer

from benchmarks import report, scenarios
from benchmarks.arena import CONTENDERS, OURS
from benchmarks.scenarios import AUDITED_ACCOUNT, Figures, Sizes
from bus.cli.output import say
from bus.sandbox import Sandbox, interrupt_on_termination

_COMPARED = (scenarios.head_to_head, scenarios.cold_start)
_AUDITED_USER = "system:serviceaccount:{}:{}".format(*AUDITED_ACCOUNT)
_RBAC = "rbac.authorization.k8s.io"


def main(
    only: Annotated[list[str] | None, typer.Argument(help="Scenarios; by default all.")] = None,
    repeats: Annotated[int, typer.Option(min=1)] = 3,
    tiny: Annotated[bool, typer.Option("--tiny", help="A few objects: only shows that it runs.")] = False,
    json_file: Annotated[
        Path | None, typer.Option("--json", help="Write the JSON here, not to stdout.")
    ] = None,
    chart: Annotated[Path | None, typer.Option(help="Write an SVG chart here.")] = None,
) -> None:
    interrupt_on_termination()
    # An installed package has its bytecode, as kopf does here; a checkout may not.
    for package in ("bus", "reactors", "benchmarks"):
        compileall.compile_dir(Path(__file__).parents[1] / package, quiet=1)
    sizes = scenarios.TINY if tiny else Sizes()
    samples: report.Samples = collections.defaultdict(lambda: collections.defaultdict(list))
    with tempfile.TemporaryDirectory() as folder:
        audit_log = Path(folder, "audit.log")
        alone: dict[str, Callable[[Sandbox, Sizes], Figures]] = {
            "scale_out": scenarios.scale_out,
            "idle": scenarios.idle,
            "tracing": scenarios.tracing,
            "validation": functools.partial(scenarios.validation, audit_log=audit_log),
            "growth": scenarios.growth,
        }
        names = [*(each.__name__ for each in _COMPARED), *alone]
        if unknown := set(only or ()) - set(names):
            raise typer.BadParameter(f"{', '.join(unknown)}: the scenarios are {', '.join(names)}")
        with Sandbox(_audit_flags(audit_log)) as box:
            _let_the_audited_account_work(box)
            runs = [
                (scenario.__name__, contender, scenario(box, contender, sizes))
                for scenario in _COMPARED
                for turn in range(repeats)
                for contender in (CONTENDERS * 2)[turn % 3 :][:3]
            ] + [
                (name, OURS, scenario(box, sizes)) for name, scenario in alone.items() for _ in range(repeats)
            ]
            for name, contender, figures in runs:
                for figure, value in figures if name in (only or names) else ():
                    samples[figure][contender].append(value)
                    say(f"{contender}: {figure}: {value:.3g}", err=True)
    machine = {"cores": os.cpu_count(), "python": platform.python_version(), "kopf": metadata.version("kopf")}
    result = {"machine": machine, "sizes": vars(sizes), **report.summary(samples)}
    report.say_summary(result)
    if json_file:
        json_file.write_text(json.dumps(result, indent=2) + "\n")
    else:
        say("\n" + json.dumps(result))
    if chart:
        chart.write_text(report.chart(result))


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
