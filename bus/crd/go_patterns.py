"""Regular expressions as Kubernetes reads them, in the RE2 syntax of Go.

A pattern that comes here has already compiled in pydantic, so only the differences are looked for.
"""

import functools
import re
from collections.abc import Callable

_MAX_REPEATS = 1000
_TOKEN = re.compile(
    r"\\[pPxb]\{[^}]*\}|\\[pP].|\\.|\[:\^?[a-z]+:\]|"
    r"\(\?(?:P?<\w+>|[-a-zA-Z]*[:)]|<?.)|\{[\d, ]+\}|&&|--|~~|.",
    re.DOTALL,
)
_GROUP = re.compile(r"\((\?(P?<\w+>|[imsU]*(-[imsU]+)?[:)]))?", re.ASCII)
_REPEAT = re.compile(r"[*+?]|\{(0|[1-9]\d*)(?:,(0|[1-9]\d*)?)?\}")
_UNICODE_CLASSES = (
    "[CLMNPSZ]|C[cfos]|L[lmotu]|M[cen]|N[dlo]|P[cdefios]|S[ckmo]|Z[lps]|Any|Arabic|Armenian|Bengali|Common|"
    "Cyrillic|Devanagari|Georgian|Greek|Han|Hangul|Hebrew|Hiragana|Katakana|Latin|Tamil|Thai"
)
_ESCAPE = (
    rf"\\([aftnrvdDsSwW0x]|x\{{\w+\}}|[pP][CLMNPSZ]|[pP]\{{({_UNICODE_CLASSES})\}}|(?![<>])[ -/:-@\[-`{{-~])"
)
_ESCAPE_IN_A_CLASS, _ESCAPE_ELSEWHERE = re.compile(_ESCAPE), re.compile(rf"{_ESCAPE}|\\[AbBz]")
_ASCII_CLASSES = {
    rf"\{letter}": f"[[:{negation}{name}:]]"
    for name in ("digit", "space", "word")
    for letter, negation in ((name[0], ""), (name[0].upper(), "^"))
}


def foreign_part(pattern: str) -> str | None:
    """The first part that Go refuses, or reads as something else."""
    repeats = [1]  # For each open group, how often its most repeated part can occur.
    last, repeat = 1, ""
    inside: str | None = None  # What the open character class holds so far.
    for token in map(str, _TOKEN.findall(pattern)):
        if token[0] == "\\" and not (_ESCAPE_ELSEWHERE if inside is None else _ESCAPE_IN_A_CLASS).fullmatch(
            token
        ):
            return token
        if inside is not None:
            if token in ("[", "&&", "--", "~~"):
                return f"{token} inside [...]"
            is_closed = token.endswith("]") and token[0] not in "\\[" and inside + token not in ("]", "^]")
            inside = None if is_closed else inside + token
        elif counted := _REPEAT.fullmatch(token):
            if repeat and (token != "?" or _REPEAT.fullmatch(repeat) is None):
                return repeat + token
            repeat += token
            last *= int(counted[2] or counted[1] or 1)
            if last > _MAX_REPEATS:
                return f"{token}, which makes more than {_MAX_REPEATS} repeats"
        elif (token[0] == "(" and not _GROUP.fullmatch(token)) or (token[0] == "{" and len(token) > 1):
            return token
        else:
            last, repeat = repeats.pop() if token == ")" and len(repeats) > 1 else 1, ""
            if token[0] == "(" and token[-1] != ")":
                repeats.append(1)
            elif token == "[":
                inside = ""
        repeats[-1] = max(repeats[-1], last)
    return None


@functools.cache
def matcher(pattern: str) -> Callable[[str], object]:
    r"""Tells whether the pattern is found in a text. As in Go, \d, \s and \w match only ASCII."""
    from pydantic_core import SchemaError, SchemaValidator, core_schema

    with_ascii_classes = _TOKEN.sub(lambda token: _ASCII_CLASSES.get(token[0], token[0]), pattern)
    try:
        # pydantic's engine reads patterns as the API server does, and Python's own does not.
        return SchemaValidator(core_schema.str_schema(pattern=with_ascii_classes)).isinstance_python
    except SchemaError:
        return re.compile(pattern, re.ASCII).search  # The model chose Python's engine.
