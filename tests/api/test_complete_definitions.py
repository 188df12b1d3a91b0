"""Short names, columns, rules, frozen fields, versions and hand-written CRDs."""

import re
import subprocess
from datetime import datetime
from typing import Any

import pytest
import yaml
from pydantic import BaseModel, Field, create_model

from bus import Reactor
from bus.model.errors import UserError
from bus.model.objects import merged
from bus.sandbox import RequestFailed, binary


def defining(api="acme.dev/v1", **arguments):
    reactor = Reactor("backups")
    reactor.defines(api, "Backup", **arguments)

    @reactor.on(api, "Backup")
    async def ready(event, ctx):
        if live := await ctx.live():
            await ctx.condition(live, "Ready", True, reason="Done")

    return reactor


def model(**fields):
    return create_model("Model", **fields)


def backup(api, namespace="default", name="a", **fields):
    return {"apiVersion": api, "kind": "Backup", "metadata": {"name": name, "namespace": namespace}, **fields}


def refusal(action, *args):
    try:
        action(*args)
    except (RequestFailed, ValueError) as error:
        return str(error)
    return None


class Target(BaseModel):
    host: str = Field("db", frozen=True)
    port: int = 1


class Spec(BaseModel):
    database: str = Field(frozen=True)
    namespace: str | None = Field(None, frozen=True)
    zone: str | None = Field("a", frozen=True, alias="time-zone")
    tables: list[str] = Field([], frozen=True)
    options: dict[str, Any] = Field({}, frozen=True)
    target: Target = Target()
    keep: int = 3
    hourly: int = 1
    ratio: float = 1
    since: datetime | None = None


class Status(BaseModel):
    phase: str
    size: int


RULES = {
    "self.keep >= self.hourly": "keep is\n  below hourly",
    "self.ratio * 2.0 <= 4.0": "ratio is too high",
    "!has(self.since) || self.since > timestamp('2020-01-01T00:00:00Z')": "since is too early",
}
EDITS = [
    ({}, {"keep": 9, "target": {"port": 2}, "ratio": 2}, None),
    ({}, {"keep": 0}, "keep is below hourly"),
    ({}, {"ratio": 3}, "ratio is too high"),
    ({}, {"since": "2020-01-01T01:00:00+02:00"}, "since is too early"),
    ({}, {"since": "2019-12-31T23:00:00-02:00"}, None),
    ({}, {"database": "other"}, r"spec\.database: .*cannot be changed"),
    ({}, {"namespace": "b"}, r"spec\.namespace: .*cannot be added or removed"),
    ({"namespace": "b"}, {"namespace": None}, r"spec\.namespace: .*cannot be added or removed"),
    ({"namespace": "b"}, {"namespace": "c"}, r"spec\.namespace: .*cannot be changed"),
    ({"time-zone": None}, {"time-zone": "b"}, r"spec\.time-zone: .*cannot be added or removed"),
    ({"tables": ["a"]}, {"tables": None}, r"spec\.tables: .*cannot be changed"),
    ({"options": {"a": {"b": 1}}}, {"options": {"a": {"b": 2}}}, r"spec\.options: .*cannot be changed"),
    ({}, {"target": {"host": "b"}}, r"spec\.target\.host: .*cannot be changed"),
]


@pytest.fixture(scope="module")
def complete(module_stack):
    api = f"{module_stack.prefix}.example/v1"
    columns = {"Phase": "status.phase", "Keep": ".spec.keep", "App": "metadata.labels.app"}
    names = [f"bk{module_stack.prefix}"]
    reactor = defining(api, spec=Spec, status=Status, short_names=names, columns=columns, rules=RULES)
    module_stack.api.install_crd(*reactor._definitions)
    return api, reactor


@pytest.mark.parametrize(("number", "case"), list(enumerate(EDITS)))
def test_the_server_and_the_harness_judge_an_edit_alike(module_stack, complete, harness, number, case):
    (api, reactor), (first, edit, words) = complete, case
    obj = backup(api, module_stack.namespace, f"edit-{number}", spec={"database": "shop"} | first)
    module_stack.api.create(obj)
    world = harness(reactor, [obj])
    for said in (
        refusal(module_stack.api.patch, obj, {"spec": edit}),
        refusal(world.deliver, merged(obj, {"spec": edit})),
    ):
        assert re.search(words, said or "") if words else said is None


def test_kubectl_takes_the_short_name_and_shows_the_columns(module_stack, complete, tmp_path):
    obj = backup(complete[0], module_stack.namespace, spec={"database": "shop"})
    module_stack.api.create(merged(obj, {"metadata": {"labels": {"app": "till"}}}))
    path = module_stack.api.path(complete[0], "Backup", namespace=module_stack.namespace)
    live = module_stack.api.refresh(obj) | {"status": {"phase": "Done"}}
    module_stack.api.request("PUT", f"{path}/a/status", live)
    flags = [
        "--kubeconfig",
        module_stack.box.kubeconfig,
        "--cache-dir",
        tmp_path,
        "-n",
        module_stack.namespace,
    ]
    command = [binary("kubectl"), *flags, "get", f"bk{module_stack.prefix}", "a"]
    heading, row = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    assert heading.split() == ["NAME", "PHASE", "KEEP", "APP", "READY", "AGE"]
    assert row.split()[:4] == ["a", "Done", "3", "till"]


@pytest.mark.parametrize(
    ("fields", "rule", "good"),
    [
        ({"n": (int, 0)}, "self.n > 0", {"n": 1}),
        ({"n": (int | None, None)}, "self.n > 0", {"n": 1}),
        ({"a": (str | None, None), "b": (str | None, None)}, "has(self.a) || has(self.b)", {"b": "x"}),
    ],
)
def test_a_spec_whose_defaults_break_a_rule_must_be_given(stack, harness, fields, rule, good):
    reactor = defining(api := f"{stack.prefix}.example/v1", spec=model(**fields), rules={rule: "choose"})
    stack.api.install_crd(*reactor._definitions)
    for create in (stack.api.create, harness(reactor).deliver):
        assert re.search("[Rr]equired", refusal(create, backup(api, stack.namespace)))
        assert re.search(f"choose|{re.escape(rule)}", refusal(create, backup(api, stack.namespace, spec={})))
        assert not refusal(create, backup(api, stack.namespace, spec=good))


def test_a_rule_with_oldself_also_judges_a_spec_that_stays(stack, harness):
    rules = {"self.n > oldSelf.n": "raise n"}
    reactor = defining(api := f"{stack.prefix}.example/v1", spec=model(n=(int, 1)), rules=rules)
    stack.api.install_crd(*reactor._definitions)
    stack.api.create(obj := backup(api, stack.namespace, spec={}))
    world, edit = harness(reactor, [obj]), {"metadata": {"labels": {"a": "b"}}}
    assert "raise n" in refusal(stack.api.patch, obj, edit)
    assert "raise n" in refusal(world.deliver, merged(obj, edit))


def test_the_harness_takes_a_pattern_that_the_server_reads_and_pydantic_does_not(stack, harness):
    api = f"{stack.prefix}.example/v1"
    reactor = defining(api, spec=model(body=(str, Field(pattern=re.compile("^{.*}$")))))
    stack.api.install_crd(*reactor._definitions)
    for text, is_refused in (("{}", False), ("[]", True)):
        obj = backup(api, stack.namespace, spec={"body": text})
        assert bool(refusal(stack.api.create, obj)) == is_refused
        assert bool(refusal(harness(reactor).put, obj)) == is_refused


def test_the_harness_warns_of_a_rule_that_only_a_server_can_check(harness):
    reactor = defining(spec=model(size=(str, "1Gi")), rules={"isQuantity(self.size)": "no size"})
    with pytest.warns(UserWarning, match=r"only an API server can check the rule isQuantity"):
        assert harness(reactor).deliver(backup("acme.dev/v1", spec={})).outcome == "done"


POSITIVE = {"x-kubernetes-validations": [{"rule": "self > 0"}]}
GROWS = {"x-kubernetes-validations": [{"rule": "self > oldSelf"}]}


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (
            {"spec": model(n=(int, Field(0, json_schema_extra=POSITIVE)))},
            "spec.n: its default breaks the rule",
        ),
        ({"spec": model(all=(list[Target], []))}, "spec.all[].host: Kubernetes cannot freeze a field within"),
        ({"spec": model(x=(Any, Field(1, frozen=True)))}, "spec.x: Kubernetes cannot freeze a field of any"),
        ({"spec": Spec, "short_names": "bk"}, "write short_names=['bk']"),
        ({"spec": Spec, "short_names": ["BK"]}, "the short name 'BK' must be"),
        ({"spec": Spec, "columns": {"Keep": "spec.kep"}}, "there is no kep; that place has database"),
        ({"spec": Spec, "rules": {"self.spec.keep > 0": "m"}}, "reads spec, but self is the spec, which has"),
        ({"spec": model(n=(int, Field(1, json_schema_extra=GROWS)))}, "spec.n: its default breaks the rule"),
        ({"spec": Spec, "rules": ["self.keep > 0"]}, "rules maps text to text"),
        ({}, "with spec=Model or with crd="),
        ({"crd": "backup.yaml"}, "as a dict"),
        ({"crd": {}, "spec": Spec}, "give no other keyword"),
        ({"crd": {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition"}}, "lacks the"),
    ],
)
def test_a_wrong_definition_is_refused_with_its_cause(arguments, words):
    with pytest.raises(UserError, match=re.escape(words)):
        defining(**arguments)


def test_a_second_version_loses_nothing_through_the_first(stack):
    old, new = (f"{stack.prefix}.example/{version}" for version in ("v1", "v2"))
    reactor = defining(old, spec=model(size=(int, ...)))
    reactor.defines(new, "Backup", spec=model(size=(int, Field(le=5)), tier=(str, "hot")), short_names=["b2"])
    stack.api.install_crd(*reactor._definitions)
    stack.api.create(backup(new, stack.namespace, spec={"size": 1, "tier": "cold"}))
    stack.api.patch(backup(old, stack.namespace), {"spec": {"size": 2}})
    assert stack.api.refresh(backup(new, stack.namespace))["spec"] == {"size": 2, "tier": "cold"}


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"size": (str, "1")}, "spec.size has another type"),
        ({"count": (int, 1)}, "only v1 has spec.size and only v2 has spec.count"),
        ({"size": (int, 1), "tier": (str, ...)}, "only v2 requires spec.tier"),
    ],
)
def test_a_version_that_needs_conversion_is_refused_with_the_next_step(fields, words):
    reactor = defining(spec=model(size=(int, 1)))
    with pytest.raises(UserError, match=f"would need conversion from v1, since {words}. Keep each old field"):
        reactor.defines("acme.dev/v2", "Backup", spec=model(**fields))
    with pytest.raises(UserError, match="defined twice in v1"):
        reactor.defines("acme.dev/v1", "Backup", spec=model(**fields))


WRITTEN = """
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: backupz.GROUP, resourceVersion: "7"}
spec:
  group: GROUP
  scope: Cluster
  names: {kind: Backup, plural: backupz}
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          required: [metadata, data]
          properties:
            metadata: {type: object}
            data: {type: string, format: byte}
"""


def test_a_hand_written_definition_gets_a_status_whose_generation_moves(stack, harness):
    crd = yaml.safe_load(WRITTEN.replace("GROUP", group := f"{stack.prefix}.example"))
    reactor = defining(api := f"{group}/v1", crd=crd)
    obj = {"apiVersion": api, "kind": "Backup", "metadata": {"name": "a"}, "data": "YQ=="}
    world = harness(reactor)
    world.deliver(obj)
    world.deliver(obj | {"data": "Yg=="})
    status = world.get(api, "Backup", "a")["status"]
    assert status["observedGeneration"] == 2
    stack.api.install_crd(*reactor._definitions)
    live = stack.api.request("POST", path := f"/apis/{api}/backupz", obj)
    assert stack.api.request("PUT", f"{path}/a/status", live | {"status": status})["status"] == status
    with pytest.raises(UserError, match=f"crd serves Backup in {api}, not this kind"):
        defining(f"{group}/v2", crd=crd)
