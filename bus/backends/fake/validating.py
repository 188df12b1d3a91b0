"""The cluster of a user's test: it enforces the reactor's own CRDs, and keeps what was emitted."""

import functools
import warnings
from collections.abc import Callable
from typing import Any

from bus.backends.fake.backend import MemoryBackend
from bus.crd.cel import broken_rules
from bus.crd.go_patterns import with_ascii_classes
from bus.crd.schema_check import fault_of
from bus.model import effects
from bus.model.envelope import Envelope
from bus.model.errors import Refused
from bus.model.objects import Object, Ref, at_path, identity_problem


class ValidatingBackend(MemoryBackend):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self.emitted: list[Envelope] = []
        """What `ctx.emit` has sent, less the repeats of an id. Whoever delivers them takes them out."""
        super().__init__(*args, **kwargs)

    async def perform(self, effect: effects.Effect[Any]) -> Any:
        result = await super().perform(effect)
        if isinstance(effect, effects.Emit) and result:
            self.emitted.append(effect.event)
        return result

    def require_valid(self, obj: Object) -> None:
        """For an object that the test gives. Raises ValueError."""
        if not identity_problem(obj) and (problem := self._problem_of(obj, self._predecessor(obj))):
            raise ValueError(f"the API server would refuse this: {problem}")

    def _predecessor(self, obj: Object) -> Object | None:
        """What a test's object is an edit of. With another uid it is a new object of the same name."""
        before = self.find(Ref.of(obj))
        return before if before and obj["metadata"].get("uid") in (None, before["metadata"]["uid"]) else None

    def _store(self, before: Object | None, obj: Object, **how: Any) -> Object:
        # As in a cluster, what was invalid already does not stop a write, such as that of a finalizer.
        if (problem := self._problem_of(obj, before)) and not (
            before and self._problem_of(before, None) == problem
        ):
            raise Refused(problem, status=422, reason="Invalid")
        return super()._store(before, obj, **how)

    def _problem_of(self, obj: Object, before: Object | None) -> str | None:
        if not self._bound.defines(ref := Ref.of(obj)):
            return None
        for version in at_path(self._definition(ref), "spec.versions") or ():
            schema = at_path(version, "schema.openAPIV3Schema")
            if schema and version["name"] == ref.api_version.rpartition("/")[2]:
                stored = self._as_accepted(obj)
                whole = schema | {"x-kubernetes-embedded-resource": True}
                whole["properties"] = schema.get("properties", {}) | {
                    "metadata": {"additionalProperties": True}
                }
                if fault := fault_of(stored, whole, lambda pattern, text: _matcher(pattern)(text)):
                    where = fault[1:] if fault.startswith(".") else f"it{fault}"
                    return f"{ref} is invalid: {where}"
                for path, rule, message in broken_rules(stored, before, schema):
                    if message:
                        return f"{ref} is invalid: {path[1:] or 'it'}: {message}"
                    warnings.warn(
                        f"only an API server can check the rule {rule}: use the sandbox", stacklevel=1
                    )
        return None


@functools.cache
def _matcher(pattern: str) -> Callable[[str], bool]:
    """pydantic's engine reads patterns as the API server does, and Python's own does not."""
    from pydantic_core import SchemaValidator, core_schema

    return SchemaValidator(core_schema.str_schema(pattern=with_ascii_classes(pattern))).isinstance_python
