"""The group, summary and examples of each built-in command, as `--help` shows them."""

from collections.abc import Iterator
from typing import Any, NamedTuple


class Help(NamedTuple):
    summary: str
    examples: tuple[str, ...]
    """The arguments after the command's name. Those of a subcommand start with its name."""


def _help(summary: str, *examples: str) -> Help:
    return Help(summary, examples)


GROUPS = {
    "Write a reactor": {
        "init": _help("Write a working reactor, its test and a sample object.", "website"),
        "dev": _help(
            "Run a reactor on local servers, and reload it on each save.",
            "website.py -f website.yaml",
            "website.py --cluster",
        ),
        "verify": _help(
            "Crash a reactor at every step, and show what goes wrong.",
            "website.py small.yaml large.yaml",
            "website.py small.yaml --pairs 500",
        ),
        "publish": _help(
            "Send test events, and see what reactors would write.",
            "pod.yaml --to reporting",
            "--webhook website/alerts body.json",
        ),
        "capture": _help(
            "Save a reactor's decision on an object, to replay it.",
            "taskrun ci/build-1",
            "--dead 0a1b2c3d4e5f",
        ),
        "sandbox": _help("Run a local API server and NATS.", "", "--controllers"),
    },
    "Run it": {
        "bridge": _help("Publish the objects that reactors have asked for.", ""),
        "run": _help(
            "Run one replica of a reactor.",
            "website.py",
            "termination --dry-run",
            "termination --require-approval",
            "website.py --standalone",
        ),
        "gateway": _help("Receive webhooks and store them on the bus.", "--listen 127.0.0.1:8080"),
        "manifests": _help(
            "Print a reactor's Deployment and roles.",
            "website.py --image website:1",
            "website.py --image website:1 --standalone",
        ),
    },
    "See what happens": {
        "status": _help("Show whether all is well.", "", "termination", "--watch", "-o yaml"),
        "why": _help(
            "Show what reactors did to an object, and why.", "pod ci/build-1", "cm/settings -n shop"
        ),
        "log": _help(
            "List what reactors wrote.", "--destructive --since 24h", "--follow --reactor termination"
        ),
        "work": _help(
            "List work that is running, blocked, due or asleep.", "--state running --state blocked"
        ),
        "console": _help("Show all of this in a browser.", "", "--listen 127.0.0.1:8000 --read-only"),
        "doctor": _help("Name the missing verb, CRD, credential or setting.", "", "termination"),
    },
    "Approve writes": {
        "plan": _help(
            "List what dry runs would write, and what waits for approval.",
            "termination --destructive",
            "website.py",
            "--summary",
        ),
        "approve": _help("Let destructive writes go ahead.", "5c1f09ae3b7d", "--reactor termination -n ci"),
        "deny": _help(
            "Keep destructive writes from being made.", "5c1f09ae3b7d", "--reactor recycling -n shop"
        ),
    },
    "Steer and repair": {
        "pause": _help("Stop a reactor from starting work.", "termination"),
        "resume": _help("Let a paused reactor work again.", "termination", "termination --rearm"),
        "trigger": _help(
            "Have reactors look at objects again, or run a tick.",
            "pod ci/build-1",
            "--all --to validation",
            "--all --to termination --of-dry-run",
            "--schedule nightly",
        ),
        "emit": _help("Send an event that reactors handle for real.", "backup.requested payload.json"),
        "dead": _help(
            "List, show, replay or purge dead letters.",
            "list",
            "list --cause 5c1f09ae",
            "show 0a1b2c3d4e5f",
            "replay --cause 5c1f09ae",
            "purge 0a1b2c3d4e5f",
        ),
        "state": _help(
            "List, show or clear a reactor's ctx.state.",
            "list reporting --prefix run/",
            "show website last-backup",
            "clear website last-backup",
        ),
        "rewind": _help(
            "Have a reactor handle past webhooks and emitted events again.",
            "previews --since 2h",
            "previews --since 2h --handler on_closed --yes",
        ),
        "release": _help("Take off the finalizers that a reactor no longer declares.", "database"),
        "forget": _help("Remove a retired reactor from the bus.", "reporting", "termination --only-dry-run"),
        "move-cluster": _help("Give this prefix on the bus to another cluster.", "", "--yes"),
    },
    "Set up your shell": {
        "completion": _help("Print the script that completes commands and options.", "bash", "zsh", "fish"),
    },
}
HELP = {name: each for group in GROUPS.values() for name, each in group.items()}
INSTALLED = "From installed packages"


def add_examples(name: str, command: Any) -> None:
    lines = [f"kubereactor {name} {each}".strip() for each in HELP[name].examples] if name in HELP else []
    command.epilog = command.epilog or _epilog(lines)
    for word, subcommand in getattr(command, "commands", {}).items():
        subcommand.epilog = subcommand.epilog or _epilog([each for each in lines if each.split()[2] == word])


def _epilog(lines: list[str]) -> str | None:
    # A paragraph that starts with \b is not wrapped again.
    return "\n".join(["\b", "Examples:", *(f"  {each}" for each in lines)]) if lines else None


def sections(commands: dict[str, Any], width: int) -> Iterator[tuple[str, list[tuple[str, str]]]]:
    """Each heading with its rows. The names are padded, so that all groups line up."""
    longest = max(map(len, commands))
    for heading, group in GROUPS.items():
        yield (
            heading,
            [(name.ljust(longest), each.summary) for name, each in group.items() if name in commands],
        )
    others = [(name, each) for name, each in commands.items() if name not in HELP]
    if others:
        yield INSTALLED, [(name.ljust(longest), each.get_short_help_str(2 * width)) for name, each in others]
