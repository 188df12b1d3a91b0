"""The pytest plugin: `harness` and `verify` run a reactor with no servers, and `sandbox` starts real ones."""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import pytest

from bus.testing._harness import Harness
from bus.testing._verify import verify

if TYPE_CHECKING:
    from bus.sandbox import Sandbox

__all__ = ["Harness", "harness", "sandbox", "verify"]


@pytest.fixture
def harness() -> Iterator[type[Harness]]:
    """Call it with a reactor and the objects that its world starts with."""
    worlds: list[Harness] = []

    class Checked(Harness):
        def __init__(self, *args: Any, **kwargs: Any) -> None:
            super().__init__(*args, **kwargs)
            worlds.append(self)

    yield Checked
    for world in worlds:
        world._settle()


@pytest.fixture(name="verify")
def _verify_fixture() -> Callable[..., Any]:
    """Call it with a reactor and a story, to play that under every fault."""
    return verify


@pytest.fixture(scope="session")
def sandbox() -> Iterator["Sandbox"]:
    """A real etcd, kube-apiserver and nats-server on loopback."""
    from bus.sandbox import Sandbox

    with Sandbox() as box:
        yield box
