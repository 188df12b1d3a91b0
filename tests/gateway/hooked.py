"""A reactor that notes each attempt in the file HOOKED_LOG, and fails as a body asks."""

import json
import os
from pathlib import Path

from bus import Reactor, Reject

LOG = Path(os.environ["HOOKED_LOG"])
reactor = Reactor("hooked")


@reactor.on_webhook("in")
async def handle(event, ctx):
    note(event)


def note(event):
    earlier = LOG.read_text().count(json.dumps(event.id)) if "failures" in event.object else 0
    with LOG.open("a") as log:
        print(json.dumps([event.id, event.type, event.source, event.object]), file=log)
    if earlier < event.object.get("failures", 0):
        raise Reject("not yet") if event.object.get("for good") else RuntimeError("not yet")
