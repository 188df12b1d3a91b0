"""`./dev image`: builds the Containerfile with buildah, and runs the bridge and a reactor from the result."""

import argparse
import json
import os
import shutil
import ssl
import subprocess
import sys
import tempfile
from pathlib import Path

from bus.sandbox import Sandbox, interrupt_on_termination
from bus.sandbox.binaries import cache_directory
from reactors._demo.show import find_scenes, perform
from tests.deploy.generated import ROOT
from tests.deploy.install import NAMESPACE, install
from tests.deploy.pods import Node

IMAGE = "localhost/kubereactor"
SUITE = "trixie"


class Buildah:
    """With storage of its own, and the driver and isolation that work inside a container."""

    def __init__(self, directory):
        places = ["--root", directory / "storage", "--runroot", directory / "run"]
        self.command = ["buildah", *places, "--storage-driver", "vfs"]

    def __call__(self, *args):
        return subprocess.run(
            [*self.command, *args], check=True, stdout=subprocess.PIPE, text=True
        ).stdout.strip()


def debian_base(buildah):
    """Made locally, so that no registry is needed."""
    root = cache_directory() / f"debian-{SUITE}-root"
    complete = root.with_suffix(".complete")
    if not complete.exists():
        print(f"Making a Debian base in {root} ...", flush=True)
        shutil.rmtree(root, ignore_errors=True)
        packages = "--include=python3,python3-venv,ca-certificates"
        subprocess.run(
            ["debootstrap", "--variant=minbase", packages, SUITE, root], check=True, capture_output=True
        )
        for leftover in ("var/cache/apt", "var/lib/apt/lists", "dev"):
            shutil.rmtree(root / leftover)
        complete.touch()
    container = buildah("from", "scratch")
    buildah("add", "--quiet", container, root, "/")
    buildah("commit", "--quiet", "--rm", container, "localhost/base")
    return "localhost/base"


def build(buildah, base, source=ROOT, *flags):
    build_folder(buildah, source, "--build-arg", f"BASE={base}", "--tag", IMAGE, *flags)


def build_folder(buildah, source, *flags):
    options = ["--isolation", "chroot", *flags]
    # A package index behind a private authority must be trusted during the build, though not by the image.
    if authorities := ssl.get_default_verify_paths().cafile:
        options += ["--volume", f"{Path(authorities).resolve()}:/etc/ssl/certs/ca-certificates.crt:ro"]
    subprocess.run([*buildah.command, "build", *options, source], check=True)


def in_container(pod, buildah, box, account):
    """Makes the pod run in the image, and find the API server as a pod does: with no kubeconfig."""
    container = buildah("from", IMAGE)
    config = json.loads(buildah("inspect", "--type", "image", IMAGE))["OCIv1"]["config"]
    secrets = box.directory / f"secrets-{account}"
    folder = secrets / "kubernetes.io/serviceaccount"
    folder.mkdir(parents=True)
    (folder / "token").write_text(box.token_for(NAMESPACE, account))
    (folder / "ca.crt").write_bytes(box.apiserver.certificate.read_bytes())
    env = {name: value for name, value in pod.env.items() if name != "KUBECONFIG"}
    env |= {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "KUBERNETES_SERVICE_PORT": str(box.apiserver.port)}
    # Not at /var/run, a link that buildah would follow out of the container.
    options = ["--isolation", "chroot", "--volume", f"{secrets}:/run/secrets:ro"]
    options += [f"--env={name}={value}" for name, value in env.items()]
    command = [
        *buildah.command,
        "run",
        *options,
        container,
        "--",
        *config["Entrypoint"],
        *pod.container["args"],
    ]
    pod.command, pod.env = list(map(str, command)), {}
    return pod


def check_contents(buildah):
    container = buildah("from", IMAGE)

    def inside(script):
        return buildah("run", "--isolation", "chroot", container, "--", "sh", "-c", script)

    assert inside("id -u") == "65532"
    assert (
        inside("find /opt/kubereactor -writable ! -type l; ls -d /source /tmp/installer 2>/dev/null; true")
        == ""
    )
    listed = inside("ls /opt/kubereactor/lib/*/site-packages").split()
    held = {name.removesuffix(".dist-info") for name in listed if name.endswith(".dist-info")}
    lock = (ROOT / "requirements.lock").read_text().splitlines()
    locked = {line.split()[0].replace("-", "_").replace("==", "-") for line in lock}
    strangers = {name for name in held if name.lower() not in locked and not name.startswith("kubereactor-")}
    assert held and not strangers, f"not from the lock file: {strangers}"
    size = inside("du -sm /opt/kubereactor").split()[0]
    print(f"The image runs as 65532 and adds {size} MiB to its base, with {inside('python3 -V')}.")
    buildah("rm", container)


def check_running(buildah):
    with Sandbox() as box, Node(box, box.directory / "node") as node:
        install(box, box.directory)
        node.start_nats()

        def launch(box, name, args, settings):
            pod = in_container(node.prepare(name, settings), buildah, box, f"kubereactor-{name}")
            return pod.start().wait_until_ready()

        return not perform(box, find_scenes(["validation"]), launch)


def main():
    parser = argparse.ArgumentParser(prog="./dev image", description=__doc__)
    parser.add_argument(
        "--base", help=f"an image to pull; by default debootstrap makes one of Debian {SUITE}"
    )
    base = parser.parse_args().base
    missing = [tool for tool in ("buildah", *(() if base else ("debootstrap",))) if not shutil.which(tool)]
    if missing or os.geteuid():
        sys.exit(f"dev: run this as root{''.join(f', with {tool} installed' for tool in missing)}")
    interrupt_on_termination()
    with tempfile.TemporaryDirectory(prefix="kubereactor-image-") as scratch:
        buildah = Buildah(Path(scratch))
        try:
            build(buildah, base or debian_base(buildah))
        except subprocess.CalledProcessError as error:
            output = (error.stdout or b"") + (error.stderr or b"") if error.cmd[0] == "debootstrap" else b""
            sys.exit(f"dev: {error.cmd[0]} failed. {output.decode(errors='replace')[-500:]}")
        check_contents(buildah)
        if not check_running(buildah):
            sys.exit("dev: the bridge and the reactor did not work from the image")
    print("\nThe bridge and a reactor worked from the image.")


if __name__ == "__main__":
    main()
