"""Finds server programs on PATH, else in a cache that it fills without root."""

import fcntl
import os
import re
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from bus.model.errors import UserError


class FetchFailed(Exception):
    """One source could not supply a package."""


def _run(*command: str | Path, cwd: Path | None = None, progress: bool = False) -> None:
    shown = progress and sys.stderr.isatty()
    done = subprocess.run(
        command,
        cwd=cwd,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=None if shown else subprocess.STDOUT,
        text=True,
    )
    if done.returncode:
        last_line = done.stdout.strip().rpartition("\n")[2]
        raise FetchFailed(last_line or f"exit code {done.returncode}")


@dataclass(frozen=True)
class CondaForge:
    package: str
    origin = "conda-forge"

    def install(self, prefix: Path) -> None:
        _run(sys.executable, "-P", "-m", "bus.sandbox.conda", self.package, prefix, progress=True)


@dataclass(frozen=True)
class Debian:
    package: str
    origin = "Debian"

    def install(self, prefix: Path) -> None:
        if not (shutil.which("apt-get") and shutil.which("dpkg")):
            raise FetchFailed("this machine has no apt-get")
        with tempfile.TemporaryDirectory(prefix="kubereactor-apt-") as scratch:
            folder = Path(scratch)
            try:
                _run("apt-get", "download", self.package, cwd=folder)
            except FetchFailed:
                self._download_with_own_lists(folder)
            _run("dpkg", "-x", next(folder.glob("*.deb")), prefix)

    def _download_with_own_lists(self, folder: Path) -> None:
        """The machine's package lists are empty or stale, and only root could refresh those."""
        (folder / "lists" / "partial").mkdir(parents=True)
        config = folder / "apt.conf"
        config.write_text(
            f'Dir::State::Lists "{folder}/lists";\nDir::Cache "{folder}";\nAcquire::Languages "none";\n'
            "#clear APT::Update::Post-Invoke;\n#clear APT::Update::Post-Invoke-Success;\n"
        )
        # One unreachable source fails the update, though the others may have the package.
        subprocess.run(["apt-get", "-c", config, "update"], stdin=subprocess.DEVNULL, capture_output=True)
        _run("apt-get", "-c", config, "download", self.package, cwd=folder)


@dataclass(frozen=True)
class BoundReactor:
    by_hand: str
    sources: tuple[CondaForge | Debian, ...]


_ETCD = BoundReactor(
    "etcd 3.4 or newer (`brew install etcd`, or a release of etcd-io/etcd)", (CondaForge("etcd"),)
)
PROGRAMS = {
    "etcd": _ETCD,
    "etcdctl": _ETCD,
    "kube-apiserver": BoundReactor(
        "kube-apiserver 1.34 (it is among the server binaries of a Kubernetes release)",
        (CondaForge("kubernetes-server 1.34.*"),),
    ),
    "kubectl": BoundReactor("kubectl (`brew install kubectl`)", (CondaForge("kubernetes-client 1.34.*"),)),
    "kustomize": BoundReactor(
        "kustomize 5 (`brew install kustomize`, or a release of kubernetes-sigs/kustomize)",
        (CondaForge("kustomize"),),
    ),
    "nats-server": BoundReactor(
        "nats-server 2.9 or newer (`brew install nats-server`, or a release of nats-io/nats-server)",
        (Debian("nats-server"), CondaForge("nats-server")),
    ),
    "promtool": BoundReactor(
        "promtool (`brew install prometheus`, or a release of prometheus/prometheus)", (Debian("prometheus"),)
    ),
}


def cache_directory() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "kubereactor"


def binary(name: str) -> Path:
    """The path of a program, fetched on first use. Failing that, `UserError` says what to install."""
    if name not in PROGRAMS:
        raise UserError(f"the sandbox knows no program {name!r}; it knows {', '.join(PROGRAMS)}")
    if found := shutil.which(name):
        return Path(found)
    program = PROGRAMS[name]
    for source in program.sources:
        if cached := _cached(name, source):
            return cached
    failures = []
    for source in program.sources:
        try:
            return _fetch(name, source)
        except (FetchFailed, OSError) as error:
            failures.append(f"{source.origin}: {error}")
    raise UserError(
        f"{name} is not on PATH and could not be fetched ({'; '.join(failures)}). "
        f"Install {program.by_hand} and put {name} on PATH."
    )


def _prefix(source: CondaForge | Debian) -> Path:
    return cache_directory() / "-".join(re.findall(r"\w+", f"{source.origin} {source.package}".lower()))


def _inside(prefix: Path, name: str) -> Path | None:
    places = (prefix / folder / name for folder in ("bin", "usr/bin", "usr/sbin"))
    return next((path for path in places if path.is_file()), None)


def _cached(name: str, source: CondaForge | Debian) -> Path | None:
    prefix = _prefix(source)
    return _inside(prefix, name) if (prefix / ".complete").exists() else None


def _fetch(name: str, source: CondaForge | Debian) -> Path:
    prefix = _prefix(source)
    prefix.parent.mkdir(parents=True, exist_ok=True)
    with prefix.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if cached := _cached(name, source):
            return cached
        print(f"Fetching {name} from {source.origin} into {prefix} ...", file=sys.stderr, flush=True)
        shutil.rmtree(prefix, ignore_errors=True)
        source.install(prefix)
        if not (path := _inside(prefix, name)):
            raise FetchFailed(f"the package {source.package} does not hold it")
        (prefix / ".complete").touch()
        return path
