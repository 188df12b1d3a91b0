"""CRDs from models: what is refused, and what the real API server does with the rest."""

import enum
import random
import re
import uuid
from collections.abc import Callable
from datetime import UTC, date, datetime, timedelta
from typing import Annotated, Any, Literal

import pytest
from pydantic import (
    UUID4,
    AfterValidator,
    AliasChoices,
    AliasPath,
    BaseModel,
    ConfigDict,
    Field,
    RootModel,
    SecretStr,
    ValidationError,
    create_model,
)

from bus.backends.fake.schema_defaults import with_defaults
from bus.crd.definitions import definition_of
from bus.crd.go_patterns import foreign_part
from bus.model.errors import UserError
from bus.sandbox import RequestFailed, minimal_crd, wait_until
from tests.seeds import each_seed

CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"


class Tier(enum.StrEnum):
    FREE = "free"
    PAID = "paid"


class Limits(BaseModel):
    """What a pod may use."""

    cpu_cores: float = Field(0.5, gt=0, validation_alias="cpuCores")
    memory: str | None = None


class Route(BaseModel):
    path: str = Field(pattern=r"^/\w*$")
    port: int | str = "http"


class Spec(BaseModel):
    image: str = Field(min_length=1, description="What to run.")
    replicas: int = Field(1, ge=0, le=10)
    secret_name: str | None = Field(None, alias="secretName")
    tier: Tier | None = Tier.FREE
    limits: Limits = Field(default_factory=Limits)
    routes: list[Route] = Field(default_factory=lambda: [Route(path="/")])
    tags: set[str] = {"b", "c", "a"}
    extra: dict[str, Any] = {}


class Status(BaseModel):
    url: str
    route: Route


def define(spec, status=None, group="acme.dev", kind="Site"):
    return definition_of(
        f"{group}/v1", kind, spec=spec, status=status, plural=f"{kind.lower()}s", namespaced=True
    )


def schema_of(definition):
    return definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"]


def model(annotation, default=...):
    return create_model("Model", target=(annotation, default))


def install(stack, definition):
    stack.api.install_crd(definition)

    def conditions():
        found = {c["type"]: c["status"] for c in stack.api.refresh(definition)["status"]["conditions"]}
        return found if found.get("Established") == "True" else None

    assert "NonStructuralSchema" not in wait_until(conditions, "the definition to be established")


def instance(stack, definition, **fields):
    names = {"apiVersion": f"{definition['spec']['group']}/v1", "kind": definition["spec"]["names"]["kind"]}
    return names | {"metadata": {"name": "a", "namespace": stack.namespace}} | fields


def stored(stack, obj):
    """What the server would keep, less metadata."""
    path = stack.api.path(obj["apiVersion"], obj["kind"], namespace=stack.namespace)
    return stack.api.request("POST", f"{path}?dryRun=All", obj) | {"metadata": obj["metadata"]}


def test_a_model_gives_defaults_descriptions_and_a_status(stack):
    definition = define(Spec, Status, f"{stack.prefix}.example")
    install(stack, definition)
    fields = schema_of(definition)["properties"]["spec"]["properties"]
    assert fields["image"] == {"type": "string", "minLength": 1, "description": "What to run."}
    assert fields["limits"]["description"] == "What a pod may use."
    with pytest.raises(RequestFailed, match="spec: Required value"):
        stack.api.create(instance(stack, definition))
    site = stack.api.create(instance(stack, definition, spec={"image": "web", "unknown": 1}))
    assert site["spec"] == {
        "image": "web",
        "replicas": 1,
        "tier": "free",
        "limits": {"cpuCores": 0.5, "memory": None},
        "routes": [{"path": "/", "port": "http"}],
        "tags": ["a", "b", "c"],
        "extra": {},
    }
    ready = {"type": "Ready", "status": "True", "reason": "Up", "message": "", "observedGeneration": 1}
    ready["lastTransitionTime"] = "2026-01-01T00:00:00Z"
    status = {"route": {"port": 80}, "conditions": [ready], "observedGeneration": 1}
    assert stack.api.patch(site, {"status": status}, status=True)["status"] == status
    with pytest.raises(RequestFailed, match="Duplicate value"):
        stack.api.patch(site, {"status": {"conditions": [ready, ready]}}, status=True)
    columns = stack.api.refresh(definition)["spec"]["versions"][0]["additionalPrinterColumns"]
    assert [column["name"] for column in columns] == ["Ready", "Age"]


def test_a_spec_with_no_required_field_may_be_left_out(stack):
    definition = define(Limits, group=f"{stack.prefix}.example")
    install(stack, definition)
    obj = instance(stack, definition)
    assert stored(stack, obj) == with_defaults(obj, definition) == obj | {"spec": {"cpuCores": 0.5}}


@pytest.mark.parametrize(
    ("annotation", "taken", "refused"),
    [
        (Annotated[int, Field(ge=0, le=2**63 - 1)], 2**62, -1),
        (Annotated[int, AfterValidator(int), Field(gt=1)], 2, 1),
        (Tier | None, None, "gold"),
    ],
)
def test_constraints_that_need_translating_hold_on_the_server(stack, annotation, taken, refused):
    definition = define(model(annotation), group=f"{stack.prefix}.example")
    install(stack, definition)
    assert stored(stack, instance(stack, definition, spec={"target": taken}))["spec"] == {"target": taken}
    with pytest.raises(RequestFailed, match=r"422 .*spec\.target"):
        stored(stack, instance(stack, definition, spec={"target": refused}))


def test_a_models_own_conditions_get_the_fields_that_they_lack(sandbox):
    condition = create_model("Condition", type=(str, ...), severity=(int, 0))
    status = create_model("Own", conditions=(list[condition] | None, None), observedGeneration=(int, 0))
    definition = define(Limits, status)
    sandbox.api.request("POST", f"{CRDS}?dryRun=All", definition)
    fields = schema_of(definition)["properties"]["status"]["properties"]
    assert fields["observedGeneration"] == {"type": "integer", "default": 0}
    assert fields["conditions"]["x-kubernetes-list-map-keys"] == ["type"]
    assert fields["conditions"]["items"]["properties"].keys() > {"severity", "lastTransitionTime", "status"}


class Tree(BaseModel):
    children: list["Tree"] = []


class Cat(BaseModel):
    kind: Literal["cat"]


class Dog(BaseModel):
    kind: Literal["dog"]


@pytest.mark.parametrize(
    ("annotation", "default", "message"),
    [
        (Tree, ..., ".children[]: the model contains itself"),
        (Cat | Dog, ..., ": Kubernetes has no unions"),
        (Cat | Dog, Field(discriminator="kind"), ": Kubernetes has no unions"),
        (dict[str, str | list[str] | None], ..., ".*: Kubernetes has no unions"),
        (bool | str, ..., ": Kubernetes has no unions"),
        (tuple[int, str], ..., ": Kubernetes has no tuples"),
        (dict[int, str], ..., ": the keys of a map must be text"),
        (Callable[[], int], ..., ": its type has no form in JSON"),
        (Callable[[], int] | int, ..., ": its type has no form in JSON"),
        (type[int], ..., ": its type has no form in JSON"),
        (UUID4, uuid.UUID(int=7), ": its default breaks format uuid4"),
        (None, ..., ": it can only be None"),
        (Literal[True, "auto"], ..., ": its choices must be"),
        (str, Field(pattern=re.compile("^(?!kube-)")), ": Kubernetes reads patterns as Go's RE2 does"),
        (int, Field(0, gt=0), ": its default breaks minimum 0"),
        (int, "1", ": its default is not of type integer"),
        (int, 2**64, ": its default is not a number that Kubernetes can store"),
        (str, None, ": its default is None"),
        (str, Field("é", pattern=r"^\w$"), ": its default breaks pattern"),
        (Tier, "gold", ": its default breaks enum"),
        (set[int], [1, 1], ": its default breaks x-kubernetes-list-type"),
        (list[Route], [{"path": "x"}], ": its default[0].path breaks pattern"),
        (Route, {}, ": its default breaks required"),
        (Limits, {"gpu": 1}, ": its default.gpu is not a field"),
        (datetime, datetime(2026, 1, 1), ": its default breaks format date-time"),
        (float, float("inf"), ": its default cannot be put into a CRD"),
        (SecretStr, SecretStr("hunter2"), ": its default cannot be put into a CRD (it is a secret)"),
        (uuid.UUID, Field(default_factory=uuid.uuid4), ": its default differs each time"),
        (int, Field(validation_alias=AliasPath("a", "b")), ": its alias is a path"),
    ],
)
def test_what_kubernetes_cannot_express_is_refused_with_its_field(annotation, default, message):
    spec = create_model("Outer", routes=(list[model(annotation, default)], ...))
    with pytest.raises(UserError, match=re.escape(f"Site in acme.dev/v1: spec.routes[].target{message}")):
        define(spec)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"api_version": "acme/v1"}, "domain name with a dot"),
        ({"api_version": "v1"}, "domain name with a dot"),
        ({"api_version": "acme.k8s.io/v1"}, "reserved"),
        ({"api_version": "acme.dev/1.0"}, "the version must be"),
        ({"api_version": f"{'a.' * 124}dev/v1"}, "longer than 253"),
        ({"kind": "Web Site"}, "the kind must be"),
        ({"plural": "Sites"}, "the plural 'Sites' must be"),
        ({"spec": dict}, "spec: <class 'dict'> is not a subclass"),
        ({"spec": RootModel[list[int]]}, "spec: it must be an object"),
        ({"spec": model("Missing")}, "spec: `Model` is not fully defined"),
        ({"status": RootModel[dict[str, int]]}, "no room for conditions"),
        ({"status": Tree}, "status.children[]: the model contains itself"),
    ],
)
def test_bad_arguments_are_refused(change, message):
    good = {"api_version": "acme.dev/v1", "kind": "Site", "spec": Spec, "status": None, "plural": "sites"}
    with pytest.raises(UserError, match=re.escape(message)):
        definition_of(**good | change, namespaced=False)


PATTERNS = r"""
    ^[a-z]([-a-z0-9]*[a-z0-9])?$ (?i)a (?i:a|b)+? (?P<n>a) (?<n>a) \Aa\z \bx\B [[:alpha:]_] []a] [^]a] [(?=]
    \pL \p{Lu} \P{Greek} \x41 \x{1F600} \. \- \/ a{1000} a{2,}? (a{10}){100} a{600}b{600} (a{600}|b{600}) \(?=
    [\d\]] a?? (a+)+ [a-] \\Z é (?s-i). (a{600})* [*+]+
    (?=a) (?!a) (?<=a) (?<!a) (a)\1 (?P<n>a)(?P=n) (?>a) a++ a*+ a** a{2}{3} a+?? a\Z (?x)a (?u)a (?#c) \u0041
    a{1001} a{1,1001} (a{100}){11} ((a{11})b){100} [\b] \p{Alphabetic} \p{sc=Greek} (a)(?(1)b) \é
"""


def test_a_pattern_is_refused_just_if_the_server_refuses_it(sandbox):
    for pattern in PATTERNS.split():
        definition = minimal_crd("patterns.example", "Text", "v1")
        schema_of(definition)["properties"] = {"spec": {"type": "string", "pattern": pattern}}
        if foreign_part(pattern):
            with pytest.raises(RequestFailed, match="must be a valid regular expression"):
                sandbox.api.request("POST", f"{CRDS}?dryRun=All", definition)
        else:
            sandbox.api.request("POST", f"{CRDS}?dryRun=All", definition)


@pytest.mark.parametrize("pattern", ["a{,3}", "a{1, 3}", "[a-z&&[^b]]", "[a[bc]]", r"\<a", r"\b{start}a"])
def test_a_pattern_that_go_reads_as_something_else_is_refused(pattern):
    assert foreign_part(pattern)


class Open(BaseModel):
    model_config = ConfigDict(extra="allow")
    known: int = 3


# A type, values that it takes, and values that it refuses.
LEAVES = [
    (str, ["", "é"], [1, []]),
    (bool, [True, False], ["perhaps"]),
    (Annotated[int, Field(gt=0, le=10, multiple_of=2)], [2, 10], [0, 3, 12, "x"]),
    (Annotated[float, Field(ge=0, gt=-1, lt=1)], [0, 0.5], [1, -0.5]),
    (
        Annotated[str, Field(min_length=2, max_length=3, pattern="^[aé]+$")],
        ["aa", "ééé"],
        ["a", "aaaa", "bb"],
    ),
    (Annotated[str, Field(pattern=re.compile("^a$", re.IGNORECASE))], ["a", "A"], ["b"]),
    (Tier, ["free", "paid"], ["gold"]),
    (Literal["only"], ["only"], ["other"]),
    (Literal[1, 2], [1, 2], [3]),
    (Literal[1, "one"], [1, "one"], [2, "two"]),
    (Literal["a", None], ["a", None], ["b"]),
    (Tier | Literal["trial"], ["free", "trial"], ["gold"]),
    (int | str, [80, "http"], [0.5, []]),
    (int | float, [1, 0.5], ["x"]),
    (Annotated[int, Field(ge=1)] | Literal["auto", "a.b c"], [1, "auto", "a.b c"], [0, "aab c"]),
    (datetime, ["2026-01-02T03:04:05Z", "2026-01-02T03:04:05.5+02:00"], ["noon"]),
    (date, ["2026-01-02"], ["2026-13-01"]),
    (uuid.UUID, [str(uuid.UUID(int=7))], ["x"]),
    (set[int], [[], [1, 2]], [["x"]]),
    (tuple[str, ...], [["a", "a"]], [[1]]),
    (dict[Tier, int], [{"free": 1}], [{"free": "x"}]),
    (Any, [1, "a", None, {"a": [{"b": None}]}], []),
    (list, [[1, None, {"a": {"b": 1}}]], [{}]),
    (dict, [{}, {"a": {"b": None}}], [[1]]),
    (Open, [{}, {"other": {"deep": 1}}], [{"known": "x"}]),
]


def random_type(rng, depth):
    shape = rng.choice(["leaf", "leaf", "optional", "list", "dict", "model"]) if depth else "leaf"
    if shape == "leaf":
        return rng.choice(LEAVES)
    if shape == "model":
        return random_model(rng, depth - 1, rng.randint(1, 3))
    inner, good, bad = random_type(rng, depth - 1)
    if shape == "optional":
        return inner | None, [*good, None], bad
    if shape == "list":
        annotation = Annotated[list[inner], Field(max_length=len(good))]
        return annotation, [[], good], [good * 2, *([value] for value in bad)]
    return dict[str, inner], [{}, *({"k": value} for value in good)], [{"k": value} for value in bad]


def random_model(rng, depth, size):
    fields, good, faults = {}, [{"unknown": 1}, {}, {}, {}], []
    for number in range(size):
        annotation, takes, refuses = random_type(rng, depth)
        name = rng.choice([f"field_{number}", f"alias{number}"])
        alias = rng.choice([name, AliasChoices(name, f"old{number}")])
        default = model(annotation)(target=rng.choice(takes)).target
        options = rng.choice([{}, {"default": default}, {"default_factory": lambda default=default: default}])
        fields[f"field_{number}"] = (annotation, Field(validation_alias=alias, **options))
        for value in good:
            if not options or rng.random() < 0.5:
                value[name] = rng.choice(takes)
        faults += [{name: value} for value in refuses]
    bad = [good[1] | fault for fault in rng.sample(faults, min(len(faults), 2 * size))]
    return create_model(f"Model{rng.randrange(10**9)}", **fields), good, bad


@each_seed(8)
def test_the_server_treats_objects_as_a_random_model_does(stack, seed):
    spec, good, bad = random_model(random.Random(seed), 3, 12)
    definition = define(spec, spec, f"{stack.prefix}.example")
    install(stack, definition)
    for value in good:
        obj = instance(stack, definition, spec=value, unknown=1)
        kept = stored(stack, obj)
        assert with_defaults(obj, definition) == kept
        assert spec.model_validate(kept["spec"]) == spec.model_validate(value)
    for value in bad:
        with pytest.raises(ValidationError):
            spec.model_validate(value)
        with pytest.raises(RequestFailed, match="422"):
            stored(stack, instance(stack, definition, spec=value))
    stack.api.delete(definition)


@pytest.mark.parametrize(
    ("annotation", "default", "written"),
    [
        (datetime, datetime(2026, 1, 2, tzinfo=UTC), "2026-01-02T00:00:00Z"),
        (dict, {"$ref": "x"}, {"$ref": "x"}),
        (timedelta, timedelta(minutes=5), "PT5M"),
        (RootModel[list[Tier]], RootModel[list[Tier]](["paid"]), ["paid"]),
        (int, Field(default_factory=lambda others: len(others)), None),
    ],
)
def test_a_default_is_written_as_the_model_reads_it(annotation, default, written):
    spec = schema_of(define(model(annotation, default)))["properties"]["spec"]
    assert spec["properties"]["target"].get("default") == written
    assert "required" not in spec


def test_defaults_and_pruning_under_a_handwritten_schema(stack):
    keeps = {"x-kubernetes-preserve-unknown-fields": True}
    text, point = (
        {"type": "string"},
        {"type": "object", "properties": {"x": {"type": "integer", "default": 0}}},
    )
    fields = {
        "plain": text,
        "filled": text | {"default": "d"},
        "nullable": text | {"default": "d", "nullable": True},
        "list": {"type": "array", "items": point | {"default": {}}},
        "map": {"type": "object", "additionalProperties": point},
        "filledMap": {"type": "object", "additionalProperties": point | {"default": {}}},
        "any": {"type": "object", "additionalProperties": True},
        "open": {"type": "object", "properties": {"closed": point}} | keeps,
        "openList": {"type": "array", "items": point} | keeps,
        "embedded": {"type": "object", "x-kubernetes-embedded-resource": True, "properties": {"spec": point}},
    }
    definition = minimal_crd(f"{stack.prefix}.example", "Thing", "v0", "v1")
    schema = {"type": "object", "properties": {"spec": {"type": "object", "properties": fields}}}
    definition["spec"]["versions"][1]["schema"] = {"openAPIV3Schema": schema}
    stack.api.install_crd(definition)
    odd = {"y": 1}
    spec = dict.fromkeys(("plain", "filled", "nullable")) | {
        "list": [None, odd],
        "map": {"a": None, "b": odd},
        "filledMap": {"a": None},
        "any": {"a": 1, "b": odd, "c": None},
        "open": {"closed": odd, "other": odd, "none": None},
        "openList": [odd],
        "embedded": {"apiVersion": "v1", "kind": "Pod", "spec": odd, "other": 1},
    }
    obj = instance(stack, definition, spec=spec)
    assert with_defaults(obj, definition) == stored(stack, obj) != obj
    assert with_defaults(obj | {"apiVersion": "acme.dev/v9"}, definition)["spec"] == spec


def test_a_rule_can_read_a_field_that_only_has_its_default(stack):
    def rule(text):
        return ConfigDict(json_schema_extra={"x-kubernetes-validations": [{"rule": text}]})

    class Inner(BaseModel):
        model_config = rule("self.m > 0")
        m: int = 2

    class Spec(BaseModel):
        model_config = rule("self.n > 0 && self.inner.m >= self.n")
        n: int = 1
        inner: Inner = Field({}, validate_default=True)

    api = f"{stack.prefix}.example/v1"
    stack.api.install_crd(definition_of(api, "Rule", spec=Spec, status=None, plural="rules", namespaced=True))
    obj = {"apiVersion": api, "kind": "Rule", "metadata": {"name": "a", "namespace": stack.namespace}}
    with pytest.raises(RequestFailed, match="failed rule"):
        stack.api.create(obj | {"spec": {"n": 0}})
    assert stack.api.create(obj)["spec"] == {"n": 1, "inner": {"m": 2}}
