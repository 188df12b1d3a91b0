"""How long `verify` takes for the Website example."""

import time
from typing import Any

from benchmarks.scenarios import Figures, Sizes
from bus.sandbox import Sandbox
from bus.verify.explore import Options, explore
from bus.verify.play import Setup
from bus.verify.world import World
from examples.website import reactor


def _website(**spec: Any) -> dict[str, Any]:
    return {"apiVersion": "acme.dev/v1", "kind": "Website", "metadata": {"name": "blog"}, "spec": spec}


def _story(world: World) -> None:
    world.deliver(_website(html="hi", replicas=1))
    world.deliver(_website(html="hi", replicas=3, expose=True))
    world.deliver(_website(), deleted=True)


def verify_website(box: Sandbox, sizes: Sizes) -> Figures:
    """Every single fault of a creation, an edit and a deletion. It uses no server."""
    began = time.perf_counter()
    report = explore(Setup(reactor, _story), Options())
    seconds = time.perf_counter() - began
    if report.findings or report.failing or report.played < report.possible:
        raise RuntimeError(report.text(str))
    yield "verify: the Website example (s)", seconds
    yield "verify: runs with a fault", report.played
