"""Builds the Go controller with Debian's compiler and client-go, which are unpacked into the cache."""

import hashlib
import os
import subprocess
import tempfile
from pathlib import Path

from bus.sandbox.binaries import Debian, FetchFailed, cache_directory

_SOURCE = Path(__file__).parent / "handlers" / "status_go.go"
_HOME = cache_directory() / "debian-forky-go"


def controller() -> Path:
    """Raises FetchFailed if the packages cannot be had."""
    program = _HOME / f"controller-{hashlib.sha256(_SOURCE.read_bytes()).hexdigest()[:12]}"
    if not program.exists():
        if not (_HOME / ".complete").exists():
            _unpack("golang-go", "golang-k8s-client-go-dev")
            (_HOME / ".complete").touch()
        settings = {"GOPATH": f"{_HOME}/usr/share/gocode", "GOCACHE": f"{_HOME}/cache", "CGO_ENABLED": "0"}
        # With modules off, the compiler fetches nothing.
        settings |= {"GO111MODULE": "off", "GOTOOLCHAIN": "local", "GOFLAGS": "", "GOROOT": ""}
        compiler = max(_HOME.glob("usr/lib/go-*/bin/go"))
        subprocess.run([compiler, "build", "-o", program, _SOURCE], env=os.environ | settings, check=True)
    return program


def _unpack(*packages: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (folder / "archives" / "partial").mkdir(parents=True)
        apt = Debian("", suite="forky").apt_get_in(folder)
        fetching = [*apt, "install", "--download-only", "--no-install-recommends", "--yes", *packages]
        if (done := subprocess.run(fetching, capture_output=True, text=True)).returncode:
            raise FetchFailed(done.stderr.strip().rpartition("\n")[2])
        for package in folder.glob("archives/golang-*.deb"):
            subprocess.run(["dpkg", "-x", package, _HOME], check=True)
