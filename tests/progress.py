"""Reads a reactor's records from the bus, so that a test can tell "left alone" from "not yet seen"."""

import asyncio
import base64
import json

import nats

from bus.model.keys import object_key
from bus.sandbox import wait_until


async def _records(stack, instance, objects):
    async with await nats.connect(stack.env["NATS_URL"], allow_reconnect=False) as client:
        # NATS searches the whole stream for a wildcard, so each is resolved once.
        starts = {}

        async def last(stream, pattern, kind, key):
            start = starts.get((stream, kind), f"{stack.prefix}.{stream}.{pattern}.")
            query = json.dumps({"last_by_subj": start + key}).encode()
            reply = await client.request(f"$JS.API.STREAM.MSG.GET.{stack.prefix}_{stream}", query, 30)
            if not (message := json.loads(reply.data).get("message")):
                return None
            starts[stream, kind] = message["subject"].removesuffix(key)
            return message["seq"], json.loads(base64.b64decode(message["data"]))

        records = []
        for kind, metadata in ((each["kind"], each["metadata"]) for each in objects):
            key = object_key(metadata.get("namespace"), metadata["name"], metadata["uid"])
            event = await last("event", "*", kind, key)
            stored = await last("record", f"{instance}.*", kind, key)
            if not event or not stored:
                return None
            (sequence, envelope), (_, record) = event, stored
            is_current = int(envelope["data"]["metadata"]["resourceVersion"]) >= int(
                metadata["resourceVersion"]
            )
            is_recorded = record.get("sequence") == sequence or record.get("echo") == envelope["id"]
            if not is_current or not is_recorded or record.get("holder"):
                return None
            records.append(record)
        return records


def handled(stack, instance, *objects, outcome=None, timeout=90):
    """Waits for an attempt on each object, at this version or a later one, and returns their records."""

    def ended():
        records = asyncio.run(_records(stack, instance, objects))
        return records and all(outcome in (None, each.get("outcome")) for each in records) and records

    return wait_until(ended, f"{instance} to handle {len(objects)} object(s) as {outcome or 'any'}", timeout)
