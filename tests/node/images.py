"""The node's images, as archives. None comes from a registry."""

import hashlib
import io
import json
import re
import subprocess
import tarfile
import tempfile
from pathlib import Path

from bus.sandbox import binary
from bus.sandbox.binaries import cache_directory
from tests.deploy import image
from tests.deploy.generated import DEPLOY
from tests.node.cluster import PAUSE_IMAGE
from tests.node.programs import DEBIAN

PRODUCT = "example/kubereactor:0.1.0"
BUSYBOX = "example/busybox:1"
"""Serves /usr/share/nginx/html on port 80, unless it is given a command."""
_INPUTS = ("Containerfile", "Procfile", "pyproject.toml", "requirements.lock", "bus", "reactors")
_TOOLS = ("sh", "sleep", "httpd", "wget")


def released(commit):
    return f"example/kubereactor:release-{commit}"


def small_images(directory):
    busybox = {"bin/busybox": next(DEBIAN.rglob("bin/busybox"))}
    server = binary("nats-server")
    linked = subprocess.run(["ldd", server], capture_output=True, text=True).stdout
    libraries = {path[1:]: Path(path) for path in re.findall(r"(/\S+) \(0x", linked)}
    [nats] = re.findall(r"image: (nats:\S+)", (DEPLOY / "core/nats/server.yaml").read_text())
    serving = ["sh", "-c", "trap exit TERM; httpd -f -h /usr/share/nginx/html & wait"]
    return [
        _one_layer(directory, PAUSE_IMAGE, {"pause": DEBIAN / "usr/bin/catatonit"}, ["/pause", "-P"]),
        _one_layer(directory, BUSYBOX, busybox, serving),
        _one_layer(directory, nats, {"bin/nats-server": server, **libraries, **busybox}, ["nats-server"]),
    ]


def _one_layer(directory, name, files, command):
    layer = io.BytesIO()
    with tarfile.open(fileobj=layer, mode="w", dereference=True) as content:
        for path, source in files.items():
            content.add(source, path)
        for tool in _TOOLS if "bin/busybox" in files else ():
            link = tarfile.TarInfo(f"bin/{tool}")
            link.type, link.linkname = tarfile.SYMTYPE, "busybox"
            content.addfile(link)
    config = {
        "os": "linux",
        "architecture": subprocess.check_output(["dpkg", "--print-architecture"], text=True).strip(),
        "config": {"Cmd": command, "Env": ["PATH=/bin"]},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer.getvalue()).hexdigest()}"]},
    }
    members = {
        "layer.tar": layer.getvalue(),
        "config.json": json.dumps(config).encode(),
        "manifest.json": json.dumps(
            [{"Config": "config.json", "RepoTags": [name], "Layers": ["layer.tar"]}]
        ).encode(),
    }
    path = directory / f"{re.sub(r'[/:]', '-', name)}.tar"
    with tarfile.open(path, "w") as archive:
        for member, data in members.items():
            entry = tarfile.TarInfo(member)
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))
    return path


def product_images(sources):
    """Builds the Containerfile in the folder given for each name, unless its inputs are unchanged."""
    folder = cache_directory() / "node-images"
    folder.mkdir(exist_ok=True)
    archives = {name: folder / f"{_digest(name, source)}.tar" for name, source in sources.items()}
    with tempfile.TemporaryDirectory(prefix="kubereactor-image-") as scratch:
        buildah, base = image.Buildah(Path(scratch)), None
        for name, archive in archives.items():
            if not archive.exists():
                print(f"Building {name} ...", flush=True)
                base = base or image.debian_base(buildah)
                image.build(buildah, base, sources[name], "--quiet")
                unfinished = archive.with_suffix(".part")
                unfinished.unlink(missing_ok=True)
                buildah("push", "--quiet", image.IMAGE, f"docker-archive:{unfinished}:{name}")
                unfinished.rename(archive)
            archive.touch()
    # The spare ones are for another branch or checkout.
    for stale in sorted(folder.glob("*.tar"), key=lambda each: each.stat().st_mtime)[: -len(archives) - 2]:
        stale.unlink()
    return list(archives.values())


def _digest(name, source):
    digest = hashlib.sha256(name.encode())
    for path in sorted(each for top in _INPUTS for each in (source / top, *(source / top).rglob("*"))):
        if path.is_file() and "__pycache__" not in path.parts:
            digest.update(f"{path.relative_to(source)}\0".encode() + path.read_bytes())
    return digest.hexdigest()[:16]
