import gc
import os
from pathlib import Path

import pytest
import yaml

from bus.process import health
from bus.sandbox import NatsServer
from tests import forks
from tests.rig import Rig
from tests.stack import Stack

UPSTREAM = Path(__file__).resolve().parents[2] / "shared" / "upstream"
REQUIRE_ALL = bool(os.environ.get("KUBEREACTOR_TEST_REQUIRE_ALL"))


def lacking(reason):
    """Skips a test for want of something that a clone need not have. In CI it fails instead."""
    (pytest.fail if REQUIRE_ALL else pytest.skip)(reason)


def pytest_addoption(parser):
    parser.addoption("--slow", action="store_true", help="also run the tests marked slow")
    parser.addoption("--lag", action="store_true", help="stall our processes at random, to find flaky tests")
    parser.addoption("--chaos-seconds", type=float, default=15, help="how long the chaos run lasts")
    parser.addoption("--seeds", type=int, help="how many seeds the simulation runs: 50, or with --slow 200")
    parser.addoption("--first-seed", type=int, default=0, help="the first of those seeds")
    parser.addoption("--chaos-seed", type=int, default=1, help="the seed of the chaos run")


def pytest_configure(config):
    if config.getoption("--lag", default=False):
        forks.lagging = ("bridge", "run", "gateway")
    if config.getoption("--seeds", default=0) is None:
        config.option.seeds = 200 if config.getoption("--slow") else 50


def _is_slow(item):
    return item.get_closest_marker("slow") or item.get_closest_marker("slowest")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--slow", default=False):
        slow = [item for item in items if _is_slow(item)]
        items[:] = [item for item in items if not _is_slow(item)]
        config.hook.pytest_deselected(items=slow)
    else:
        # The quick files go last, so that no worker is left with minutes of work when the others have ended.
        slow_files = {item.path for item in items if _is_slow(item)}
        items.sort(key=lambda item: item.path not in slow_files)


def pytest_collection_finish():
    # Otherwise each full collection walks every module and test again.
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.failed:
        for fixture in getattr(item, "funcargs", {}).values():
            if isinstance(fixture, Stack):
                report.sections += [(f"log of {each.name}", each.tail(60)) for each in fixture.processes]
    return report


@pytest.fixture(autouse=True)
def own_health(monkeypatch):
    """What the probes report is global to a process, and the simulation leaves its loops' deadlines there."""
    monkeypatch.setattr(health, "_deadlines", {})
    monkeypatch.setattr(health, "_problems", {})


@pytest.fixture(scope="session")
def sandbox(sandbox):
    """Many tests make the install's namespace in passing. None may depend on coming after those."""
    sandbox.api.namespace("kubereactor")
    return sandbox


@pytest.fixture
def rig(sandbox, tmp_path):
    with NatsServer(tmp_path) as server, Rig(sandbox, server, tmp_path) as own:
        yield own


@pytest.fixture
def stack(sandbox):
    with Stack(sandbox) as own:
        yield own


@pytest.fixture(scope="module")
def module_stack(sandbox):
    """A stack whose processes serve all the tests of a module."""
    with Stack(sandbox) as shared:
        yield shared


@pytest.fixture(scope="session")
def real_crd():
    """Reads a CRD from `upstream`. Without that folder it gives None, and the test keeps our own CRD."""

    def read(path):
        if UPSTREAM.is_dir() or REQUIRE_ALL:
            return yaml.load((UPSTREAM / path).read_text(), yaml.CSafeLoader)
        return None

    return read


@pytest.fixture(scope="session")
def upstream():
    """Real CRDs and manifests of other projects, which are not part of this repository."""
    if not UPSTREAM.is_dir():
        lacking(f"the upstream CRDs and manifests are not in {UPSTREAM}")
    return UPSTREAM
