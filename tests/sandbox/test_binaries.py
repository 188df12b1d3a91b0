"""The sources are replaced here; every sandbox test uses what the real ones fetched."""

import os
import types

import pytest

from bus.model.errors import UserError
from bus.sandbox import binaries, binary


@pytest.fixture
def bare_machine(tmp_path, monkeypatch):
    def unreachable(source, prefix):
        raise binaries.FetchFailed("no network")

    monkeypatch.delenv(binaries.NATS_VERSION, raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(binaries.CondaForge, "install", unreachable)
    return tmp_path


def test_a_program_on_path_is_used(bare_machine):
    (bare_machine / "etcd").touch(mode=0o755)
    assert binary("etcd") == bare_machine / "etcd"


def test_with_no_source_the_error_says_what_to_install(bare_machine):
    no_apt = "this machine has no apt-get"
    causes = f"Debian forky: {no_apt}; Debian: {no_apt}; conda-forge: no network"
    with pytest.raises(UserError, match=rf"\({causes}\)\. Install nats-server 2\.9 or newer"):
        binary("nats-server")


def test_a_broken_off_fetch_is_repeated_and_a_whole_one_is_kept(bare_machine, monkeypatch):
    fetches = []

    def install(source, prefix):
        fetches.append(prefix)
        (prefix / "bin").mkdir(parents=True)
        (prefix / "bin" / "etcd").write_text(f"fetch {len(fetches)}")
        if len(fetches) == 1:
            raise KeyboardInterrupt

    monkeypatch.setattr(binaries.CondaForge, "install", install)
    with pytest.raises(KeyboardInterrupt):
        binary("etcd")
    assert [binary("etcd").read_text() for _ in range(2)] == ["fetch 2", "fetch 2"]


def test_the_controller_manager_needs_no_fetch_of_its_own(bare_machine, monkeypatch):
    fetches = []

    def install(source, prefix):
        fetches.append(source.package)
        (prefix / "bin").mkdir(parents=True)
        for name in ("kube-apiserver", "kube-controller-manager"):
            (prefix / "bin" / name).touch()

    monkeypatch.setattr(binaries.CondaForge, "install", install)
    assert binary("kube-apiserver").parent == binary("kube-controller-manager").parent
    assert len(fetches) == 1


@pytest.fixture
def debian(bare_machine, monkeypatch):
    """`scripts` is what each suite's nats-server does; a suite without one cannot be reached."""
    mirror = types.SimpleNamespace(scripts={"": "echo nats-server: v2.9.10"}, asked=[])

    def install(source, prefix):
        mirror.asked.append(source.suite)
        if source.suite not in mirror.scripts:
            raise binaries.FetchFailed("no such suite")
        (prefix / "bin").mkdir(parents=True)
        (prefix / "bin" / "nats-server").write_text(f"#!/bin/sh\n{mirror.scripts[source.suite]}\n")
        (prefix / "bin" / "nats-server").chmod(0o755)

    monkeypatch.setattr(binaries.Debian, "install", install)
    return mirror


def test_the_newer_nats_is_tried_once_a_day_though_the_older_is_cached(debian):
    assert "2.9.10" in binary("nats-server").read_text()
    debian.scripts["forky"] = "echo nats-server: v2.15.1"
    assert "2.9.10" in binary("nats-server").read_text()
    assert debian.asked == ["forky", ""]
    os.utime(next(binaries.cache_directory().glob("*.failed")), (0, 0))
    assert "2.15.1" in binary("nats-server").read_text()


def test_a_newer_nats_that_does_not_run_here_is_passed_over(debian):
    debian.scripts["forky"] = "exit 127"
    assert "2.9.10" in binary("nats-server").read_text()


def test_the_setting_chooses_a_version_of_nats_or_fails(debian, monkeypatch):
    binary("nats-server")
    debian.scripts["forky"] = "echo nats-server: v2.15.1"
    for wanted, found in ("2.15.1", "2.15.1"), ("2.9", "2.9.10"):
        monkeypatch.setenv(binaries.NATS_VERSION, wanted)
        assert found in binary("nats-server").read_text()
    monkeypatch.setenv(binaries.NATS_VERSION, "2.1")
    with pytest.raises(UserError, match=r"SANDBOX_NATS=2\.1: .* is 2\.15\.1; .* is 2\.9\.10"):
        binary("nats-server")
