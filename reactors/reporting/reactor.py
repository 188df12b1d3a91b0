"""Both ends of run reporting. Neither trusts the other to have checked the ids."""

from pydantic import Field

from bus import Again, Context, Duration, Event, Reactor, Settings
from reactors.reporting import pods
from reactors.reporting.reports import KEY_PREFIX, REPORT_TYPE, Run, RunReport


class ReportingSettings(Settings):
    keep: Duration = Field(7 * 86400, gt=0, description="How long a run is kept after its last change")


Ctx = Context[ReportingSettings]

# It may not write to pods: an annotation named after a phase makes Armada's executor skip its own report.
reactor = Reactor("reporting", settings=ReportingSettings)
reactor.writes("v1", "Event", "create")


# The log remembers an id for a week, so after a deploy the report of an older pod would be sent again.
@reactor.on("v1", "Pod", labels=pods.JOB_LABEL, only=pods.FIELDS, after_deploy=False)
async def send_report(event: Event, ctx: Ctx) -> Again | None:
    if event.left or not pods.is_armada(event.object):
        ctx.explain("not an Armada pod")
        return None
    if problems := pods.id_problems(event.object):
        await _warn_once(event, ctx, f"This pod's run is not reported: {'; '.join(problems)}.")
        return None
    wait = None if event.deleted else pods.seconds_until_stuck(event.object, ctx.now())
    is_stuck = wait is not None and wait <= 0
    pod = event.object
    if not event.deleted and pods.may_have_outlived_deadline(pod) and (live := await ctx.live()):
        pod = pods.with_deadline(pod, live)
    report = pods.report_of(pod, deleted=event.deleted, inferred=event.final_state_unknown, stuck=is_stuck)
    if report:
        ctx.explain(f"run {report.run_id} is {report.state}")
        await ctx.emit(REPORT_TYPE, report, id=f"{report.key}-{report.state}")
    else:
        ctx.explain("the pod's phase is unknown")
    # A node that is away sends no further event.
    is_open = not report or report.state in ("PENDING", "RUNNING")
    return Again(after=wait) if wait and is_open else None


async def _warn_once(event: Event, ctx: Ctx, message: str) -> None:
    async def warn() -> None:
        if not event.deleted:
            await ctx.report(event.object, "RunNotReported", message, warning=True, key="ids")
        ctx.log.warning(message)

    ctx.explain(message)
    await ctx.once(f"warned/{event.uid}", warn, ttl=ctx.settings.keep)


@reactor.on_emitted(REPORT_TYPE)
async def keep_report(event: Event[RunReport], ctx: Ctx) -> None:
    report = event.object
    entry = await ctx.state.get(KEY_PREFIX + report.key)
    if entry and not report.supersedes(kept := Run.model_validate(entry.value)):
        ctx.explain(f"run {report.run_id} stays {kept.state}")
        return
    run = Run(**report.model_dump(), updated_at=ctx.now())
    await ctx.state.set(
        KEY_PREFIX + report.key, run.model_dump(mode="json"), replaces=entry, ttl=ctx.settings.keep
    )
    ctx.explain(f"run {report.run_id} is now {report.state}")
