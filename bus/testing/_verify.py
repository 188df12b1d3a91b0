"""`verify`, as a test calls it."""

import warnings
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from bus.api.reactor import Reactor
from bus.model.objects import Object

if TYPE_CHECKING:
    from bus.verify.report import Report
    from bus.verify.world import World


def verify(
    reactor: Reactor[Any],
    story: "Callable[[World], object]",
    objects: Iterable[Object] = (),
    *,
    ignore: Iterable[str] = (),
    without: Iterable[str] = (),
    pairs: int = 0,
    budget: int = 5000,
    seed: int = 0,
    replay: str = "",
    **harness_arguments: Any,
) -> "Report":
    """Plays the story once for each fault, and raises AssertionError if one of them changes how it ends.

    `ignore` names fields that may differ, and `without` faults to leave out. `budget` is the most runs with
    one fault and `pairs` the number with two, both chosen from `seed`. `replay` is a line of a report.
    """
    __tracebackhide__ = True
    # Imported here, since pytest loads this plugin for every project.
    from bus.verify.explore import Options, explore
    from bus.verify.play import Setup

    setup = Setup(reactor, story, objects, **harness_arguments)
    report = explore(setup, Options(_listed(ignore), _listed(without), pairs, budget, seed, replay))
    text = report.text(lambda faults: f'verify(..., replay="{faults}")')
    if report.findings:
        raise AssertionError(text)
    if report.played < report.possible or report.uncounted:
        warnings.warn(text, stacklevel=2)
    print(text)
    return report


def _listed(names: Iterable[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)
