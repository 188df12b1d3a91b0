import pytest

from bus.sandbox import NatsServer, Sandbox
from tests.rig import Rig


@pytest.fixture
def private_rig(tmp_path):
    """On servers of its own, for a test that kills them or fills them up."""
    with Sandbox() as box, Rig(box, box.nats, tmp_path) as own:
        yield own


@pytest.fixture
def server(tmp_path, monkeypatch):
    """A NATS server for connections that the test opens itself."""
    with NatsServer(tmp_path) as own:
        monkeypatch.setenv("NATS_URL", own.url)
        yield own
