"""Starts the long-lived processes."""


def bridge() -> None:
    from bus.bridge.service import run

    run()


def reactor(spec: str, *, dry_run: bool) -> None:
    from bus.runtime import loader, replica

    replica.run(loader.load(spec), dry_run=dry_run)
