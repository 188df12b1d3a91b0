"""Which failures have the same cause. It only groups them for people; no handling depends on it."""

import collections
import re
from collections.abc import Iterable

_COMPARED = 1000
_ANY = "*"
_PARTICULARS = re.compile(
    r"""
    \b(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun),?\ (?:\d+\ )?[A-Z][a-z]{2}\b  # the words of a date
    | (?<=\b[Nn]amespace\ )"[^"]*"                                  # as the API server names objects
    | (?<=\w\ )"[^"]*"(?=\ (?:is\ forbidden|is\ invalid|not\ found|already\ exists|:))
    | (?<=\ )"[^"]*"(?=:\ the\ object\ has\ been\ modified)
    """,
    re.VERBOSE,
)
_REFERENCE = re.compile(r"\b([A-Z][A-Za-z0-9]{1,62}) [a-z0-9-]{1,63}/[^\s,;]+")
_WORD = re.compile(r"\w+(?:[-.:+]\w+)*")
_NUMBER_OR_ID = re.compile(r"(?<![A-Za-z])\d|\d$|^[a-f0-9]{8,}$|\d[a-z]+\d|-\w*\d")
_FRAME = re.compile(r'^[ |]+File "(.+)", line \d+, in (.+)$', re.MULTILINE)
_OUR_FILE = re.compile(r"/bus/(backends/)?\w+/\w+\.py$")


def pattern(cause: str, names: Iterable[str | None] = ()) -> str:
    """The cause without numbers, ids, times, references to objects, and words made from these names."""
    text = cause
    own = sorted(filter(None, names), key=len, reverse=True)
    for name in own:
        if len(name) > 253 or not _WORD.fullmatch(name):
            text = text.replace(name, _ANY)
    text = _REFERENCE.sub(rf"\1 {_ANY}", _PARTICULARS.sub(_ANY, text[:_COMPARED]))
    marks = [f"-{name.replace('.', '-')}-" for name in own]

    def general(match: re.Match[str]) -> str:
        parts = f"-{match[0].replace('.', '-').replace(':', '-')}-"
        return _ANY if _NUMBER_OR_ID.search(match[0]) or any(each in parts for each in marks) else match[0]

    return _WORD.sub(general, text)


def place(traceback: str) -> str:
    """The innermost function outside kubereactor, with its file. It has no line, which an edit would move."""
    theirs = (each for each in _FRAME.finditer(traceback) if not _OUR_FILE.search(each[1]))
    last = collections.deque(theirs, maxlen=1)
    return f"{last[0][2]} in {last[0][1].rpartition('/')[2]}" if last else ""
