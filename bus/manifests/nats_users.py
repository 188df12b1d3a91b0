"""The users of the bundled NATS. What each may publish follows from the catalogue of tables."""

import functools
from collections.abc import Iterable
from typing import Any

from bus.store import tables
from bus.store.streams import LIMITS
from bus.store.tables import Table


def users_conf(prefix: str, password: str = "") -> str:
    """Without a `password` for all, each user's is a variable of NATS's environment."""
    user = functools.partial(_user, password)

    def subjects(chosen: Iterable[Table[Any]]) -> list[str]:
        return [f"{prefix}.{each.stream}.{each.key()}" for each in chosen]

    def written_by(writer: str) -> list[str]:
        return subjects(each for each in tables.ALL if each.writer == writer)

    def api(stream: str, *operations: str) -> list[str]:
        return [f"$JS.API.STREAM.{each}.{prefix}_{stream}" for each in operations]

    everything, questions = [f"{prefix}.>", "$JS.API.>"], [f"{prefix}.test.*", f"{prefix}.ping"]
    reading = ["STREAM.INFO.*", "STREAM.MSG.GET.*", "CONSUMER.CREATE.*.*.>"]
    reading += (f"CONSUMER.{each}.*.*" for each in ("INFO", "DELETE", "MSG.NEXT"))
    users = [
        user("bridge", "", [*everything, "_INBOX.>"], [], [f"{prefix}.>"]),
        user(
            "reactor",
            "Processes start in any order, so it may create the streams. That changes none that exists.",
            [
                *written_by("reactor"),
                *(subject for stream in LIMITS for subject in api(stream, "CREATE")),
                *(f"$JS.API.{each}" for each in reading),
                "$JS.ACK.>",
                "_INBOX.>",
            ],
            # Their subjects lie among those of emitted events, and only the gateway checks a hook's secret.
            [f"{prefix}.emit._hook.>"],
            [f"{prefix}.preview.*.*", *questions],
        ),
        user(
            "tester",
            "No JetStream API: NATS does not check the reply subject of a request, which could be a stream.",
            questions,
        ),
        user(
            "gateway",
            "It reads how full the log is, so that webhooks leave room for the events that reactors emit.",
            [*written_by("gateway"), *api("emit", "INFO"), *api("signed", "CREATE", "INFO", "MSG.GET")],
        ),
        user(
            "operator",
            "",
            everything,
            [f"{prefix}.{each.stream}.>" for each in tables.ALL if each.is_evidence],
            [f"{prefix}.event.>", f"{prefix}.emit.>"],
        ),
    ]
    return "authorization {\n  users: [\n" + "".join(users) + "  ]\n}\n"


def _user(
    password: str, name: str, note: str, allow: list[str], deny: Iterable[str] = (), hear: Iterable[str] = ()
) -> str:
    def listed(label: str, subjects: Iterable[str], indent: str) -> list[str]:
        lines = [f'{indent}  "{each}"' for each in subjects]
        return [f"{indent}{label}: [", *lines, f"{indent}]"] if lines else []

    lines = [
        "{",
        *([f"  # {note}"] if note else []),
        f"  user: {name}, password: {password or f'${name.upper()}_PASSWORD'}",
        "  permissions: {",
        "    publish: {",
        *listed("allow", allow, " " * 6),
        *listed("deny", deny, " " * 6),
        "    }",
        *listed("subscribe", [f"_INBOX.{name}.>", *hear], " " * 4),
        "  }",
        "}",
    ]
    return "".join(f"    {line}\n" for line in lines)
