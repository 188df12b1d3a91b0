import sys
import tempfile

import pytest

from bus.replica.certificates import Certificates


@pytest.mark.skipif(sys.platform != "linux", reason="pods run on Linux")
def test_it_needs_no_place_to_write(monkeypatch, tmp_path):
    """A pod's root is read-only."""
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    assert not Certificates(None, "guard", every=1).is_ready.is_set()
