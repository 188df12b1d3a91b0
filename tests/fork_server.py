"""Imports kubereactor once, and forks a `kubereactor` command for each request of `tests.forks`."""

import gc
import importlib
import json
import os
import pkgutil
import runpy
import signal
import socket
import sys

import bus

# What a command would import anyway. The console makes its secret path at import, so it is left out.
_PACKAGES = ("jetstream", "admin", "bridge", "replica", "gateway", "manifests", "api", "cli", "files", "kube")
_MODULES = ("bus.telemetry.sdk", "bus.process.endpoint", "bus.standalone")


def import_everything():
    for name in _PACKAGES:
        package = importlib.import_module(f"{bus.__name__}.{name}")
        for module in pkgutil.walk_packages(package.__path__, f"{package.__name__}."):
            importlib.import_module(module.name)
    for name in _MODULES:
        importlib.import_module(name)


def serve(requests):
    """Returns only in a child, with its request and files. It exits when the tests' process does."""
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while True:
        data, files, _, _ = socket.recv_fds(requests, 2**20, 4)
        if not data:
            os._exit(0)
        if not os.fork():
            requests.close()
            return json.loads(data), files
        for each in files:
            os.close(each)


def fork_and_report(report, group):
    """Returns only in a child. Its parent reports its exit code, since only a parent can wait."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    if not (pid := os.fork()):
        os.setpgid(0, group)
        os.write(report, b"%16d" % os.getpid())
        os.close(report)
        return
    try:
        os.write(report, b"%16d" % os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
    finally:
        os._exit(0)


def main():
    gc.disable()
    import_everything()
    gc.freeze()
    gc.enable()
    request, (report, *standard) = serve(socket.socket(fileno=int(sys.argv[1])))
    fork_and_report(report, request["group"])
    for number, each in enumerate(standard):
        os.dup2(each, number)
        os.close(each)
    os.chdir(request["folder"])
    os.environ.clear()
    os.environ.update(request["env"])
    if request["run_first"]:
        runpy.run_path(request["run_first"], run_name="__main__")
    sys.argv[1:] = request["args"]
    importlib.import_module("bus.__main__").main()


if __name__ == "__main__":
    main()
