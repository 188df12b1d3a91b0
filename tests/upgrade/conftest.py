"""Earlier releases, taken from the repository's history and run on today's dependencies."""

import subprocess

import pytest

from bus.sandbox import NatsServer
from tests.conftest import lacking
from tests.upgrade.site import ROOT, Site, users_of

RELEASES = ["66a9477", "ccaecf3"]
"""Add the commit of each release. Every test here runs against each."""


def check_out(commit, folder):
    archive = subprocess.run(["git", "-C", ROOT, "archive", commit], capture_output=True)
    if archive.returncode:
        lacking(f"this clone lacks the commit {commit}: {archive.stderr.decode().strip()}")
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder


@pytest.fixture(scope="session", params=RELEASES)
def release(request, tmp_path_factory):
    """The folder with its files."""
    return check_out(request.param, tmp_path_factory.mktemp(request.param))


@pytest.fixture
def site(sandbox, release, tmp_path):
    """Its NATS has the release's users, until `site.upgrade_nats()`."""
    with NatsServer(tmp_path, users_of(release)) as server, Site(sandbox, server, tmp_path, release) as own:
        yield own
