"""The table of kinds that are validated. Pure: the reactor and `check` share it."""

from collections.abc import Callable
from functools import partial
from typing import Any

from reactors._shared.findings import Finding
from reactors.validation import shinyproxy
from reactors.validation.frameworks import FRAMEWORKS
from reactors.validation.jobs import check_job
from reactors.validation.place import either

RULES: dict[tuple[str, str], Callable[[dict[str, Any]], list[Finding]]] = {
    **{(framework.api_version, framework.kind): partial(check_job, framework) for framework in FRAMEWORKS},
    **{(version, shinyproxy.KIND): shinyproxy.check_shinyproxy for version in shinyproxy.API_VERSIONS},
}


def validate(manifest: dict[str, Any]) -> list[Finding] | None:
    """Every finding, errors first; None for a kind that has no rules here."""
    api_version, kind = manifest.get("apiVersion"), manifest.get("kind")
    if isinstance(api_version, str) and isinstance(kind, str) and (api_version, kind) in RULES:
        return sorted(RULES[api_version, kind](manifest), key=lambda finding: finding.severity != "error")
    return _mislabelled(manifest) or None


def _mislabelled(manifest: dict[str, Any]) -> list[Finding]:
    """A slip in the header must not turn one of our kinds into one that is skipped."""
    api_version, kind, spec = manifest.get("apiVersion"), manifest.get("kind"), manifest.get("spec")
    for framework in FRAMEWORKS:
        has_roles = isinstance(spec, dict) and framework.replica_map in spec
        if has_roles and kind != framework.kind and api_version in (None, framework.api_version):
            return [
                Finding("kind", f"does not match spec.{framework.replica_map}; set kind: {framework.kind}")
            ]
    if api_version in shinyproxy.API_VERSIONS and isinstance(spec, dict) and "proxy" in spec:
        return [Finding("kind", f"does not match spec.proxy; set kind: {shinyproxy.KIND}")]
    if not isinstance(kind, str):
        return []
    for meant in {known for _, known in RULES if known.lower() == kind.strip().lower()}:
        versions = [version for version, known in RULES if known == meant]
        if api_version in versions:
            return [Finding("kind", f"must be spelt exactly; set kind: {meant}")]
        text = api_version if isinstance(api_version, str) else ""
        if "/" not in text or text.strip().lower() in versions:
            return [Finding("apiVersion", f"must name the API group and version; use {either(versions)}")]
    return []
