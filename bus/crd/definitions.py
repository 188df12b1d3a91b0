"""Makes a CustomResourceDefinition from pydantic models, or completes one. It imports pydantic."""

import dataclasses
import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

import pydantic
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import core_schema, to_jsonable_python

from bus.crd import cel
from bus.crd.columns import columns_of
from bus.crd.structural import DEFAULT, FROZEN, KEEPS_UNKNOWN, PROBLEM, Conversion
from bus.model.errors import UserError
from bus.model.objects import Object, at_path, copied

_CRD = ("apiextensions.k8s.io/v1", "CustomResourceDefinition")
_LABEL = re.compile(r"[a-z]([-a-z0-9]{0,61}[a-z0-9])?")
_DOMAIN = re.compile(r"[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)+")
_LABEL_RULE = "at most 63 lower-case letters, digits and inner hyphens, starting with a letter"
_INLINE_FLAGS = {re.IGNORECASE: "i", re.MULTILINE: "m", re.DOTALL: "s", re.VERBOSE: "x"}

_GENERATION = {
    "type": "integer",
    "format": "int64",
    "description": "The metadata.generation that this was written for.",
}
_CONDITION = {
    "type": {"type": "string", "description": "What the condition is about, such as Ready."},
    "status": {"type": "string", "enum": ["True", "False", "Unknown"], "description": "Whether it holds."},
    "reason": {"type": "string", "description": "Why, as one word for programs."},
    "message": {"type": "string", "description": "Why, for people."},
    "lastTransitionTime": {
        "type": "string",
        "format": "date-time",
        "description": "When status last changed.",
    },
    "observedGeneration": _GENERATION,
}
_CONDITIONS = {
    "type": "array",
    "description": "The latest observations of the object, one of each type.",
    "items": {"type": "object", "properties": _CONDITION},
}


def definition_of(
    api_version: str,
    kind: str,
    *,
    spec: type[pydantic.BaseModel],
    status: type[pydantic.BaseModel] | None,
    plural: str,
    namespaced: bool,
    short_names: Iterable[str] = (),
    columns: Mapping[str, str] | None = None,
    rules: Mapping[str, str] | None = None,
) -> Object:
    """Raises UserError for a name that Kubernetes refuses, or a field that it cannot express.

    Validators are Python, so the API server does not run them. Default factories are called here.
    """
    group, _, version = api_version.rpartition("/")
    try:
        _check_names(group, version, kind, plural)
        names = {"kind": kind, "listKind": f"{kind}List", "plural": plural, "singular": kind.lower()}
        names |= _short_names(short_names)
        schema = _schema(spec, status, _texts("rules", rules, '{"self.keep > 0": "keep is too low"}'))
        shown = columns_of(_texts("columns", columns, '{"Phase": "status.phase"}'), schema)
    except UserError as error:
        raise UserError(f"cannot define {kind} in {api_version}: {error}") from error
    served = {
        "name": version,
        "served": True,
        "storage": True,
        "schema": {"openAPIV3Schema": schema},
        "subresources": {"status": {}},
        "additionalPrinterColumns": shown,
    }
    definition = {
        "apiVersion": _CRD[0],
        "kind": _CRD[1],
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {
            "group": group,
            "scope": "Namespaced" if namespaced else "Cluster",
            "names": names,
            "versions": [served],
        },
    }
    return dict(copied(definition))


def completed(crd: Object, api_version: str, kind: str) -> Object:
    """A copy of a hand-written CRD, with what `ctx.condition` needs in each version. Raises UserError."""
    if not isinstance(crd, dict) or (crd.get("apiVersion"), crd.get("kind")) != _CRD:
        raise UserError(f"crd is a {_CRD[1]} of {_CRD[0]} as a dict, such as yaml.safe_load gives")
    try:
        definition: Object = json.loads(json.dumps(crd))
        spec, metadata = definition["spec"], definition["metadata"]
        served = [f"{spec['group']}/{each['name']}" for each in spec["versions"] if each["served"]]
        if spec["names"]["kind"] != kind or api_version not in served:
            raise UserError(f"crd serves {spec['names']['kind']} in {', '.join(served)}, not this kind")
        if metadata["name"] != (name := f"{spec['names']['plural']}.{spec['group']}"):
            raise UserError(f"crd must be named {name}")
        if spec["scope"] not in ("Namespaced", "Cluster"):
            raise UserError("the scope of crd is Namespaced or Cluster")
        for version in spec["versions"]:
            version["subresources"] = {"status": {}} | (version.get("subresources") or {})
            schema = version["schema"]["openAPIV3Schema"]
            keeps_all = {KEEPS_UNKNOWN: True} if schema.get(KEEPS_UNKNOWN) else {}
            status = schema.setdefault("properties", {}).setdefault("status", {"type": "object"} | keeps_all)
            # Declaring its conditions would have the server drop their other fields.
            if not status.get(KEEPS_UNKNOWN) or "conditions" in status.get("properties", {}):
                _add_conditions(status)
    except KeyError as error:
        raise UserError(f"crd lacks the field {error}") from error
    except (TypeError, AttributeError) as error:
        raise UserError(f"crd is not shaped like a {_CRD[1]}: {error}") from error
    # What `kubectl get -o yaml` adds would keep it from being applied elsewhere.
    kept = {key: metadata[key] for key in ("name", "labels", "annotations") if at_path(metadata, key)}
    return {"apiVersion": _CRD[0], "kind": _CRD[1], "metadata": kept, "spec": spec}


def _short_names(given: Iterable[str]) -> dict[str, Any]:
    if isinstance(given, str):
        raise UserError(f"short_names is a list; write short_names=[{given!r}]")
    for name in (names := list(given)):
        if not isinstance(name, str) or not _LABEL.fullmatch(name):
            raise UserError(f"the short name {name!r} must be {_LABEL_RULE}")
    return {"shortNames": names} if names else {}


def _texts(argument: str, given: Mapping[str, str] | None, example: str) -> Mapping[str, str]:
    given = {} if given is None else given
    if not isinstance(given, Mapping) or not all(
        isinstance(text, str) and text.strip() for pair in given.items() for text in pair
    ):
        raise UserError(f"{argument} maps text to text, as in {argument}={example}")
    return given


def _schema(
    model: type[pydantic.BaseModel], status: type[pydantic.BaseModel] | None, rules: Mapping[str, str]
) -> Object:
    spec = _structural(model, "spec")
    for rule in rules:
        if name := cel.unknown_field(rule, spec):
            fields = ", ".join(cel.identifier(each) or each for each in spec.get("properties", ()))
            raise UserError(
                f"the rule {rule} reads {name}, but self is the spec, which has {fields or 'no field'}"
            )
    # The server takes no line break in a message.
    if own := [{"rule": rule, "message": " ".join(message.split())} for rule, message in rules.items()]:
        spec[cel.RULES] = [*spec.get(cel.RULES, ()), *own]
    schema: Object = {"type": "object", "properties": {"spec": spec, "status": _status(status)}}
    if has_rules := cel.RULES in json.dumps(schema):
        _complete_defaults(schema, "")
    default = _with_defaults({}, spec) if has_rules else {}
    # The server refuses a whole CRD over a default that breaks a rule. With no spec, it would run no rule.
    if spec.get("required") or spec.get("minProperties") or any(cel.broken_by_default(default, spec)):
        schema["required"] = ["spec"]
    else:
        spec.setdefault("default", default)
    return schema


def _complete_defaults(schema: Object, path: str) -> None:
    """The server runs CEL rules on each default as it stands, without filling in the defaults within it."""
    fields = ((f".{name}", field) for name, field in schema.get("properties", {}).items())
    for step, part in (("[]", schema.get("items")), (".*", schema.get("additionalProperties")), *fields):
        if isinstance(part, dict):
            _complete_defaults(part, path + step)
    if "default" in schema:
        schema["default"] = _with_defaults(schema["default"], schema)
        for broken in cel.broken_by_default(schema["default"], schema):
            if broken.message:
                raise UserError(
                    f"{path[1:]}: its default{broken.path} breaks the rule {broken.rule}; "
                    "change the default, or leave it out so that the field is required"
                )


def _with_defaults(value: Any, schema: Any) -> Any:
    if isinstance(value, list) and isinstance(schema, dict):
        return [_with_defaults(item, schema.get("items")) for item in value]
    if not isinstance(value, dict) or not isinstance(schema, dict):
        return value
    fields, others = schema.get("properties", {}), schema.get("additionalProperties")
    defaults = {name: field["default"] for name, field in fields.items() if "default" in field}
    return defaults | {name: _with_defaults(part, fields.get(name, others)) for name, part in value.items()}


def _check_names(group: str, version: str, kind: str, plural: str) -> None:
    if not _DOMAIN.fullmatch(group):
        raise UserError("the group must be a lower-case domain name with a dot, as in acme.dev/v1")
    if f".{group}".endswith((".k8s.io", ".kubernetes.io")):
        raise UserError("that group is reserved for Kubernetes; use a domain of your own")
    if not _LABEL.fullmatch(version):
        raise UserError(f"the version must be {_LABEL_RULE}, as in v1")
    if not (kind.isascii() and _LABEL.fullmatch(kind.lower()) and _LABEL.fullmatch(f"{kind.lower()}list")):
        raise UserError("the kind must be at most 59 letters and digits, starting with a letter")
    if not _LABEL.fullmatch(plural):
        raise UserError(f"the plural {plural!r} must be {_LABEL_RULE}")
    if len(f"{plural}.{group}") > 253:
        raise UserError("the plural and the group are longer than 253 characters together; shorten one")


def _structural(model: type[pydantic.BaseModel], path: str) -> Object:
    if not (isinstance(model, type) and issubclass(model, pydantic.BaseModel)) or model is pydantic.BaseModel:
        raise UserError(f"{path}: {model!r} is not a subclass of pydantic.BaseModel")
    try:
        source = model.model_json_schema(schema_generator=_Generator)
    except (pydantic.PydanticUserError, pydantic.PydanticUndefinedAnnotation) as error:
        raise UserError(f"{path}: {error.message}") from error
    schema = Conversion(source, requires=path != "status").structural(path)
    if schema.get("type") != "object":
        raise UserError(f"{path}: it must be an object; use a model with fields")
    return schema


def _status(model: type[pydantic.BaseModel] | None) -> Object:
    schema: Object = _structural(model, "status") if model is not None else {"type": "object"}
    _add_conditions(schema)
    return schema


def _add_conditions(schema: Object) -> None:
    if "additionalProperties" in schema:
        raise UserError("status: a map of one type has no room for conditions; use a model with fields")
    fields = schema.setdefault("properties", {})
    fields.setdefault("observedGeneration", _GENERATION)
    conditions = fields.setdefault("conditions", copied(_CONDITIONS))
    item = conditions.get("items", {})
    if "properties" in item:
        # The server would drop what a model's own conditions lack, and it would be written again for ever.
        item["properties"] = copied(_CONDITION) | item["properties"]
        key = item["properties"]["type"]
        if key.get("type") == "string" and not any(each.get("nullable") for each in (key, item)):
            item["required"] = sorted({"type", *item.get("required", ())})
            if "x-kubernetes-list-type" not in conditions:
                conditions |= {"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["type"]}


class _Generator(GenerateJsonSchema):
    """Adds what pydantic's schema leaves out. A problem is only marked: its path is not known here."""

    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> Object:
        return {PROBLEM: "its type has no form in JSON; use text, a number, a list, a dict or a model"}

    def is_subclass_schema(self, schema: core_schema.IsSubclassSchema) -> Object:
        return self.handle_invalid_for_json_schema(schema, "a class")

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> Object:
        inner = self.generate_inner(schema["schema"])
        if schema.get("default_factory_takes_data") or not schema.keys() & {"default", "default_factory"}:
            return inner  # It depends on other fields, so the model works it out on each read.
        factory: Any = schema.get("default_factory", lambda: schema["default"])
        try:
            default, again = _as_input(factory()), _as_input(factory())
            text = json.dumps(default, allow_nan=False)
        except Exception as error:
            return inner | {PROBLEM: f"its default cannot be put into a CRD ({error}); use a plain value"}
        if default != again:
            problem = "its default differs each time, and a CRD holds one; default to None and set it in code"
            return inner | {PROBLEM: problem}
        return inner | {DEFAULT: text}

    def dict_schema(self, schema: core_schema.DictSchema) -> Object:
        keys = self.generate_inner(schema.get("keys_schema", core_schema.any_schema()))
        if keys and self.resolve_ref_schema(keys).get("type") != "string":
            return {PROBLEM: "the keys of a map must be text; use dict[str, ...]"}
        return super().dict_schema({**schema, "keys_schema": core_schema.any_schema()})

    def str_schema(self, schema: core_schema.StringSchema) -> Object:
        result = super().str_schema(schema)
        pattern = schema.get("pattern")
        if isinstance(pattern, re.Pattern):
            flags = "".join(letter for flag, letter in _INLINE_FLAGS.items() if pattern.flags & flag)
            result["pattern"] = f"(?{flags}){pattern.pattern}" if flags else pattern.pattern
        return result

    def model_field_schema(self, schema: core_schema.ModelField) -> Object:
        alias = schema.get("validation_alias")
        if isinstance(alias, list):
            paths: list[Any] = [path for path in alias if isinstance(path, list)] or [alias]
            if all(len(path) > 1 for path in paths):
                return {PROBLEM: "its alias is a path; use nested models"}
            if isinstance(alias[0], str):
                return {PROBLEM: f"its alias is a path; use alias={alias[0]!r}"}
        return super().model_field_schema(schema) | ({FROZEN: True} if schema.get("frozen") else {})


def _as_input(value: Any) -> Any:
    """A default as somebody would write it in an object. A dump could have other names, and more fields."""
    if isinstance(value, pydantic.RootModel):
        return _as_input(value.root)
    if isinstance(value, pydantic.BaseModel):
        fields = type(value).model_fields
        return {_input_name(name, fields.get(name)): _as_input(part) for name, part in value}
    if isinstance(value, pydantic.SecretStr | pydantic.SecretBytes):
        if value.get_secret_value():
            raise ValueError("it is a secret")
        return ""
    if dataclasses.is_dataclass(value):
        return {field.name: _as_input(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return {to_jsonable_python(key): _as_input(part) for key, part in value.items()}
    if isinstance(value, set | frozenset):
        return sorted(map(_as_input, value), key=json.dumps)
    if isinstance(value, list | tuple):
        return [_as_input(item) for item in value]
    return to_jsonable_python(value)


def _input_name(name: str, field: pydantic.fields.FieldInfo | None) -> str:
    alias = field.validation_alias if field else None
    choices = alias.choices if isinstance(alias, pydantic.AliasChoices) else [alias]
    return next((choice for choice in choices if isinstance(choice, str)), name)
