"""The page of one action: first its confirmation, then its progress and result."""

import collections
from collections.abc import Iterable, Mapping
from http import HTTPStatus

from bus.console.actions import EXAMPLES, Action, Stage
from bus.console.addresses import Query, url
from bus.console.bus_view import BusView
from bus.console.trouble import Trouble
from bus.console.views import View
from bus.model.text import counted

_SHORT, _LONG = 0.3, 5.0


async def show(bus: BusView, query: Query) -> View:
    action = _action(bus, query)
    return View("action.html", action=action, figures=await action.figures() if action.figures else [])


async def confirm(bus: BusView, query: Query) -> str:
    await bus.actions.start(action := _action(bus, query), _SHORT)
    return url("/actions", action.id)


def ask_first(bus: BusView, action: Action) -> str:
    return url("/actions", bus.actions.offer(action).id)


def reach(filters: Mapping[str, str], namespaces: Iterable[str | None]) -> dict[str, str]:
    """The `facts` of an action on all that passes a filter. `namespaces` has that of each item."""
    counts = collections.Counter(namespaces)
    shown = [f"{name or 'no namespace'} ({count:,})" for name, count in counts.most_common(EXAMPLES)]
    if rest := len(counts) - len(shown):
        shown.append(f"and {counted(rest, 'other')}")
    chosen = ", ".join(f"{name}={value}" for name, value in filters.items())
    return {
        "Filter": chosen or "None: this covers every reactor and namespace",
        "Namespaces": ", ".join(shown),
    }


async def at_once(bus: BusView, action: Action) -> str:
    """For what is harmless or easily undone. Its result is a line on the page that it came from."""
    await bus.actions.start(bus.actions.offer(action), _LONG)
    if action.stage != Stage.DONE or action.warnings:
        return url("/actions", action.id)
    return f"{action.back}{'&' if '?' in action.back else '?'}done={action.id}"


def _action(bus: BusView, query: Query) -> Action:
    if not (action := bus.actions.get(query.required("id"))):
        advice = "A confirmation lasts 15 minutes, and only the latest are kept. Choose again from the list."
        raise Trouble(HTTPStatus.GONE, "This confirmation has expired", advice)
    return action
