"""The limit for Python: it lists the jobs and patches each. It has no watch, retry or memory of its work."""

import asyncio
import json
import os
import ssl
from pathlib import Path
from typing import Any

import aiohttp
import uvloop

from benchmarks.handlers.work import note

WORKERS = 32


async def main(config: dict[str, Any]) -> None:
    cluster, token = config["clusters"][0]["cluster"], config["users"][0]["user"]["token"]
    url = f"{cluster['server']}/apis/kubeflow.org/v1/namespaces/{os.environ['KUBEREACTOR_NAMESPACES']}/tfjobs"
    trust = ssl.create_default_context(cafile=os.environ["BENCH_CA"])
    headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/merge-patch+json"}
    connector = aiohttp.TCPConnector(ssl=trust)
    async with aiohttp.ClientSession(headers=headers, connector=connector, raise_for_status=True) as session:
        async with session.get(url) as reply:
            jobs = iter((await reply.json())["items"])

        async def work() -> None:
            for job in jobs:
                note(name := job["metadata"]["name"], edit := job["spec"]["edit"])
                patch = json.dumps({"status": {"observedEdit": edit}})
                async with session.patch(f"{url}/{name}/status", data=patch) as reply:
                    await reply.read()

        await asyncio.gather(*(work() for _ in range(WORKERS)))
    # Its CPU time is read while it still exists.
    await asyncio.Event().wait()


uvloop.run(main(json.loads(Path(os.environ["KUBECONFIG"]).read_text())))
