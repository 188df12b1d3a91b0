"""Starts the long-lived processes. Imports leave no garbage, so collection is off until they are done."""

import gc


def bridge() -> None:
    gc.disable()
    from bus.bridge.service import run

    run()


def reactor(spec: str, *, dry_run: bool) -> None:
    gc.disable()
    from bus.runtime import loader, replica

    replica.run(loader.load(spec), dry_run=dry_run)
