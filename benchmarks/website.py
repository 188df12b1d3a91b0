"""What an operator with children costs the API server: examples/website.py beside the same for kopf."""

import sys
import time
from collections.abc import Callable
from pathlib import Path

from benchmarks.arena import OURS, Arena
from benchmarks.observer import api_calls
from benchmarks.scenarios import Figures, Sizes
from bus.model.objects import Object
from bus.sandbox import KUBEREACTOR, Sandbox
from examples.website import reactor

_EXAMPLE = Path(__file__).parents[1] / "examples" / "website.py"
_RESOURCES = "websites|deployments|configmaps|services|secrets|events"
_API = "acme.dev/v1"
_BETWEEN_ACTIONS = 0.25


def api_calls_of_website(box: Sandbox, contender: str, sizes: Sizes) -> Figures:
    """The bridge's calls count too. Each action is one call of our own, which is left out."""
    box.api.install_crd(*reactor._definitions)
    with Arena(box, contender) as arena:
        api, namespace, names = box.api, arena.namespace, [f"site-{n}" for n in range(sizes.websites)]

        def named(api_version: str, kind: str, name: str, **fields: object) -> Object:
            return {
                "apiVersion": api_version,
                "kind": kind,
                "metadata": {"name": name, "namespace": namespace},
                **fields,
            }

        def create(name: str) -> None:
            api.create(named(_API, "Website", name, spec={"html": "hi", "expose": True, "secret": "env"}))

        def calls_for(action: Callable[[str], object]) -> float:
            before = _when_quiet(box, sizes)
            for name in names:
                action(name)
                time.sleep(_BETWEEN_ACTIONS)
            return (_when_quiet(box, sizes) - before) / len(names) - 1

        def require(what: str, api_version: str, kind: str, holds: Callable[[Object], object]) -> None:
            if sum(map(bool, map(holds, api.list(api_version, kind, namespace)))) != len(names) + 1:
                raise RuntimeError(f"{contender} did not finish {what}")

        api.create(named("v1", "Secret", "env", stringData={"KEY": "1"}))
        _start(arena)
        create("first")
        arena.wait_until(lambda: "status" in (api.get(_API, "Website", "first", namespace) or {}))

        yield "website: API calls for a creation", calls_for(create)
        require("the creations", _API, "Website", lambda site: site.get("status"))
        drift = {"spec": {"replicas": 7}}
        yield (
            "website: API calls for a repair",
            calls_for(lambda name: api.patch(named("apps/v1", "Deployment", name), drift)),
        )
        require("the repairs", "apps/v1", "Deployment", lambda each: each["spec"]["replicas"] == 1)
        yield (
            "website: API calls for a deleted child",
            calls_for(lambda name: api.delete(named("v1", "ConfigMap", name))),
        )
        require("the new children", "v1", "ConfigMap", bool)
        # Their addresses are few.
        for process in arena.processes.values():
            process.kill()
        for service in api.list("v1", "Service", namespace):
            api.delete(service)


def _start(arena: Arena) -> None:
    if arena.contender == OURS:
        arena.start_bridge()
        arena.spawn("reactor", *KUBEREACTOR, "run", str(_EXAMPLE))
    else:
        options = ("--standalone", "--namespace", arena.namespace, "-m", "benchmarks.handlers.website_theirs")
        arena.spawn("kopf", sys.executable, "-m", "kopf", "run", *options)


def _when_quiet(box: Sandbox, sizes: Sizes) -> float:
    calls = -1.0
    while calls != (calls := api_calls(box, _RESOURCES)):
        time.sleep(max(sizes.tail_seconds / 3, 1))
    return calls
