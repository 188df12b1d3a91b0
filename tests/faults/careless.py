"""A reactor that puts parts of the secrets that it has read wherever it can."""

import base64
import contextlib
import json
from urllib.parse import urlsplit

from pydantic import SecretStr

from bus import HttpError, Reactor, Reject, Settings

API, KIND = "example.test/v1", "Widget"


class Hook(Settings):
    url: SecretStr


reactor = Reactor("careless", settings=Hook)
reactor.reads("v1", "Secret", "get")
reactor.writes(API, KIND, "update")


@reactor.on(API, KIND, changes=["spec.n"])
async def spill(event, ctx):
    live, secret = await ctx.live(), await ctx.get("v1", "Secret", "login", event.namespace)
    config, lines = (base64.b64decode(secret["data"][key]).decode() for key in ("config", "lines"))
    url = ctx.settings.url.get_secret_value()
    parts = [json.loads(config)["db"]["pw"], lines.splitlines()[1], urlsplit(url).path]
    parts += [live["spec"]["env"][0]["value"], live["spec"]["env"][1]["value"][:16]]
    refused = 0
    for part in parts[:4]:
        for attempt in (
            lambda: ctx.emit("spilt", {"a": part}, id="1"),  # noqa: B023
            lambda: ctx.emit("spilt", {}, id=part),  # noqa: B023
            lambda: ctx.state.set("spilt", [part], replaces=None),  # noqa: B023
            lambda: ctx.state.set(part, 1, replaces=None),  # noqa: B023
        ):
            try:
                await attempt()
            except Reject:
                refused += 1
    ctx.log.info(f"using {parts}", parts=parts)
    await ctx.update(live, {"spec": {"env": [*live["spec"]["env"], {"name": "COPY", "value": parts[0]}]}})
    with contextlib.suppress(HttpError):
        await ctx.http("POST", url, json={"text": f"using {parts}", "other": "Zq81xLk20PmCANARYv7Rt"})
    raise Reject(f"{refused} refused at level {live['spec']['env'][2]['value']}: {parts}")
