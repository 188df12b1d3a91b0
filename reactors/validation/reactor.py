"""Puts the findings of an invalid training job on the job itself, as a condition and a Warning Event."""

from typing import Any

from bus import Context, Event, Reactor
from reactors._shared.findings import Finding
from reactors.validation import flag
from reactors.validation.frameworks import FRAMEWORKS
from reactors.validation.place import Place
from reactors.validation.rules import validate

reactor = Reactor("validation")
reactor.writes("v1", "Event", "create")


async def flag_job(event: Event, ctx: Context) -> None:
    if event.deleted or flag.is_over(event.object):
        ctx.explain("the job is over")
        return
    if not flag.is_flagged(event.object) and not _errors(event.object):
        ctx.explain("the spec is valid")
        return
    # The event may be stale or masked, so only the live job is judged for a write.
    job = await ctx.live()
    if job is None or flag.is_over(job):
        ctx.explain("the job is over")
        return
    if other := await _deciding_version(job, event, ctx):
        ctx.explain(f"the job is judged as {other}")
        return
    errors = _errors(job)
    message = flag.summary(errors, flag.EVENT_BYTES)
    ctx.explain(message or "the spec is valid")
    if errors:
        await ctx.report(job, flag.CONDITION, message, warning=True)
    if patch := flag.status_patch(job, errors, ctx.now()):
        await ctx.update_status(job, patch)


def _errors(manifest: dict[str, Any]) -> list[Finding]:
    """Sorted, so that the message does not depend on the order of keys."""
    errors = (finding for finding in validate(manifest) or () if finding.severity == "error")
    return sorted(errors, key=str)


async def _deciding_version(job: dict[str, Any], event: Event, ctx: Context) -> str | None:
    """Another version whose rules decide for this job, if there is one.

    A CRD that serves two versions shows each job under both, and their verdicts would undo each other.
    The version in which the spec was written decides, or else the newest that is served.
    """
    written_in = {
        entry["apiVersion"].text
        for entry in Place(job)["metadata"]["managedFields"]
        if entry["fieldsV1"]["f:spec"]
    }
    versions = [framework.api_version for framework in FRAMEWORKS if framework.kind == event.kind]
    versions.sort(key=lambda version: version not in written_in)
    for version in versions[: versions.index(event.api_version)]:
        twin = await ctx.get(version, event.kind, event.name, event.namespace)
        if twin and twin["metadata"]["uid"] == event.uid:
            return version
    return None


for _framework in FRAMEWORKS:
    reactor.on(_framework.api_version, _framework.kind, only=["spec", "status.conditions"])(flag_job)
    reactor.writes(_framework.api_version, _framework.kind, "status", "update")
