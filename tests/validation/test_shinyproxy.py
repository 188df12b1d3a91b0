import json
from pathlib import Path

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from bus.files import read_paths
from reactors.validation.reactor import reactor
from reactors.validation.rules import validate

SECRET = "hunter2-xyzzy"
EXPOSURE = "management.endpoints.web.exposure"
PATCHES = "kubernetesPodTemplateSpecPatches"
CONTAINER = "/spec/containers/0"


def shinyproxy(spec):
    return {
        "apiVersion": "openanalytics.eu/v1",
        "kind": "ShinyProxy",
        "metadata": {"name": "apps", "namespace": "default"},
        "spec": {"fqdn": "apps.example", "proxy": {}, **spec},
    }


def nested(key, value):
    for part in reversed(key.split(".")):
        value = {part: value}
    return value


def adding(*pairs):
    return {PATCHES: yaml.safe_dump([{"op": "add", "path": path, "value": value} for path, value in pairs])}


def env(**variables):
    return adding(*((f"{CONTAINER}/env/-", {"name": k, "value": v}) for k, v in variables.items()))


def found(spec):
    return [(finding.severity, finding.path) for finding in validate(shinyproxy(spec))]


HIDING = [
    (f"{EXPOSURE}.include", "info,health,beans,prometheus,metrics"),
    (f"{EXPOSURE}.include", "health,recyclables"),
    (f"{EXPOSURE}.include", ""),
    (f"{EXPOSURE}.exclude", "env, recyclable"),
    ("management.server.port", 9091),
    ("management.server.port", -1),
    ("management.server.base-path", "/manage"),
    ("management.server.address", "127.0.0.1"),
    ("management.server.ssl.enabled", True),
    ("management.endpoints.web.base-path", "/"),
    ("management.endpoints.web.path-mapping.recyclable", "idle"),
    ("management.endpoint.recyclable.enabled", False),
    ("management.endpoint.recyclable.access", "none"),
    ("management.endpoints.access.default", "NONE"),
    ("management.endpoints.access.max-permitted", "none"),
    ("management.endpoints.enabled-by-default", False),
]


@pytest.mark.parametrize(("key", "value"), HIDING)
def test_a_setting_that_hides_the_endpoint_is_an_error_however_it_is_spelt(key, value):
    head, _, tail = key.partition(".")
    for spec in (nested(key, value), {key: value}, {head: {tail: value}}):
        assert found(spec) == [("error", f"spec.{key}")]
    camel = key.split("-")[0] + "".join(part[0].upper() + part[1:] for part in key.split("-")[1:])
    for spelling in (camel, key.replace("-", "_")):
        assert found(nested(spelling, value)) == [("error", f"spec.{spelling}")]


@pytest.mark.parametrize(("key", "value"), HIDING)
def test_and_wherever_the_container_sets_it(key, value):
    text = str(value).lower() if isinstance(value, bool) else str(value)
    variable = key.upper().replace(".", "_")
    specs = [
        env(**{variable.replace("-", ""): text}),
        env(**{variable.replace("-", "_"): text}),
        env(SPRING_APPLICATION_JSON=json.dumps(nested(key, value))),
        env(JAVA_TOOL_OPTIONS=f"-Xmx1g -D{key}='{text}'"),
        adding((f"{CONTAINER}/command", ["sh", "-c", f'java -jar a.jar "--{key}={text}"'])),
        adding((f"{CONTAINER}/args", [f"--{key}={text}"])),
        adding((f"{CONTAINER}/env", [{"name": variable.replace("-", ""), "value": text}])),
    ]
    assert [found(spec) for spec in specs] == [[("error", f"spec.{PATCHES}")]] * len(specs)


@pytest.mark.parametrize(
    ("exposure", "severities"),
    [
        ({"include": "*"}, []),
        ({"include": ["*"]}, []),
        ({"include": " health , recyclable "}, []),
        ({"include": ["health", "recyclable"]}, []),
        ({"include[0]": "health", "include[1]": "recyclable"}, []),
        ({"include": "health,recy-clable"}, []),
        ({"include": "*", "exclude": ["env", "beans"]}, []),
        ({"include": ["health", "info"]}, ["error"]),
        ({"include[0]": "health"}, ["error"]),
        ({"include": []}, ["error"]),
        ({"include": ["health", "info,recyclable"]}, ["error", "error"]),
        ({"include": "health,Recyclable"}, ["error"]),
        ({"include": "health,recycl*"}, ["error", "error"]),
        ({"include": "*", "exclude": ["recyclable"]}, ["error"]),
        ({"include": "health,recyclable", "exclude": "*"}, ["error", "warning"]),
        ({"include": "recyclable"}, ["warning"]),
        ({"include": "${ENDPOINTS}"}, ["warning"]),
        ({"include": "${ENDPOINTS}", "exclude": "recyclable"}, ["error", "warning"]),
    ],
)
def test_exposure_lists(exposure, severities):
    assert [severity for severity, _ in found(nested(EXPOSURE, exposure))] == severities


@pytest.mark.parametrize(
    "spec",
    [
        {},
        {"management.server.port": "9090", "management.endpoints.web.base-path": "/actuator/"},
        {"management.server.address": "0.0.0.0", "server.servlet.context-path": "/apps"},
        {"management.endpoints.enabled-by-default": False, "management.endpoint.recyclable.enabled": True},
        {"server.ssl.key-store": "/tls", "management.server.ssl.enabled": False},
        {f"{EXPOSURE}.include": "health", **env(MANAGEMENT_ENDPOINTS_WEB_EXPOSURE_INCLUDE="*")},
        adding(
            ("/spec/containers/-", {"name": "x", "env": [{"name": "MANAGEMENT_SERVER_PORT", "value": "1"}]})
        ),
        {"proxy": {"store-mode": "Redis", "stopProxiesOnShutdown": "false"}},
        {"proxy": {"store-mode": "Redis"}, **env(PROXY_STOP_PROXIES_ON_SHUTDOWN="false")},
        {"proxy": {"specs": [{"kubernetes-pod-patches": "- {op: add, path: /a, value: #{proxy.userId} }"}]}},
    ],
)
def test_sound_specs_draw_nothing(spec):
    assert found(spec) == []


@pytest.mark.parametrize(
    ("spec", "path"),
    [
        ({"proxy": {"store-mode": "Redis"}}, "proxy.stop-proxies-on-shutdown"),
        ({"proxy": {"storeMode": "redis", "stopProxiesOnShutdown": True}}, "proxy.stopProxiesOnShutdown"),
        (env(PROXY_STORE_MODE="Redis"), "proxy.stop-proxies-on-shutdown"),
        (adding((f"{CONTAINER}/envFrom", [{"secretRef": {"name": "a"}}])), PATCHES),
        (adding((f"{CONTAINER}/env/-", {"name": "MANAGEMENT_SERVER_PORT", "valueFrom": {"a": 1}})), PATCHES),
        (
            {"image": "openanalytics/shinyproxy:3.1.1", "management.endpoints.enabled-by-default": False},
            "management.endpoints.enabled-by-default",
        ),
    ],
)
def test_risks_and_what_cannot_be_told_are_warnings(spec, path):
    assert found(spec) == [("warning", f"spec.{path}")]


@pytest.mark.parametrize("key", [PATCHES, "kubernetesIngressPatches", "kubernetesServicePatches", "app"])
@pytest.mark.parametrize(
    ("patch", "cause"),
    [
        (f"- op: add\n  path: /a\n value: {SECRET}", "not valid YAML (line 3)"),
        (f"- {{op: add, path: /a, value: !!int {SECRET}}}", "not valid YAML"),
        ("[" * 100_000, "not valid YAML"),
        (f"op: add\npath: /a\nvalue: {SECRET}", "must be a YAML list"),
        (f"- {SECRET}", "operation 1 must be a mapping"),
        (f"- {{op: remove, path: /a}}\n- {{op: {SECRET}, path: /a}}", "operation 2 needs an op"),
        (f"- {{op: add, path: {SECRET}, value: 1}}", "path that starts with /"),
        ("- {op: replace, path: /a}", "needs a value"),
        ("- {op: move, path: /a}", "needs a from"),
        ([{"op": "add", "path": "/a", "value": SECRET}], "must be a string"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_malformed_patch_is_named_and_not_quoted(key, patch, cause):
    in_app = {"proxy": {"specs": [{"id": "a", "kubernetesPodPatches": patch}]}}
    [finding] = validate(shinyproxy(in_app if key == "app" else {key: patch}))
    assert finding.path == ("spec.proxy.specs[0].kubernetesPodPatches" if key == "app" else f"spec.{key}")
    assert (finding.severity, cause in finding.message, SECRET in finding.message) == ("error", True, False)


@pytest.mark.parametrize("header", [{"kind": "ShinyProxy."}, {"kind": None}, {"apiVersion": "v1"}])
def test_a_slip_in_the_header_does_not_skip_it(header):
    assert [finding.path for finding in validate(shinyproxy({}) | header)] == list(header)


def test_a_quoted_template_is_an_error():
    assert found({"image": "shinyproxy:{{ .Values.tag }}"}) == [("error", "spec.image")]


def test_the_only_upstream_example_with_a_finding_is_the_one_that_moves_the_port(upstream):
    examples = sorted((upstream / "shinyproxy").glob("sp-*.yaml"))
    flagged = [path.name for path in examples if validate(next(read_paths([str(path)])).value) != []]
    assert (len(examples), flagged) == (8, ["sp-v2.2.1-test-management-port.yaml"])


KEYS = st.sampled_from([*(key for key, _ in HIDING), "proxy", "specs", "kubernetes-pod-patches", "", "image"])
ANYTHING = st.recursive(
    st.sampled_from([None, True, 0, 1.5, "", SECRET, f"${{{SECRET}}}", f"- {SECRET}: ["]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(KEYS | st.sampled_from(["name", "value", "env", "containers"]), inner, max_size=3)
    ),
    max_leaves=8,
)
POINTERS = st.sampled_from(
    ["", "/spec", "/spec/containers", CONTAINER, f"{CONTAINER}/env", f"{CONTAINER}/env/0"]
)
OPERATIONS = st.fixed_dictionaries(
    {
        "op": st.sampled_from(["add", "remove", "replace", "move", "copy", "test"]),
        "path": POINTERS,
        "from": POINTERS,
        "value": ANYTHING,
    }
)


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(st.dictionaries(KEYS, ANYTHING, max_size=3), st.lists(OPERATIONS, max_size=3))
def test_any_spec_gets_findings_that_quote_no_value(spec, operations):
    findings = validate(shinyproxy({**spec, PATCHES: json.dumps(operations)}))
    assert SECRET not in str(findings)


def test_the_reactor_reports_by_event_alone_and_renews_it(harness):
    world = harness(reactor)
    resource = shinyproxy({f"{EXPOSURE}.include": "health", "proxy": {"store-mode": "Redis"}})
    result = world.deliver(resource)
    assert [(write.verb, write.body["reason"], write.body["type"]) for write in result.writes] == [
        ("report", "InvalidSpec", "Warning"),
        ("report", "RiskySpec", "Warning"),
    ]
    assert "add recyclable to the list" in result.writes[0].body["message"]
    assert [(again.outcome, again.writes) for again in world.advance(result.after)] == [("again", [])]
    fixed = world.deliver(shinyproxy({}))
    assert (fixed.outcome, fixed.writes) == ("done", [])


MOUNTS = f"{CONTAINER}/volumeMounts"
SHARE, SHARE_MOUNT = {"name": "share", "emptyDir": {}}, {"name": "share", "mountPath": "/share"}
CONFIG_MOUNT = {"name": "config-volume", "mountPath": "/opt/shinyproxy/application.yml"}


@pytest.mark.parametrize(
    ("operations", "severity", "cause"),
    [
        ([("add", "/spec/volumes/-", SHARE), ("add", f"{MOUNTS}/-", SHARE_MOUNT)], None, ""),
        ([("add", "/spec/volumes/0", SHARE), ("add", f"{MOUNTS}/0", SHARE_MOUNT)], None, ""),
        ([("add", "/spec/containers/0", {"name": "sidecar"})], None, ""),
        ([("add", MOUNTS, [SHARE_MOUNT, CONFIG_MOUNT])], None, ""),
        (
            [("add", "/spec/volumes", [SHARE]), ("add", MOUNTS, [SHARE_MOUNT])],
            "error",
            "no login; to add, end",
        ),
        ([("replace", MOUNTS, [SHARE_MOUNT])], "error", "no login"),
        ([("replace", f"{MOUNTS}/0", SHARE_MOUNT)], "error", "no login"),
        ([("remove", MOUNTS, None)], "error", "no login"),
        ([("replace", CONTAINER, {"name": "shinyproxy"})], "error", "no login"),
        ([("add", "/spec/volumes", [SHARE])], "error", "the pod is refused; to add, end the path with `/-`"),
        ([("remove", "/spec/volumes/0", None)], "error", "the pod is refused"),
        ([("replace", f"{MOUNTS}/0/name", "share")], "warning", "another application.yml"),
        ([("replace", f"{MOUNTS}/0/mountPath", "/elsewhere")], "error", "no login"),
        ([("add", MOUNTS, [{"name": "share", "mountPath": "/opt/shinyproxy/config"}])], "warning", "unseen"),
    ],
)
def test_a_patch_that_loses_the_configuration(operations, severity, cause):
    patch = yaml.safe_dump([{"op": op, "path": path, "value": value} for op, path, value in operations])
    findings = validate(shinyproxy({PATCHES: patch}))
    assert {(each.severity, each.path) for each in findings} == (
        {(severity, f"spec.{PATCHES}")} if severity else set()
    )
    assert cause in str(findings)


@pytest.mark.parametrize(
    ("path", "value", "is_readable"),
    [
        ("/spec/tolerations", {"key": "a"}, False),
        ("/spec/nodeSelector", ["a"], False),
        ("/metadata/labels/team", {"a": "b"}, False),
        (f"{CONTAINER}/resources", {"limits": [{"cpu": 1}]}, False),
        (f"{CONTAINER}/resources", {"limits": {"cpu": 0.5}}, True),
        (f"{CONTAINER}/env/-", {"name": "A", "value": 1}, True),
    ],
)
def test_the_patched_template_is_judged_by_its_shape(path, value, is_readable):
    assert found(adding((path, value))) == ([] if is_readable else [("error", f"spec.{PATCHES}")])


@pytest.mark.parametrize(
    "case",
    json.loads((Path(__file__).parents[1] / "cases" / "validation-patch-shape.json").read_text()),
    ids=lambda case: case["name"],
)
def test_a_list_that_is_added_as_one_item(case):
    errors = [each.path for each in validate(case["object"]) if each.severity == "error"]
    assert errors == ([] if case["valid"] else [case["field"]])
