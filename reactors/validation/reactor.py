"""Puts findings on the object itself: in a Warning Event, and for a training job in a condition too."""

from typing import Any

from bus import Again, Context, Event, Reactor, Reject, Settings
from reactors._shared.conventions import IGNORE, MASKED_NUMBER
from reactors._shared.findings import Finding
from reactors.validation import flag, shinyproxy, trainjob
from reactors.validation.frameworks import FRAMEWORKS
from reactors.validation.place import Place
from reactors.validation.rules import validate


class ValidationSettings(Settings):
    refuse: bool = False
    """Also refuse what can never run, at `kubectl apply`."""


# New code has every job judged again. Raise the version only when a data file, such as pod_types.json,
# changes verdicts.
reactor = Reactor("validation", version="2", settings=ValidationSettings)
reactor.writes("v1", "Event", "create")

_RENEW_EVENT = 1800  # seconds; by default the API server drops an Event after an hour
_REFUSAL_BYTES = 4000


async def flag_job(event: Event, ctx: Context) -> None:
    if event.deleted or flag.is_over(event.object):
        ctx.explain("the job is over")
        return
    # A masked number looks like text, which hides a mistake such as an unquoted numeric password.
    types_are_kept = MASKED_NUMBER not in (event.object["metadata"].get("annotations") or ())
    if types_are_kept and not flag.is_flagged(event.object) and not _findings(event.object, "error"):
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
    errors = _findings(job, "error")
    message = flag.summary(errors, flag.EVENT_BYTES)
    ctx.explain(message or "the spec is valid")
    if errors:
        await ctx.report(job, flag.CONDITION, message, warning=True)
    if patch := flag.status_patch(job, errors, ctx.now()):
        await ctx.update_status(job, patch)


# Metadata only, since the spec holds passwords. The CRD shows every object as v1, and prunes conditions.
@reactor.on(shinyproxy.API_VERSIONS[0], shinyproxy.KIND, only=[], namespaced=True)
async def report_shinyproxy(event: Event, ctx: Context) -> Again | None:
    resource = None if event.deleted else await ctx.live()
    if resource is None or flag.is_over(resource):
        ctx.explain("it is gone, or being deleted")
        return None
    findings = {flag.CONDITION: _findings(resource, "error"), "RiskySpec": _findings(resource, "warning")}
    messages = {reason: flag.summary(found, flag.EVENT_BYTES) for reason, found in findings.items() if found}
    ctx.explain("\n".join(messages.values()) or "the spec is valid")
    for reason, message in messages.items():
        await ctx.report(resource, reason, message, warning=True)
    return Again(after=_RENEW_EVENT) if messages else None


async def admit(event: Event, ctx: Context) -> None:
    """An edit is refused only for the errors that it adds, so a job that has some can still be suspended."""
    if IGNORE in (event.object["metadata"].get("annotations") or ()):
        return
    known = {str(finding) for finding in validate(event.previous) or ()} if event.previous else set()
    new = sorted((each for each in validate(event.object) or () if str(each) not in known), key=str)
    for finding in new:
        if finding.severity == "warning":
            ctx.warn(str(finding))
    if errors := [finding for finding in new if finding.severity == "error"]:
        raise Reject(flag.summary(errors, _REFUSAL_BYTES))


def _findings(manifest: dict[str, Any], severity: str) -> list[Finding]:
    """Sorted, so that the message does not depend on the order of keys."""
    return sorted((finding for finding in validate(manifest) or () if finding.severity == severity), key=str)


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
    if len(versions) < 2:
        return None
    versions.sort(key=lambda version: version not in written_in)
    for version in versions[: versions.index(event.api_version)]:
        twin = await ctx.get(version, event.kind, event.name, event.namespace)
        if twin and twin["metadata"]["uid"] == event.uid:
            return version
    return None


for _framework in FRAMEWORKS:
    reactor.on(_framework.api_version, _framework.kind, only=["spec", "status.conditions"], namespaced=True)(
        flag_job
    )
    reactor.writes(_framework.api_version, _framework.kind, "status", "update")

reactor.on(
    trainjob.API_VERSION,
    trainjob.KIND,
    only=["spec", "status.conditions", "status.jobsStatus"],
    namespaced=True,
)(flag_job)
reactor.writes(trainjob.API_VERSION, trainjob.KIND, "status")

if reactor.settings.refuse:
    for _kind in (
        *((_framework.api_version, _framework.kind) for _framework in FRAMEWORKS),
        *((_version, shinyproxy.KIND) for _version in shinyproxy.API_VERSIONS),
        (trainjob.API_VERSION, trainjob.KIND),
    ):
        reactor.validate(*_kind)(admit)
