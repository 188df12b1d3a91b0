"""Makes a CustomResourceDefinition from pydantic models. Importing this imports pydantic."""

import dataclasses
import json
import re
from collections.abc import Mapping
from typing import Any

import pydantic
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import SchemaError, SchemaValidator, core_schema, to_jsonable_python

from bus.crd.go_patterns import with_ascii_classes
from bus.crd.structural import DEFAULT, PROBLEM, Conversion
from bus.model.errors import UserError
from bus.model.objects import Object, copied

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
_COLUMNS = [
    {"name": "Ready", "type": "string", "jsonPath": '.status.conditions[?(@.type=="Ready")].status'},
    {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"},
]


def definition_of(
    api_version: str,
    kind: str,
    *,
    spec: type[pydantic.BaseModel],
    status: type[pydantic.BaseModel] | None,
    plural: str,
    namespaced: bool,
) -> Object:
    """Raises UserError for a name that Kubernetes refuses, or a field that it cannot express.

    Validators are Python, so the API server does not run them. Default factories are called here.
    """
    group, _, version = api_version.rpartition("/")
    try:
        _check_names(group, version, kind, plural)
        fields = {"spec": _structural(spec, "spec"), "status": _status(status)}
    except UserError as error:
        raise UserError(f"cannot define {kind} in {api_version}: {error}") from error
    schema: Object = {"type": "object", "properties": fields}
    if fields["spec"].get("required") or fields["spec"].get("minProperties"):
        schema["required"] = ["spec"]
    else:
        fields["spec"].setdefault("default", {})
    if "x-kubernetes-validations" in json.dumps(schema):
        _complete_defaults(schema)
    served = {
        "name": version,
        "served": True,
        "storage": True,
        "schema": {"openAPIV3Schema": schema},
        "subresources": {"status": {}},
        "additionalPrinterColumns": _COLUMNS,
    }
    definition = {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {
            "group": group,
            "scope": "Namespaced" if namespaced else "Cluster",
            "names": {"kind": kind, "listKind": f"{kind}List", "plural": plural, "singular": kind.lower()},
            "versions": [served],
        },
    }
    return dict(copied(definition))


def _complete_defaults(schema: Object) -> None:
    """The server runs CEL rules on each default as it stands, without filling in the defaults within it."""
    parts = (schema.get("items"), schema.get("additionalProperties"), *schema.get("properties", {}).values())
    for part in parts:
        if isinstance(part, dict):
            _complete_defaults(part)
    if "default" in schema:
        schema["default"] = _with_defaults(schema["default"], schema)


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
    schema = Conversion(source, _matches, requires=path != "status").structural(path)
    if schema.get("type") != "object":
        raise UserError(f"{path}: it must be an object; use a model with fields")
    return schema


def _status(model: type[pydantic.BaseModel] | None) -> Object:
    schema: Object = _structural(model, "status") if model is not None else {"type": "object"}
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
            item["required"] = ["type"]
            conditions |= {"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["type"]}
    return schema


def _matches(pattern: str, text: str) -> bool:
    try:
        validator = SchemaValidator(core_schema.str_schema(pattern=with_ascii_classes(pattern)))
    except SchemaError:
        return re.search(pattern, text, re.ASCII) is not None  # The model chose Python's engine.
    return validator.isinstance_python(text)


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
        return super().model_field_schema(schema)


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
