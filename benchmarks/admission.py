"""What admission adds to a write, with the built-in `validation` judging each TFJob in full."""

import statistics
import subprocess
import time

import yaml

from benchmarks.arena import Arena, job
from benchmarks.scenarios import Figures, Sizes
from bus.sandbox import KUBEREACTOR, RequestFailed, Sandbox, clean_environment


def admission(box: Sandbox, sizes: Sizes) -> Figures:
    """Creations alternate between a checked namespace and an unchecked one, so both meet the same load.

    No bridge runs, so the replica does nothing else.
    """
    with Arena(box, KUBEREACTOR_VALIDATION_REFUSE="true") as checked, Arena(box) as plain:
        command = [*KUBEREACTOR, "manifests", "validation"]
        objects = list(
            yaml.safe_load_all(subprocess.check_output(command, env=clean_environment(checked.env)))
        )
        try:
            checked.spawn("reactor", *KUBEREACTOR, "run", "validation", **box.route_admission(objects))
            checked.wait_until(lambda: _refuses(checked))
            checked.wait_for_calm()
            times: dict[Arena, list[float]] = {checked: [], plain: []}
            for number in range(sizes.paced):
                for arena, taken in times.items():
                    obj, began = job(arena.namespace, number), time.perf_counter()
                    box.api.create(obj)
                    taken.append(1000 * (time.perf_counter() - began))
            # Had the replica stopped answering, the writes would have been let through unchecked.
            if not _refuses(checked):
                raise RuntimeError("an invalid job was admitted")
        finally:
            box.api.delete(objects[-1])
    with_it, without = (statistics.median(each) for each in times.values())
    yield "admission: a write without it, median (ms)", without
    yield "admission: added to a write, median (ms)", with_it - without
    slowest = [statistics.quantiles(each, n=100, method="inclusive")[98] for each in times.values()]
    yield "admission: added to a write, p99 (ms)", slowest[0] - slowest[1]


def _refuses(arena: Arena) -> bool:
    path = arena.box.api.path("kubeflow.org/v1", "TFJob", namespace=arena.namespace)
    try:
        arena.box.api.request("POST", f"{path}?dryRun=All", job(arena.namespace, -1, "tensorlow"))
    except RequestFailed as error:
        return "tensorlow" in str(error)
    return False
