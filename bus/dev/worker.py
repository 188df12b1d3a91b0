"""The process in which `dev` runs a reactor. It starts ahead of a save, to get its imports done."""

import gc
import importlib
import os
import re
import sys
import threading
import time
from multiprocessing.connection import Connection
from pathlib import Path

import msgspec

from bus.api import loader
from bus.api.bound import BoundReactor
from bus.backends.fake.deliveries import says_something
from bus.dev.changes import stamp_of
from bus.dev.imports import ImportObserver
from bus.dev.messages import Attempted, Importing, Load, Loaded, NotLoaded
from bus.manifests import admission
from bus.model.errors import UserError
from bus.model.outcomes import SUCCESSES
from bus.model.settings import CoreSettings
from bus.model.sources import CleanUp, Relay, Source
from bus.replica import service
from bus.replica.settlement import AttemptReport

_IMPORTED_LATE = ("aiohttp", "bus.api.settings", "bus.api.defining")
_FRAME = re.compile(r'^[ |]*File "(.+)", line (\d+)', re.MULTILINE)


class Worker:
    def __init__(self, parent: Connection, order: Load) -> None:
        self._parent, self._order = parent, order
        self._sending = threading.Lock()
        self._source = Path(order.spec.partition(":")[0])
        self._own_files = {str(self._source.absolute())}

    def _send(self, message: object) -> None:
        with self._sending:
            self._parent.send(message)

    def _on_import(self, path: str) -> None:
        self._own_files.add(path)
        self._send(Importing(path, stamp_of(path)))

    def run(self) -> None:
        try:
            bound = self._load()
            webhooks = sorted({route.webhook.partition("/")[2] for route in bound.routes if route.webhook})
            objects = admission.objects_of(bound, dry_run=self._order.dry_run)
            self._send(Loaded(bound.name, bound.definitions, webhooks, objects, bool(bound.validators)))
            os.environ.update(self._parent.recv().settings)
            sources = {route.handler: route.source for route in bound.routes}
            service.run(
                bound,
                dry_run=self._order.dry_run,
                on_attempt=lambda report: self._show(report, sources.get(report.handler)),
            )
        except UserError as error:
            self._send(NotLoaded(str(error)))

    def _load(self) -> BoundReactor:
        # Python takes cached bytecode for current if the size and the second of the save are the same.
        sys.dont_write_bytecode = True
        importlib.invalidate_caches()
        folder = self._source.resolve().parent if self._source.suffix == ".py" else Path.cwd()
        ImportObserver(folder, self._on_import).install()
        reactor = loader.find(self._order.spec)
        # A new version has every object handled again. Unlike a wake, it does not show in the event.
        reactor.version += f"-dev{self._order.number}"
        bound = BoundReactor(reactor, CoreSettings.from_environment())
        bound.check_settings()
        return bound

    def _show(self, report: AttemptReport, source: Source | None) -> None:
        record, result = report.record, report.result
        if isinstance(source, Relay) and record.outcome in SUCCESSES:
            return
        # A clean-up that has run takes its finalizer off, which is a write.
        if isinstance(source, CleanUp) and not says_something(result):
            return
        places = [each for each in _FRAME.findall(result.traceback) if each[0] in self._own_files]
        attempted = Attempted(
            handler=report.handler,
            object=report.object,
            outcome=record.outcome,
            again_in=None if record.done else max(record.due - time.time(), 0),
            explanation=result.explanation,
            error=result.error,
            place=":".join(places[-1]) if places else "",
            writes=[msgspec.structs.replace(write, body=None) for write in result.writes],
        )
        sys.stdout.buffer.write(msgspec.json.encode(attempted) + b"\n")
        sys.stdout.buffer.flush()


def main() -> None:
    gc.disable()
    for name in _IMPORTED_LATE:
        importlib.import_module(name)
    parent = Connection(int(sys.argv.pop()))
    Worker(parent, parent.recv()).run()


if __name__ == "__main__":
    main()
