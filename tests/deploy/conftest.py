import pytest

from bus.sandbox import Sandbox
from tests.deploy.pods import Node


@pytest.fixture
def node(tmp_path):
    """Beside an API server of its own, since an install has fixed names and watches every namespace."""
    with Sandbox() as box, Node(box, tmp_path / "node") as own:
        yield own
        for pod in own.pods:
            print(f"--- the log of {pod.name} ends:\n{pod.tail()}")
