"""`kubereactor release`."""

from bus.cli.options import ReactorName
from bus.cli.output import say
from bus.model.text import one_line


def release(reactor: ReactorName) -> None:
    """Take off the finalizers that a reactor no longer declares, with your kubeconfig and no clean-up."""
    from bus.admin.lookup import on_the_bus
    from bus.admin.steering import finalizers

    for ref in on_the_bus(lambda store: finalizers.release_former(store, reactor)):
        say(one_line(f"released {ref}"))
    say(f"no object is left with a former finalizer of {reactor}")
