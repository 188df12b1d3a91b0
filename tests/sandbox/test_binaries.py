"""The sources are replaced here; every sandbox test uses what the real ones fetched."""

import pytest

from bus.model.errors import UserError
from bus.sandbox import binaries, binary


@pytest.fixture
def bare_machine(tmp_path, monkeypatch):
    def unreachable(source, prefix):
        raise binaries.FetchFailed("no network")

    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(binaries.CondaForge, "install", unreachable)
    return tmp_path


def test_a_program_on_path_is_used(bare_machine):
    (bare_machine / "etcd").touch(mode=0o755)
    assert binary("etcd") == bare_machine / "etcd"


def test_with_no_source_the_error_says_what_to_install(bare_machine):
    causes = "Debian: this machine has no apt-get; conda-forge: no network"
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
