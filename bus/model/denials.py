"""Which writes a denial holds for (P15). It is pure.

An approval is for one exact write. A denial has to outlast a new reason, a slightly different change and a
renamed handler, so it is also stored under keys that leave those out.
"""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import msgspec

from bus.model import verbs
from bus.model.keys import ObjectKey, digest
from bus.model.stored import Answer, PlannedWrite


class Scope(NamedTuple):
    """Where a denial of one write can be stored. A key is empty where it does not apply."""

    write_id: str
    target: str
    """As in `PlannedWrite`."""
    of_object: str = ""
    """Every removal of the object, or else every destructive change to it."""
    of_arguments: str = ""
    """A call with these arguments, or a request to this URL."""
    of_asker: str = ""
    """Every call of this name, or request to this host, that is made for one object or event."""
    of_reason: str = ""
    """Where ccaecf3 stored a denial. It is still read and lifted there."""
    removes: bool = False

    @property
    def keys(self) -> list[str]:
        wider = (self.of_object, self.of_arguments, self.of_asker, self.of_reason)
        return [key for key in (self.write_id, *wider) if key]

    def is_denied_by(self, answer: Answer | None) -> bool:
        """`answer` is stored under one of `keys`."""
        if answer is None or answer.approved or {self.write_id, self.target}.intersection(answer.spares):
            return False
        # A successor of the same name is another object. Where a uid is not known, the denial holds.
        return answer.target == self.target or not (answer.target and self.target)

    def denial_in(self, answers: Mapping[str, Answer | None]) -> Answer | None:
        return next(filter(self.is_denied_by, map(answers.get, self.keys)), None)


def scope_of(reactor: str, planned: PlannedWrite, tail: str) -> Scope:
    """`tail` is that of the record whose handler wants the write."""
    write, verb = planned.write, verbs.named(planned.write.verb)
    scope = Scope(planned.id, planned.target, of_reason=planned.old_denial_key, removes=verb.removes)

    def key(*parts: object) -> str:
        return digest(msgspec.json.encode([reactor, *parts]), 16)

    if verb.reaches == "cluster":
        action = "remove" if verb.removes else "change"
        return scope._replace(of_object=key(action, write.kind, write.namespace, write.name))
    # A call's function may be renamed. A request's kind is its method.
    what = (write.verb, write.name, "" if verb is verbs.CALL else write.kind)
    # Each object may have a client of its own that says what is deleted, and clients all look alike.
    whose = tail if verb is verbs.CALL and ObjectKey.parse(tail).uid else ""
    return scope._replace(
        of_arguments=planned.target and key(what, whose, planned.target), of_asker=key(what, tail)
    )


def to_store(denial: Answer, denied: Iterable[Scope], others: Iterable[Scope]) -> dict[str, Answer]:
    """By key. `others` are the writes of the same run that the person saw and did not deny.

    A call whose arguments have changed may be the denied one or a new one, so it counts as denied. So does
    another change to the same object. The `others` are known to be different, and are spared.
    """
    spared: dict[str, list[str]] = {}
    for other in others:
        spared.setdefault(other.of_asker, []).append(other.target or other.write_id)
        if other.of_object and not other.removes:
            spared.setdefault(other.of_object, []).append(other.write_id)
    found = {}
    for scope in denied:
        found[scope.write_id] = found[scope.of_arguments] = denial
        beside = tuple(spared.get(scope.of_object, ()))
        found[scope.of_object] = msgspec.structs.replace(denial, target=scope.target, spares=beside)
        if scope.of_asker and scope.of_asker not in found:
            spares = tuple(spared.get(scope.of_asker, ()))
            found[scope.of_asker] = msgspec.structs.replace(denial, spares=spares)
    found.pop("", None)
    return found
