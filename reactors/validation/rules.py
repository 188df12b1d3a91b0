"""The table of kinds that are validated. Pure: the reactor and `check` share it."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from reactors._shared.findings import Finding
from reactors.validation import shinyproxy, trainjob, wrappers
from reactors.validation.frameworks import FRAMEWORKS
from reactors.validation.jobs import check_job
from reactors.validation.place import Place, either

_JOBS: dict[tuple[str, str], Callable[..., list[Finding]]] = {
    **{(framework.api_version, framework.kind): partial(check_job, framework) for framework in FRAMEWORKS},
    (trainjob.API_VERSION, trainjob.KIND): trainjob.check_trainjob,
}
_WRAPPERS = {
    ("kubeflow.org/v1beta1", "Experiment"): wrappers.in_experiment,
    ("workload.codeflare.dev/v1beta2", "AppWrapper"): wrappers.in_appwrapper,
}
# A field of spec that gives the kind away.
_TELLTALES = (
    *((framework.api_version, framework.kind, framework.replica_map) for framework in FRAMEWORKS),
    *((version, shinyproxy.KIND, "proxy") for version in shinyproxy.API_VERSIONS),
    (trainjob.API_VERSION, trainjob.KIND, "runtimeRef"),
)


def _check_wrapper(
    unwrap: Callable[[Place], Iterator[wrappers.Wrapped]], wrapper: Place
) -> list[Finding] | None:
    """None if it holds no training job."""
    verdicts = []
    for wrapped in unwrap(wrapper):
        if check := _JOBS.get(_header(wrapped.job)):
            verdicts.append(wrapped.findings + check(wrapped.job, wrapped.name))
        elif slips := _mislabelled(wrapped.job):
            verdicts.append(slips)
    return [finding for findings in verdicts for finding in findings] if verdicts else None


RULES: dict[tuple[str, str], Callable[[Place], list[Finding] | None]] = {
    **_JOBS,
    **{header: partial(_check_wrapper, unwrap) for header, unwrap in _WRAPPERS.items()},
    **{
        (version, shinyproxy.KIND): lambda resource: shinyproxy.check_shinyproxy(resource.value)
        for version in shinyproxy.API_VERSIONS
    },
}


def validate(manifest: dict[str, Any]) -> list[Finding] | None:
    """Every finding, errors first; None for a kind with no rules here, or a wrapper that holds no job."""
    root = Place(manifest)
    check = RULES.get(_header(root))
    findings = check(root) if check else _mislabelled(root) or None
    return findings and sorted(findings, key=lambda finding: finding.severity != "error")


def _header(manifest: Place) -> tuple[str, str]:
    return manifest["apiVersion"].text, manifest["kind"].text


def _mislabelled(manifest: Place) -> list[Finding]:
    """A slip in the header must not turn one of our kinds into one that is skipped."""
    api_version, kind = _header(manifest)
    spec = manifest["spec"].entries()
    for version, meant, field in _TELLTALES:
        # Other programs' files may have such a field too, so only a replica map speaks for itself.
        is_ours = api_version == version or (not manifest["apiVersion"] and field.endswith("ReplicaSpecs"))
        if field in spec and kind != meant and is_ours:
            return [manifest["kind"].error(f"does not match spec.{field}; set kind: {meant}")]
    for meant in {known for _, known in RULES if known.lower() == kind.strip().lower()}:
        versions = [version for version, known in RULES if known == meant]
        if api_version in versions:
            return [manifest["kind"].error(f"must be spelt exactly; set kind: {meant}")]
        if meant == "Experiment" and "trialTemplate" not in spec:
            continue  # many tools have a kind of that name
        if "/" not in api_version or api_version.strip().lower() in versions:
            return [
                manifest["apiVersion"].error(f"must name the API group and version; use {either(versions)}")
            ]
    return []
