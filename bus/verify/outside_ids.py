"""Ids that a stub hands out, such as `vm-2`. Like uids, they count how much was made before."""

from collections.abc import Iterator
from typing import Any

from bus.verify.play import Run


def renumbered(run: Run, undisturbed: Run) -> Any:
    """The run's end with the ids of the undisturbed one. None unless it has only made less on the way."""
    ours, theirs = _handed_out(run), _handed_out(undisturbed)
    if not ours or len(ours) >= len(theirs):
        return None
    our_texts, their_texts = set(_texts(run.end)), set(_texts(undisturbed.end))
    ours, theirs = (
        [each for each in ours if each in our_texts],
        [each for each in theirs if each in their_texts],
    )
    return _replaced(run.end, dict(zip(ours, theirs, strict=True))) if len(ours) == len(theirs) else None


def _handed_out(run: Run) -> list[str]:
    answers = (each.answer for each in run.trace.effects)
    return list(dict.fromkeys(text for answer in answers for text in _texts(answer)))


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list | tuple):
        for item in value.items() if isinstance(value, dict) else value:
            yield from _texts(item)


def _replaced(value: Any, texts: dict[str, str]) -> Any:
    if isinstance(value, dict):
        return {texts.get(key, key): _replaced(item, texts) for key, item in value.items()}
    if isinstance(value, list):
        return [_replaced(item, texts) for item in value]
    return texts.get(value, value) if isinstance(value, str) else value
