"""Finds server programs on PATH, else in a cache that it fills without root."""

import contextlib
import fcntl
import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from bus.model.errors import UserError

NATS_VERSION = "KUBEREACTOR_SANDBOX_NATS"
_DEBIAN_KEYS = "/usr/share/keyrings/debian-archive-keyring.gpg"
_RETRY_PREFERRED_AFTER = 24 * 3600


class FetchFailed(Exception):
    """One source could not supply a package."""


def _run(*command: str | Path, cwd: Path | None = None, progress: bool = False) -> str:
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
    return done.stdout


@dataclass(frozen=True)
class CondaForge:
    package: str
    origin = "conda-forge"

    def install(self, prefix: Path) -> None:
        _run(sys.executable, "-P", "-m", "bus.sandbox.conda", self.package, prefix, progress=True)


@dataclass(frozen=True)
class Debian:
    """From the machine's own apt sources, or from another `suite` on the machine's Debian mirror."""

    package: str
    suite: str = ""

    @property
    def origin(self) -> str:
        return f"Debian {self.suite}".strip()

    def install(self, prefix: Path) -> None:
        _require_apt()
        with tempfile.TemporaryDirectory(prefix="kubereactor-apt-") as scratch:
            folder = Path(scratch)
            if not self.suite:
                # The machine's package lists may be empty or stale, and only root could refresh those.
                with contextlib.suppress(FetchFailed):
                    _run("apt-get", "download", self.package, cwd=folder)
            if not any(folder.glob("*.deb")):
                _run(*self.apt_get_in(folder), "download", self.package, cwd=folder)
            _run("dpkg", "-x", next(folder.glob("*.deb")), prefix)

    def _only_the_suite(self, folder: Path) -> str:
        """The apt settings that replace the machine's sources and pins."""
        (folder / "none").mkdir()
        (folder / "sources.list").write_text(
            f"deb [signed-by={_DEBIAN_KEYS}] {_debian_mirror()} {self.suite} main\n"
        )
        return (
            f'Dir::Etc::SourceList "{folder}/sources.list";\nDir::Etc::SourceParts "{folder}/none";\n'
            f'Dir::Etc::Preferences "{folder}/no-pins";\nDir::Etc::PreferencesParts "{folder}/none";\n'
            'Dir::State::Status "/dev/null";\nAPT::Default-Release "";\n'
            'Acquire::AllowInsecureRepositories "false";\nAPT::Get::AllowUnauthenticated "false";\n'
        )

    def apt_get_in(self, folder: Path) -> list[str | Path]:
        """The command, with fresh package lists and a cache of its own in that folder."""
        _require_apt()
        settings = self._only_the_suite(folder) if self.suite else ""
        (folder / "lists" / "partial").mkdir(parents=True)
        config = folder / "apt.conf"
        config.write_text(
            f'Dir::State::Lists "{folder}/lists";\nDir::Cache "{folder}";\nAcquire::Languages "none";\n'
            f"#clear APT::Update::Post-Invoke;\n#clear APT::Update::Post-Invoke-Success;\n{settings}"
        )
        # One unreachable source fails the update, though the others may have the package.
        subprocess.run(["apt-get", "-c", config, "update"], stdin=subprocess.DEVNULL, capture_output=True)
        return ["apt-get", "-c", config]


def _require_apt() -> None:
    if not (shutil.which("apt-get") and shutil.which("dpkg")):
        raise FetchFailed("this machine has no apt-get")


def _debian_mirror() -> str:
    """Where apt gets the machine's own release from."""
    release = platform.freedesktop_os_release()
    if release["ID"] != "debian":
        raise FetchFailed("this machine does not run Debian")
    own = f"Release: {release.get('VERSION_CODENAME')}"
    mirrors = _run("apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)", own).split()
    if not mirrors:
        raise FetchFailed("no apt source of this machine names its release")
    return mirrors[0]


@dataclass(frozen=True)
class Program:
    by_hand: str
    sources: tuple[CondaForge | Debian, ...]
    preferred: Debian | None = None
    """Is fetched even if one of the `sources` is cached."""


_ETCD = Program(
    "etcd 3.4 or newer (`brew install etcd`, or a release of etcd-io/etcd)", (CondaForge("etcd"),)
)
_PROMETHEUS = Program(
    "Prometheus (`brew install prometheus`, or a release of prometheus/prometheus)", (Debian("prometheus"),)
)
_KUBERNETES_SERVER = CondaForge("kubernetes-server 1.34.*")
PROGRAMS = {
    "etcd": _ETCD,
    "etcdctl": _ETCD,
    "kube-apiserver": Program(
        "kube-apiserver 1.34 (it is among the server binaries of a Kubernetes release)",
        (_KUBERNETES_SERVER,),
    ),
    "kube-controller-manager": Program(
        "kube-controller-manager 1.34 (it is among the server binaries of a Kubernetes release)",
        (_KUBERNETES_SERVER,),
    ),
    "kubectl": Program("kubectl (`brew install kubectl`)", (CondaForge("kubernetes-client 1.34.*"),)),
    "kustomize": Program(
        "kustomize 5 (`brew install kustomize`, or a release of kubernetes-sigs/kustomize)",
        (CondaForge("kustomize"),),
    ),
    "helm": Program("helm 3.14 or newer (`brew install helm`)", (CondaForge("kubernetes-helm"),)),
    "actionlint": Program("actionlint (`brew install actionlint`)", (CondaForge("actionlint"),)),
    "nats-server": Program(
        "nats-server 2.9 or newer (`brew install nats-server`, or a release of nats-io/nats-server)",
        (Debian("nats-server"), CondaForge("nats-server")),
        preferred=Debian("nats-server", suite="forky"),  # It has the version that deploy/ names.
    ),
    "prometheus": _PROMETHEUS,
    "promtool": _PROMETHEUS,
    "prometheus-alertmanager": Program(
        "Alertmanager (a release of prometheus/alertmanager)", (Debian("prometheus-alertmanager"),)
    ),
}


def cache_directory() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "kubereactor"


def binary(name: str) -> Path:
    """The path of a program, fetched on first use. Failing that, `UserError` says what to install."""
    if name not in PROGRAMS:
        raise UserError(f"the sandbox knows no program {name!r}; it knows {', '.join(PROGRAMS)}")
    version = os.environ.get(NATS_VERSION, "") if name == "nats-server" else ""
    failures: list[str] = []
    for path in _candidates(name, failures, insist=bool(version)):
        if not version or f"{(found := _version(path))}.".startswith(f"{version}."):
            return path
        failures.append(f"{path} is {found}")
    causes = "; ".join(dict.fromkeys(failures))
    if version:
        raise UserError(f"{NATS_VERSION}={version}: found no such {name} ({causes}). Put one on PATH.")
    raise UserError(
        f"{name} is not on PATH and could not be fetched ({causes}). "
        f"Install {PROGRAMS[name].by_hand} and put {name} on PATH."
    )


def _candidates(name: str, failures: list[str], *, insist: bool) -> Iterator[Path]:
    """The best first. Each is fetched only when the caller asks for one more."""
    program = PROGRAMS[name]
    if found := shutil.which(name):
        yield Path(found)
    if program.preferred:
        try:
            yield _fetch_preferred(name, program.preferred, insist=insist)
        except (FetchFailed, OSError) as error:
            failures.append(f"{program.preferred.origin}: {error}")
    for source in sorted(program.sources, key=lambda source: not _cached(name, source)):
        try:
            yield _cached(name, source) or _fetch(name, source)
        except (FetchFailed, OSError) as error:
            failures.append(f"{source.origin}: {error}")


def _version(server: Path) -> str:
    try:
        return _run(server, "--version").strip().rpartition(" ")[2].removeprefix("v")
    except (FetchFailed, OSError) as error:
        return f"broken: {error}"


def _fetch_preferred(name: str, source: Debian, *, insist: bool) -> Path:
    """A failure is remembered for a day, so that a machine that is offline does not wait at each start."""
    if cached := _cached(name, source):
        return cached
    failure = _prefix(source).with_suffix(".failed")
    if not insist and failure.exists() and time.time() - failure.stat().st_mtime < _RETRY_PREFERRED_AFTER:
        raise FetchFailed(failure.read_text())
    try:
        return _fetch(name, source, must_run=True)
    except (FetchFailed, OSError) as error:
        failure.write_text(str(error))
        raise


def _prefix(source: CondaForge | Debian) -> Path:
    return cache_directory() / "-".join(re.findall(r"\w+", f"{source.origin} {source.package}".lower()))


def _inside(prefix: Path, name: str) -> Path | None:
    places = (prefix / folder / name for folder in ("bin", "usr/bin", "usr/sbin"))
    return next((path for path in places if path.is_file()), None)


def _cached(name: str, source: CondaForge | Debian) -> Path | None:
    prefix = _prefix(source)
    return _inside(prefix, name) if (prefix / ".complete").exists() else None


def _fetch(name: str, source: CondaForge | Debian, *, must_run: bool = False) -> Path:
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
        if must_run:
            _run(path, "--version")  # A build for another suite may need a newer C library.
        (prefix / ".complete").touch()
        return path
