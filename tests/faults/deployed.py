"""A reactor whose handler names, selector and finalizer a test chooses for each deploy."""

import json
import os
from pathlib import Path

from bus import Reactor, Reject

API, KIND = "example.test/v1", "Widget"
LOG = Path(os.environ.get("PROBE_LOG", os.devnull))

reactor = Reactor("deployed")


def note(phase, name):
    with LOG.open("a") as log:
        log.write(json.dumps({"phase": phase, "name": name}) + "\n")


async def hear(event, ctx):
    note("planned" if ctx.dry_run else "heard", event.id)
    if event.id == "bad" and not LOG.with_name("mended").exists():
        raise Reject("not like this")


async def look(event, ctx):
    note("deleted" if event.deleted else "seen", event.name)


async def clean_up(event, ctx):
    note("cleaned", event.name)


if name := os.environ.get("DEPLOYED_HANDLER"):
    hear.__name__ = name
    reactor.on_emitted("test.ping")(hear)
else:
    reactor.on(API, KIND, labels=os.environ.get("DEPLOYED_LABELS", ""))(look)
if name := os.environ.get("DEPLOYED_FINALIZER"):
    reactor.finalizer(API, KIND, name=name)(clean_up)
