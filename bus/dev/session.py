"""One `kubereactor dev`: keeps the processes running, and replaces the reactor's on each save."""

import asyncio
import contextlib
import dataclasses
import os
import secrets
import shlex
import signal
import socket
import sys
import time
from collections.abc import Sequence

from bus.api import loader
from bus.dev import servers
from bus.dev.applier import Applier
from bus.dev.changes import Saves, stamp_of, stamps_of
from bus.dev.child import Child
from bus.dev.messages import Importing, Load, Loaded, NotLoaded, Start
from bus.dev.screen import Screen, shown_path
from bus.dev.takeover import take_over
from bus.kube.client import Kube
from bus.model.admission import LISTEN_SETTING
from bus.model.errors import UserError
from bus.model.keys import instance_name
from bus.model.settings import CoreSettings
from bus.model.text import one_line
from bus.sandbox import KUBEREACTOR, free_port
from bus.sandbox.servers import HOST

_POLL = 0.1
_CONSOLE_LINK = "The console is at "
_WORKER = (sys.executable, "-P", "-m", "bus.dev.worker")
# Workers wait with their imports done. There are two, since a formatter often saves again at once.
_SPARES = 2
# Any sooner, a spare's imports would slow down the worker that started before it.
_SPARE_AFTER = 0.5
_UNTIL_ADMITTING = 15.0


@dataclasses.dataclass(frozen=True)
class Options:
    spec: str
    manifests: Sequence[str]
    real_cluster: bool
    dry_run: bool
    controllers: bool

    @property
    def source(self) -> str | None:
        """None for a package, whose files are found as they are imported."""
        source = self.spec.partition(":")[0]
        return source if source.endswith(".py") else None

    @property
    def may_apply(self) -> bool:
        return not (self.real_cluster and self.dry_run)


def run(options: Options, screen: Screen) -> None:
    """Until KeyboardInterrupt. It changes this process's environment, which its children inherit."""
    _require_files(options)
    context = CoreSettings.from_environment().context
    screen.say("# Starting the servers.")
    with contextlib.ExitStack() as cleanup:
        running = cleanup.enter_context(
            servers.beside_a_cluster(context)
            if options.real_cluster
            else servers.sandboxed(controllers=options.controllers)
        )
        Session(options, running, screen, cleanup).run()


def _require_files(options: Options) -> None:
    if not options.source and ":" not in options.spec and options.spec not in loader.installed():
        raise UserError(
            f"{options.spec}: expected a file.py, a module:attr, or the name of a reactor that "
            "`pip install -e` has installed; `kubereactor init NAME` writes one"
        )
    if "-" in options.manifests:
        raise UserError("--apply takes files and folders, since stdin cannot be read again on a change")
    for path in (options.source, *options.manifests):
        if path is not None and not stamp_of(path):
            raise UserError(f"{path}: no such file")


class Session:
    def __init__(
        self, options: Options, running: servers.Servers, screen: Screen, cleanup: contextlib.ExitStack
    ) -> None:
        self._options, self._servers, self._screen = options, running, screen
        self._runner = cleanup.enter_context(asyncio.Runner())
        self._kube = Kube(CoreSettings.from_environment(), "kubereactor-dev")
        cleanup.callback(lambda: self._runner.run(self._kube.transport.close()))
        self._applier = Applier(self._kube, screen.note, with_status=not options.real_cluster)
        self._services: dict[str, Child] = {}
        self._worker: Child | None = None
        self._spares: list[Child] = []
        cleanup.callback(self._kill_all)
        self._code, self._manifests = Saves(), Saves()
        self._loads, self._started_at = 0, 0.0
        self._instance = ""
        """Of the reactor that ran last."""
        self._gateway_port, self._token = free_port(), secrets.token_hex(16)

    def run(self) -> None:
        self._start_service("bridge")
        self._start_service("console", "--listen", f"{HOST}:0")
        self._reload()
        self._say_where()
        while not self._screen.is_closed:
            self._require_servers()
            self._hear_worker()
            if saved := self._code.changed({path: stamp_of(path) for path in self._code.used}):
                self._screen.note(one_line(f"{', '.join(map(shown_path, saved))} changed"))
                self._reload()
            elif self._instance and self._manifests.changed(stamps_of(self._options.manifests)):
                self._apply_manifests()
            if len(self._spares) < _SPARES and time.monotonic() > self._started_at + _SPARE_AFTER:
                self._spares.append(self._new_worker())
                self._started_at = time.monotonic()
            time.sleep(_POLL)

    def _start_service(self, command: str, *args: str) -> None:
        def show(line: str) -> None:
            if line.startswith(_CONSOLE_LINK):
                self._screen.say(f"# {line}")
            else:
                self._screen.show(line, f"{command} ")

        self._services[command] = Child([*KUBEREACTOR, command, *args], show)

    def _say_where(self) -> None:
        options, say = self._options, self._screen.say
        if options.real_cluster:
            effect = "a dry run: nothing is written" if options.dry_run else "NOT a dry run: writes are real"
            say(f"# Using the cluster at {self._kube.transport.server}. This is {effect}.")
        if not options.may_apply:
            say("# No CRD is installed and no manifest is applied without --no-dry-run.")
        say("# For kubectl and kubereactor in a second terminal:")
        for name, value in self._servers.exports.items():
            say(f"export {name}={shlex.quote(value)}")
        say(f"# Save {options.source or 'one of its modules'} to reload it. Ctrl-C stops everything.")

    def _require_servers(self) -> None:
        for server in self._servers.processes:
            if not server.running:
                raise UserError(f"{server.name} exited. Its log ends: {server.tail(3)}")
        for name, service in self._services.items():
            if service.exit_code is not None:
                raise UserError(f"the {name} {_ending(service.exit_code)}")

    def _new_worker(self) -> Child:
        return Child(_WORKER, self._screen.show, talks=True)

    def _reload(self) -> None:
        """The old code is killed, since it may hang, and nobody wants its work finished."""
        self._stop_worker()
        self._worker = self._spares.pop(0) if self._spares else self._new_worker()
        self._loads, self._started_at = self._loads + 1, time.monotonic()
        source = self._options.source
        self._code.used = {source: stamp_of(source)} if source else {}
        self._worker.send(Load(self._options.spec, self._loads, self._options.dry_run))

    def _stop_worker(self) -> None:
        if self._worker:
            self._worker.kill()
            self._worker = None

    def _hear_worker(self) -> None:
        if not (worker := self._worker):
            return
        # Read first, so that all that it sent before it exited is heard.
        exit_code = worker.exit_code
        for message in worker.messages():
            match message:
                case Importing(path, stamp):
                    self._code.used.setdefault(path, stamp)
                case Loaded():
                    self._start(worker, message)
                case NotLoaded(cause):
                    self._wait_for_a_save(shown_path(cause))
                    return
        if exit_code is not None:
            self._wait_for_a_save(f"the reactor {_ending(exit_code)}")

    def _wait_for_a_save(self, cause: str) -> None:
        self._stop_worker()
        self._screen.note(one_line(cause))
        self._screen.note("waiting for a save")

    def _start(self, worker: Child, loaded: Loaded) -> None:
        instance = instance_name(loaded.name, self._options.dry_run)
        if self._options.may_apply:
            self._runner.run(self._applier.install(loaded.definitions))
        if self._instance:
            self._runner.run(take_over(self._instance, instance))
        self._instance, self._started_at = instance, time.monotonic()
        self._screen.note(f"running {loaded.name}{' as a dry run' * self._options.dry_run}")
        settings = self._servers.box.route_admission(loaded.admission) if self._servers.box else {}
        worker.send(Start(settings))
        if loaded.validates and settings:
            port = int(settings[LISTEN_SETTING].rpartition(":")[2])
            # Until then, the manifests would be refused or go unchecked.
            give_up_at = time.monotonic() + _UNTIL_ADMITTING
            while not _is_listening(port) and worker.exit_code is None and time.monotonic() < give_up_at:
                time.sleep(_POLL)
        elif loaded.validates:
            self._screen.note("validate handlers do not run, since the cluster cannot reach this machine")
        # One that the old CRD refused may fit now.
        self._apply_manifests()
        self._serve_webhooks(loaded)

    def _apply_manifests(self) -> None:
        self._manifests.used = stamps_of(self._options.manifests)
        if self._options.may_apply:
            self._runner.run(self._applier.apply_files(self._options.manifests))

    def _serve_webhooks(self, loaded: Loaded) -> None:
        folder = self._servers.directory / "gateway-secrets"
        folder.mkdir(exist_ok=True)
        new = [hook for hook in loaded.webhooks if not (folder / f"{loaded.name}.{hook}").exists()]
        for hook in new:
            (folder / f"{loaded.name}.{hook}").write_text(self._token)
        address = f"{HOST}:{self._gateway_port}"
        if new and "gateway" not in self._services:
            os.environ["KUBEREACTOR_GATEWAY_SECRETS"] = str(folder)
            self._start_service("gateway", "--listen", address)
            while not _is_listening(self._gateway_port):
                self._require_servers()
                time.sleep(_POLL)
        headers = f"-H 'Authorization: Bearer {self._token}' -H 'Content-Type: application/json'"
        for hook in new:
            self._screen.say(f"curl {headers} -d '{{}}' http://{address}/hooks/{loaded.name}/{hook}")

    def _kill_all(self) -> None:
        for child in (self._worker, *self._spares, *self._services.values()):
            if child:
                child.kill()


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


def _ending(exit_code: int) -> str:
    return f"exited with code {exit_code}" if exit_code >= 0 else f"died: {signal.strsignal(-exit_code)}"
