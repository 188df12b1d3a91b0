"""Deletes an object of any kind when its `example.com/ttl`, such as `8h`, has passed since its creation.

Whoever may annotate an object can have it deleted. Begin with --dry-run, or with KUBEREACTOR_NAMESPACES.
"""

from datetime import datetime

from pydantic import TypeAdapter, ValidationError

from bus import Again, Context, Duration, Event, Reactor, Reject

TTL = "example.com/ttl"

reactor = Reactor("janitor", report_failures=True)
reactor.writes("*", "*", "delete")


@reactor.on("*", "*", annotations=TTL, changes=[f"metadata.annotations.{TTL}", "metadata.ownerReferences"])
async def expire(event: Event, ctx: Context) -> Again | None:
    # The event may be stale, so the live annotation decides.
    if not (live := await ctx.live()) or (ttl := live["metadata"].get("annotations", {}).get(TTL)) is None:
        return None
    if any(owner.get("controller") for owner in live["metadata"].get("ownerReferences", [])):
        # A Deployment copies its annotations to its ReplicaSets, and would only make them again.
        ctx.explain("it is left to its controller")
        return None
    try:
        seconds = TypeAdapter(Duration).validate_python(ttl)
    except ValidationError:
        raise Reject(f"{TTL}={ttl!r} is not a duration such as 8h") from None
    age = ctx.now() - datetime.fromisoformat(live["metadata"]["creationTimestamp"])
    if (remaining := seconds - age.total_seconds()) > 0:
        return Again(after=remaining)
    await ctx.delete(live, reason=f"its TTL of {ttl} ran out")
    return None
