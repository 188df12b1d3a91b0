"""Finds what in a ShinyProxy would lose its configuration, or keep its old instances from being removed.

The spec holds passwords, so a finding names a place and never quotes what stands there.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal

from reactors._shared.findings import Finding
from reactors._shared.shinyproxy import actuator, shutdown
from reactors._shared.shinyproxy.jackson import UnreadableError
from reactors._shared.shinyproxy.patches import EXPRESSION, Operation, blank_expressions, read_patch
from reactors._shared.shinyproxy.spring import CONFIG_FILE, SpringConfig, UndecidableError, server_container
from reactors.validation import formats
from reactors.validation.place import Place
from reactors.validation.shinyproxy_template import CONFIG_VOLUME, misshapen, patched_template

KIND = "ShinyProxy"
API_VERSIONS = ("openanalytics.eu/v1", "openanalytics.eu/v1alpha1")

_POD_PATCHES = "kubernetesPodTemplateSpecPatches"
_OPERATOR_PATCHES = (_POD_PATCHES, "kubernetesIngressPatches", "kubernetesServicePatches")


def check_shinyproxy(resource: Mapping[str, Any]) -> list[Finding]:
    spec = resource.get("spec")
    if not isinstance(spec, Mapping):
        return [Finding("spec", "is required, and must be a mapping")]
    findings = [Finding(f"spec.{key}", "is required") for key in ("proxy", "fqdn") if spec.get(key) is None]
    for key in ("fqdn", "image"):
        if isinstance(spec.get(key), str) and formats.is_template(spec[key]):
            findings.append(Finding(f"spec.{key}", formats.TEMPLATE))
    patches = {}
    for key in _OPERATOR_PATCHES:
        try:
            patches[key] = _operator_patch(spec.get(key))
        except UnreadableError as error:
            findings.append(Finding(f"spec.{key}", str(error)))
    pod_patch = patches.get(_POD_PATCHES, [])
    template = Place(patched_template(pod_patch), "template")
    pod = template["spec"].value
    if wrong := next(misshapen(template), None):
        message = "leaves something else than {1} at {0}, so the operator starts no instance".format(*wrong)
        findings.append(Finding(f"spec.{_POD_PATCHES}", f"{message}; a path that ends in `/-` adds one item"))
    whole = SpringConfig.of(spec, server_container(pod), root="spec")
    config = whole.visible()
    findings += [
        *_dropped(pod, may_have_other=bool(whole.unseen)),
        *_endpoint(config, spec),
        *_app_patches(config),
        *_probes(config, pod_patch),
        *_redis(config),
    ]
    unseen = "may override any setting unseen, so the recycling reactor keeps this server's old instances"
    findings += [_at(origin, unseen, "warning") for origin in whole.unseen]
    return list(dict.fromkeys(findings))


def _at(origin: str, message: str, severity: Literal["error", "warning"] = "error") -> Finding:
    if origin.startswith("spec."):
        return Finding(origin, message, severity)
    return Finding(f"spec.{_POD_PATCHES}", f"{origin} {message}", severity)


def _operator_patch(value: Any) -> list[Operation]:
    if value is None:
        return []
    if not isinstance(value, str):
        raise UnreadableError("must be a string (write `|` after the key), or the operator ignores it")
    return read_patch(value)


def _dropped(pod: Any, *, may_have_other: bool) -> Iterator[Finding]:
    """An `add` whose path is a whole list replaces that list, with what the operator had put in it."""
    patches, server = Place(None, f"spec.{_POD_PATCHES}"), Place(dict(server_container(pod)))
    mounts = {mount["mountPath"].text: mount["name"].text for mount in server["volumeMounts"]}
    volumes = {name.text for name in Place(pod).at("volumes.*.name")}
    fix = "to add, end the path with `/-`, as in /spec/volumes/- and /spec/containers/0/volumeMounts/-"
    if CONFIG_VOLUME in mounts.values() and CONFIG_VOLUME not in volumes:
        yield patches.error(f"drops the operator's volume with application.yml, so the pod is refused; {fix}")
    elif CONFIG_FILE not in mounts:
        lost = "drops the operator's mount of application.yml, so the server starts with none of this spec"
        if may_have_other:
            yield patches.warning(f"{lost}, unless it reads the file elsewhere; {fix}")
        else:
            yield patches.error(f"{lost}, and with no login; {fix}")
    elif mounts[CONFIG_FILE] != CONFIG_VOLUME:
        yield patches.warning("mounts another application.yml, so the server ignores this spec and its login")


def _endpoint(config: SpringConfig, spec: Mapping[str, Any]) -> Iterator[Finding]:
    older = re.search(r":(2\.|3\.[01]\b)", str(spec.get("image")))
    for obstacle in actuator.obstacles(config):
        if obstacle.since_3_2 and older:
            yield _at(obstacle.origin, f"from ShinyProxy 3.2 on, this {obstacle.problem}", "warning")
        else:
            yield _at(
                obstacle.origin, obstacle.problem, "warning" if obstacle.effect == "undecidable" else "error"
            )


def _app_patches(config: SpringConfig) -> Iterator[Finding]:
    for setting in config.under("proxy.specs"):
        if re.search(r"pod\.?patches\.\d+\.op$", setting.name):
            path = setting.origin.rpartition("[")[0] or setting.origin
            yield _at(path, "must be a string (write `|` after the key)")
        elif setting.name.endswith("patches") and (text := blank_expressions(setting.raw or "")).strip():
            try:
                read_patch(text)
            except UnreadableError as error:
                if EXPRESSION in text:
                    yield _at(setting.origin, f"{error}, unless its expressions supply that", "warning")
                else:
                    yield _at(setting.origin, str(error))


def _probes(config: SpringConfig, pod_patch: Sequence[Operation]) -> Iterator[Finding]:
    if any(part.endswith("Probe") for operation in pod_patch for part in operation.path):
        return
    try:
        setting = actuator.health_hidden_by(config)
    except UndecidableError:
        return  # reported with the endpoint, which depends on the same lists
    if setting:
        message = "hides /actuator/health, so the operator's probes fail: expose health too"
        yield _at(actuator.list_origin(setting), message, "warning")


def _redis(config: SpringConfig) -> Iterator[Finding]:
    try:
        if shutdown.uses_redis(config) and shutdown.stops_apps(config):
            setting = config.get(shutdown.STOP_ON_SHUTDOWN)
            message = "should be false with Redis, or removing an old instance stops every user's apps"
            yield _at(setting.origin if setting else f"spec.{shutdown.STOP_ON_SHUTDOWN}", message, "warning")
    except UndecidableError as error:
        yield _at(
            error.origin, f"{error.why}, so removing an old instance may stop every user's apps", "warning"
        )
