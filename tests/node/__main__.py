"""Starts a one-node cluster in namespaces of its own, and runs the tests of tests/node in it."""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from bus.model.errors import UserError
from bus.sandbox import binary, clean_environment, interrupt_on_termination
from bus.sandbox.binaries import FetchFailed
from bus.sandbox.process import ExitCommand
from tests.deploy.generated import ROOT
from tests.node import host, images, package, programs
from tests.node.cluster import DIRECTORY, cluster, isolated
from tests.node.isolation import KernelRefuses
from tests.upgrade.conftest import RELEASES

_NEEDED = ("buildah", "debootstrap", "apt-get", "ip", "nsenter", "unshare", "setpriv", "openssl")


def checked_out(commit, folder):
    archive = subprocess.run(["git", "-C", ROOT, "archive", commit], capture_output=True)
    if archive.returncode:
        raise UserError(f"this clone lacks the commit {commit}: {archive.stderr.decode().strip()}")
    folder.mkdir()
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder


def run_in_a_node(command, directory):
    programs.fetch()
    tools = [str(binary(name).parent) for name in ("kubectl", "helm")]
    with isolated(directory) as inside:
        sources = {images.released(each): checked_out(each, directory / each) for each in RELEASES[-1:]}
        archives = images.product_images({images.PRODUCT: ROOT, **sources}) + images.small_images(directory)
        archives.append(package.image(archives[0]))
        print("Starting the node ...", flush=True)
        with cluster(inside, archives):
            env = {
                DIRECTORY: str(directory),
                "KUBECONFIG": str(directory / "kubeconfig"),
                "KUBECACHEDIR": str(directory / "kubectl-cache"),
                "PATH": os.pathsep.join([*tools, os.environ["PATH"]]),
            }
            # After a `kill -9` the node is gone, and each remaining test would wait for its time-out.
            tied = ["setpriv", "--pdeathsig", "KILL", *command]
            return subprocess.run(tied, cwd=ROOT, env=clean_environment(env)).returncode


def main():
    parser = argparse.ArgumentParser(
        prog="./dev node", description=__doc__, epilog="Other arguments go to pytest."
    )
    parser.add_argument(
        "--shell",
        action="store_true",
        help=f"give a shell with kubectl and helm instead; the image is {images.PRODUCT}",
    )
    options, rest = parser.parse_known_args()
    missing = [tool for tool in _NEEDED if not shutil.which(tool)]
    if missing or os.geteuid():
        sys.exit(f"dev: run this as root on Debian{f', with {missing} installed' if missing else ''}")
    interrupt_on_termination()
    os.umask(0o022)
    before = host.state()
    command = ["bash"] if options.shell else [sys.executable, "-m", "pytest", "tests/node", "-v", *rest]
    directory = Path(tempfile.mkdtemp(prefix="kubereactor-node-"))
    will = ExitCommand('sleep 5; rm -rf -- "$1"', str(directory))
    try:
        code = run_in_a_node(command, directory)
    except KernelRefuses as error:
        print(f"dev: skipped, because this kernel refuses to isolate a node: {error}")
        code = 0
    except (UserError, FetchFailed, subprocess.CalledProcessError) as error:
        sys.exit(f"dev: {error}")
    except KeyboardInterrupt:
        code = 130
    finally:
        shutil.rmtree(directory)
        will.revoke()
    if changed := host.changes(before):
        sys.exit("dev: the host changed meanwhile:\n" + "\n".join(changed))
    sys.exit(code)


if __name__ == "__main__":
    main()
