"""Deletes a namespace when its annotation `example.com/ttl`, such as `8h`, has passed since its creation."""

from datetime import datetime

from pydantic import TypeAdapter, ValidationError

from bus import Again, Context, Duration, Event, Reactor, Reject

TTL = "example.com/ttl"

reactor = Reactor("namespace-ttl")
reactor.writes("v1", "Namespace", "delete")


@reactor.on("v1", "Namespace", only=[])
async def expire(event: Event, ctx: Context) -> Again | None:
    # The event may be stale, so the live annotation decides.
    if TTL not in event.object["metadata"].get("annotations", {}) or not (namespace := await ctx.live()):
        return None
    metadata = namespace["metadata"]
    ttl = metadata.get("annotations", {}).get(TTL)
    if ttl is None or "deletionTimestamp" in metadata:
        return None
    try:
        seconds = TypeAdapter(Duration).validate_python(ttl)
    except ValidationError:
        raise Reject(f"{TTL}={ttl!r} is not a duration such as 8h") from None
    age = ctx.now() - datetime.fromisoformat(metadata["creationTimestamp"])
    if (remaining := seconds - age.total_seconds()) > 0:
        return Again(after=remaining)
    await ctx.delete(namespace, reason=f"its TTL of {ttl} ran out")
    return None
