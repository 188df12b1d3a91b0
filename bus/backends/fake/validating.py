"""The cluster of a user's test: it enforces the reactor's CRDs and admission."""

import asyncio
import warnings
from typing import Any

from bus.attempt.admission import Review, as_warning
from bus.backends.fake.backend import MemoryBackend
from bus.backends.fake.server_rules import schema_of
from bus.crd.cel import broken_rules
from bus.crd.schema_check import fault_of
from bus.model import effects
from bus.model.admission import Verdict, is_checked, is_in_scope
from bus.model.errors import Refused
from bus.model.install import USUAL_NAMESPACE
from bus.model.kinds import group_of
from bus.model.objects import Object, Ref, identity_problem, merged


class ValidatingBackend(MemoryBackend):
    async def perform(self, effect: effects.Effect[Any]) -> Any:
        if self._bound.validators and isinstance(effect, effects.ClusterWrite) and (sent := _sent_by(effect)):
            verdict = await self._verdict(sent, effect.before)
            if verdict.refusal:
                raise Refused(f"admission denied the request: {verdict.refusal}", status=400)
        return await super().perform(effect)

    def require_valid(self, obj: Object) -> None:
        """For an object that the test gives. Raises ValueError."""
        if not identity_problem(obj) and (problem := self._problem_of(obj, self._predecessor(obj))):
            raise ValueError(f"the API server would refuse this: {problem}")

    def admit(self, obj: Object) -> Verdict:
        """For an object that the test gives. Raises ValueError if its CRD refuses it."""
        self.require_valid(obj)
        if identity_problem(obj) or not self._checked_version(Ref.of(obj)):
            return Verdict()
        # A loop factory keeps it from replacing the thread's current loop.
        with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
            return runner.run(self._verdict(obj, self._predecessor(obj)))

    def require_admitted(self, obj: Object) -> None:
        """Raises ValueError."""
        if problem := (verdict := self.admit(obj)).refusal or verdict.error:
            raise ValueError(f"admission {'would refuse this' if verdict.refusal else 'failed'}: {problem}")

    async def _verdict(self, sent: Object, old: Object | None) -> Verdict:
        ref, obj = self.placed(Ref.of(sent)), dict(self._as_accepted(sent))
        if self._has_status(ref):
            # The server takes a status only through its subresource.
            obj.pop("status", None)
            obj |= {"status": old["status"]} if old and "status" in old else {}
        usual = {"uid": old["metadata"]["uid"] if old else "new"}
        obj["metadata"] = usual | obj["metadata"] | ({"namespace": ref.namespace} if ref.namespace else {})
        if not (is_in_scope(ref, USUAL_NAMESPACE, self._bound.core.namespaces) and is_checked(obj, old)):
            return Verdict()
        if self._bound.defines(ref) and (version := self._checked_version(ref)):
            obj, old = obj | {"apiVersion": version}, old and old | {"apiVersion": version}
        verdict = await Review(self._bound, self, obj, old).run()
        return as_warning(verdict, self._bound.name, "is a dry run") if self.dry_run else verdict

    def _checked_version(self, ref: Ref) -> str | None:
        """The API server converts an object to a version that has a handler."""
        versions = [
            version
            for version, kind, _ in self._bound.validators
            if (group_of(version), kind) == (group_of(ref.api_version), ref.kind)
        ]
        return ref.api_version if ref.api_version in versions else min(versions, default=None)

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
        if not (schema := schema_of(self._definition(ref), ref.api_version)):
            return None
        stored = self._as_accepted(obj)
        whole = schema | {"x-kubernetes-embedded-resource": True}
        whole["properties"] = schema.get("properties", {}) | {"metadata": {"additionalProperties": True}}
        if fault := fault_of(stored, whole):
            where = fault[1:] if fault.startswith(".") else f"it{fault}"
            return f"{ref} is invalid: {where}"
        for path, rule, message in broken_rules(stored, before, schema):
            if message:
                return f"{ref} is invalid: {path[1:] or 'it'}: {message}"
            warnings.warn(f"only an API server can check the rule {rule}: use the sandbox", stacklevel=1)
        return None


def _sent_by(effect: effects.ClusterWrite[Any]) -> Object | None:
    """The object as this write would leave it, if admission sees such writes."""
    if isinstance(effect, effects.Create):
        return effect.object
    if isinstance(effect, effects.Patch | effects.Apply) and not isinstance(effect, effects.PatchStatus):
        return dict(merged(effect.before, effect.change))
    return None
