"""Replays a capture in a test."""

import asyncio
import os
from typing import Any

from bus.api.bound import BoundReactor
from bus.api.reactor import Reactor
from bus.backends.calls import Function
from bus.backends.preview import replay as replaying
from bus.files import read_value
from bus.model import captures
from bus.model.captures import Decision
from bus.model.outcomes import Result
from bus.model.settings import CoreSettings


def replay(
    path: str | os.PathLike[str],
    reactor: Reactor[Any],
    settings: dict[str, Any],
    resources: Any,
    stubs: dict[str, Function],
    *,
    same: bool,
) -> Result:
    """The test's settings and stubs overrule the capture's."""
    capture = captures.from_document(read_value(os.fspath(path)))
    core = CoreSettings(namespaces=capture.namespaces)
    known = reactor._settings_model.model_fields if reactor._settings_model else {}
    captured = {name: value for name, value in capture.settings.items() if name in known}
    bound = BoundReactor(reactor, core, captured | settings, resources)
    decision, result, uncaptured = asyncio.run(replaying.replay(bound, capture, stubs))
    if same and not decision.is_same_as(capture.decision):
        lines = [
            f"the decision is not the captured one.\ncaptured: {_described(capture.decision)}",
            f"now: {_described(decision)}",
            *(f"not in the capture: {each}" for each in uncaptured),
            *capture.notes,
        ]
        raise AssertionError("\n".join(lines))
    return result


def _described(decision: Decision) -> str:
    writes = (f"{each.verb} {each.kind} {each.name}\n{each.diff}".rstrip() for each in decision.writes)
    return "\n".join([f"{decision.outcome} {decision.error}".rstrip(), *writes])
