import pytest

from tests.recycling.site import Site


@pytest.fixture
def site(harness):
    return Site(harness)
