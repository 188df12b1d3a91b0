"""Takes the secrets out of a capture (P9)."""

from collections.abc import Collection, Iterator
from typing import Any
from urllib.parse import unquote, unquote_plus

import msgspec

from bus.model import fields, verbs
from bus.model.captures import Capture, Read
from bus.model.declarations import Watch
from bus.model.effects import PREVIOUS_OBJECT
from bus.model.masking import MASK, Scrubber, masked
from bus.model.objects import Object, Ref, identity_problem

_OF_OBJECTS = (verbs.GET.name, verbs.LIST.name, verbs.CACHED.name)


def redacted(capture: Capture, scrub: Scrubber, watches: Collection[Watch]) -> Capture:
    """`scrub` is the attempt's. A secret that is found anywhere in the capture is removed everywhere."""
    notes, event = list(capture.notes), dict(capture.event)
    if event.pop("data_base64", None):
        notes.append("the event's data is left out: it is not text")
    for read in capture.reads:
        scrub.saw(unquote(read.of))
        for part in _parts(read):
            scrub.saw(part)
    clean = _Cleaner(scrub, watches, [event.get("data"), *(read.answer for read in capture.reads)])
    event["data"] = clean(event.get("data"))
    objects = {id(read): clean(read.answer) for read in capture.reads if read.source in _OF_OBJECTS}
    # Nothing says which of a call's results are secret. Only text that objects show is known not to be.
    public = set(_texts([event["data"], *objects.values()]))
    for read in (each for each in capture.reads if each.source in (verbs.CALL.name, verbs.EXEC.name)):
        if doubtful := set(_texts(read.answer)) - public - {""}:
            notes.append(f"text in the result of the {read.source} {read.of!r} is masked: it may be secret")
            scrub.saw({"password": sorted(doubtful)})
            read.answer = _without(read.answer, doubtful)
        if read.error and read.source == verbs.CALL.name:
            notes.append(f"the error of the call {read.of!r} is left out: it may hold a secret")
    reads = [
        Read(
            read.source,
            public_question(read.source, read.of, scrub),
            objects[id(read)] if id(read) in objects else clean.answer(read),
            read.error and msgspec.structs.replace(read.error, message=scrub(read.error.message)),
        )
        for read in capture.reads
    ]
    replace, decision = msgspec.structs.replace, capture.decision
    writes = [
        replace(each, diff=scrub(each.diff), body=clean(each.body), reason=each.reason and scrub(each.reason))
        for each in decision.writes
    ]
    return replace(
        capture,
        notes=[scrub(note) for note in dict.fromkeys(notes)],
        decision=replace(
            decision, explanation=scrub(decision.explanation), error=scrub(decision.error), writes=writes
        ),
        settings=masked(capture.settings),
        event=event,
        reads=reads,
    )


def public_question(source: str, of: str, scrub: Scrubber) -> str:
    """A URL is decoded, since a secret in it may have been encoded."""
    return scrub(unquote_plus(scrub(unquote(scrub(of))))) if source == verbs.HTTP.name else scrub(of)


def _parts(read: Read) -> Iterator[Any]:
    """Each of its values in the shape in which masking recognises it."""
    if read.source == verbs.STATE.name and read.answer:
        yield [{read.of.partition(" ")[2]: read.answer["value"]}] if read.of != PREVIOUS_OBJECT else None
    elif read.source == verbs.STATE_LIST.name and read.answer:
        yield [{key: held["value"] for key, held in read.answer.items()}]
    elif read.source not in _OF_OBJECTS:
        yield [read.answer]
    yield from _objects_in(read.answer)


def _objects_in(value: Any) -> Iterator[Object]:
    if isinstance(value, dict) and not identity_problem(value):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _objects_in(item)


class _Cleaner:
    def __init__(self, scrub: Scrubber, watches: Collection[Watch], everything: Any) -> None:
        self._scrub = scrub
        self._watches = [each for each in watches if each.references or each.unmasked]
        # Such as the name of a Secret in `spec.secret`, which the attempt takes for a secret itself.
        self._declared = {
            value
            for obj in _objects_in(everything)
            for shown, path, _ in self._unmasked_in(obj)
            for value in fields.values_at(shown, path)
            if isinstance(value, str)
        }

    def _unmasked_in(self, obj: Object) -> Iterator[tuple[Object, str, bool]]:
        """What the reactor has put on the bus unmasked: the object, a path, and whether only text there."""
        for watch in self._watches:
            if watch.kind != "Secret" and watch.selects(obj):
                for path in (*watch.references, *watch.unmasked):
                    yield watch.project(obj), path, path not in watch.unmasked

    def __call__(self, value: Any) -> Any:
        if isinstance(value, list) and any(_objects_in(value)):
            return [self(item) for item in value]
        return self._scrubbed(self._masked_data(value) if identity_problem(value) else value)

    def _masked_data(self, value: Any) -> Any:
        """In a list, a field that is called metadata is not taken for an object's, which is public."""
        return masked([value], show=self._scrub.is_ordinary)[0]

    def answer(self, read: Read) -> Any:
        if read.source == verbs.STATE.name and read.answer:
            return self._entry(read.of.partition(" ")[2], read.answer)
        if read.source == verbs.STATE_LIST.name and read.answer:
            return {self._scrub(key): self._entry(key, held) for key, held in read.answer.items()}
        if read.source == verbs.HTTP.name and read.answer:
            return {key: self(item) for key, item in read.answer.items()}
        return read.answer if read.source == verbs.RECORD.name else self(read.answer)

    def _entry(self, key: str, held: Object) -> Object:
        """A value can be secret by its key."""
        if not identity_problem(held["value"]):
            return held | {"value": self(held["value"])}
        return held | {"value": self(self._masked_data({key: held["value"]})[key])}

    def _scrubbed(self, value: Any) -> Any:
        if isinstance(value, dict) and not identity_problem(value):
            public = self._object(masked(value, show=self._scrub.is_ordinary))
            for shown, path, only_text in self._unmasked_in(value):
                public = fields.with_part_of(public, shown, path, only_text=only_text)
            return public
        if isinstance(value, dict):
            return {self._scrub.key(key): self._scrubbed(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._scrubbed(item) for item in value]
        if isinstance(value, float) and value.is_integer() and abs(value) < 2**63:
            # A file is read as kubectl reads it, and the replica must try what a file will give.
            return int(value)
        return self._scrub(value) if isinstance(value, str) and value not in self._declared else value

    def _object(self, obj: Object) -> Object:
        """As on the bus, names and labels are public, and tools' copies of the whole object are dropped."""
        ref, metadata = Ref.of(obj), dict(obj["metadata"])
        if isinstance(metadata.get("annotations"), dict):
            shown = Watch(ref.api_version, ref.kind, only=()).project(obj)["metadata"]["annotations"]
            metadata["annotations"] = {key: self._scrubbed(item) for key, item in shown.items()}
        public = {"apiVersion": ref.api_version, "kind": ref.kind, "metadata": metadata}
        return public | {key: self._scrubbed(item) for key, item in obj.items() if key not in public}


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)


def _without(value: Any, texts: set[str]) -> Any:
    if isinstance(value, dict):
        return {key: _without(item, texts) for key, item in value.items()}
    if isinstance(value, list):
        return [_without(item, texts) for item in value]
    return MASK if isinstance(value, str) and value in texts else value
