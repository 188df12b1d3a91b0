"""The checks of `kubereactor doctor` for the limits that somebody else's NATS may set."""

from collections.abc import AsyncIterator
from typing import Any, Literal

import msgspec

from bus.jetstream.connection import NotPermitted
from bus.jetstream.stream import NO_SUCH_STREAM
from bus.model.declarations import Declaration
from bus.model.errors import Unavailable
from bus.model.text import counted
from bus.store.events import follower_count
from bus.store.streams import LIMITS, Store

_USUAL_PAYLOAD = 2**20


class CheckResult(msgspec.Struct):
    level: Literal["ok", "note", "problem"]
    message: str
    fix: str = ""


async def account_limits(store: Store) -> dict[str, Any]:
    """The account's `limits` and usage. Raises NotPermitted for a user that may not ask, as a reactor."""
    connection = store.connection
    try:
        reply = await connection.request(f"{connection.jetstream_api}.INFO", b"")
    except NotPermitted:
        raise
    except Unavailable:
        # If JetStream is away, the checks of the streams say so.
        return {}
    account: dict[str, Any] = msgspec.json.decode(reply.data)
    account.update((account.get("tiers") or {}).get(f"R{store.settings.stream_replicas}", {}))
    return account


async def before_streams(store: Store, account: dict[str, Any]) -> AsyncIterator[CheckResult]:
    """What can be known, and may be the cause, when the streams do not exist."""
    limits, missing = account.get("limits", {}), await _missing_streams(store)
    if domain := account.get("domain"):
        yield CheckResult("ok", f"JetStream answers in the domain {domain}")
    if (payload := store.connection.max_payload) < _USUAL_PAYLOAD:
        effect = "a reactor reads larger objects from the cluster, and cannot store larger state or events"
        yield CheckResult("note", f"NATS has max_payload={payload}: {effect}")
    if limits.get("max_bytes_required"):
        yield CheckResult(
            "problem",
            "the account has max_bytes_required, and at a limit on bytes a stream can lose work",
            "use an account without max_bytes_required; its max_file still bounds storage",
        )
    if missing and 0 < limits.get("max_streams", 0) < (needed := account["streams"] + missing):
        lacking = counted(missing, "stream is", "streams are")
        message = f"the account has max_streams={limits['max_streams']}, and {lacking} missing"
        yield CheckResult("problem", message, f"raise it to {needed}")
    if (most := limits.get("max_storage", -1)) >= 0:
        message = f"the account uses {account['storage']} bytes of max_file={most}"
        if account["storage"] >= 0.9 * most:
            yield CheckResult("problem", message, "raise it")
        elif most <= store.settings.events_max_bytes:
            yield CheckResult("note", message, "set KUBEREACTOR_EVENTS_MAX_BYTES to half of that or less")


async def _missing_streams(store: Store) -> int:
    missing = 0
    for kind in LIMITS:
        try:
            await store.streams[kind].state()
        except Unavailable as error:
            if error.status != NO_SUCH_STREAM:
                raise
            missing += 1
    return missing


async def of_consumers(
    store: Store, account: dict[str, Any], declarations: list[Declaration]
) -> AsyncIterator[CheckResult]:
    events = store.streams["event"]
    set_limits = (account.get("limits", {}), (await events.info())["config"])
    most = min((each["max_consumers"] for each in set_limits if each.get("max_consumers", 0) > 0), default=0)
    # One more for the bridge's reads, and one for a command's.
    needed = 2 + sum(follower_count(len(each.watches)) for each in declarations)
    if 0 < most < needed:
        message = f"NATS has max_consumers={most}, and one replica of each reactor needs {needed} in all"
        yield CheckResult("problem", message, "raise it, with room for more replicas and rolling updates")
    elif most:
        yield CheckResult(
            "ok", f"max_consumers={most} allows the {needed} that one replica of each reactor needs"
        )
    # The server writes its own limits into a consumer's configuration.
    if batch := (await events.brief_consumer("fence"))["config"].get("max_batch"):
        yield CheckResult("ok", f"reads keep to max_request_batch={batch}")
