"""What the shape of a text says: that it is a credential, that it may be one, or that it is plain words.

Every pattern here takes linear time, since anyone with access to a namespace can write the text.
"""

import functools
import re
from collections.abc import Iterator

from bus.model.secret_names import is_password

TOKEN = re.compile(r"[^\s\"'`,;:=&?/\\|()\[\]{}<>*]++")
"""A run of characters between the separators of prose, URLs, JSON and command lines."""

_KEY_BEGINS = re.compile(r"-----BEGIN [A-Z0-9 ]{0,40}PRIVATE KEY(?: BLOCK)?-----")
_KEY_ENDS = "-----END "
# "-----BEGIN " in base64, as in a kubeconfig's client-key-data.
_ENCODED_PEM = re.compile(r"LS0tLS1CRUdJTi[A-Za-z0-9+/]++={0,2}")
_ENCODED_PRIVATE = ("UFJJVkFURSBL", "SVZBVEUgS0VZ", "UklWQVRFIEtF")
"""The words PRIVATE KEY, at each of the three offsets that base64 can give them."""
_URL = re.compile(r"://(?P<authority>[^\s/\"<>\\]*+)(?P<rest>[^\s\"'<>\\]*+)")
_PASSWORD_WITH_SLASH = re.compile(r"[^:@/]{0,100}+:(?!\d{1,5}/|\$)(?P<value>[^@]{1,200}+)@(?!sha256:)")
_WITHOUT_USERS = ("abfs://", "abfss://", "wasb://", "wasbs://")
"""Azure's storage puts the container before the @."""
_QUERY_CREDENTIAL = re.compile(
    r"[?&;#](?:[\w.-]{0,30}[-_.])?(?:sig|signature|key|code|auth|jwt|sas|(?P<password>pass|pwd))"
    r"=(?P<value>[^&;#]++)",
    re.IGNORECASE,
)
_HOOK_PATH = re.compile(
    r"/(?:services(?=/T[A-Z0-9]+/B)|api/webhooks|webhookb2|workflows(?=/T[A-Z0-9]+/)|triggers(?=/[TE][A-Z0-9]+/))"
    r"/(?P<value>[^?#]++)|/bot(?P<bot>\d{5,}:[\w-]{20,})"
)
"""The incoming webhooks of Slack, Discord, Teams and Telegram, whose path is their password."""
_URL_WITH_MORE = re.compile(rb'://[^\s"@=/:]*+(?:[@=/]|:[^"])')
"""Not the `containerd://` and a digest that every running pod has."""
_USUAL_USERS = frozenset(["git", "root", "admin", "user", "postgres", "anonymous"])
_SHORT_PASSWORD = re.compile(
    r"(?<![\w.-])(?P<name>[\w.-]{1,60}?(?:ass|ASS|wd|WD)\d{0,2}+)(?P<sign>=| (?!-))"
    r"""(?=(?P<value>"[^"\n]{1,200}+"|'[^'\n]{1,200}+'|[^\s"';&]{1,200}+))"""
)
_SHORT_WORDS = ("ass", "ASS", "wd", "WD")
"""The end of `DB_PASS` or `MYSQL_PWD`. The list of words in `secret_names` has only the long forms."""
_SHORT_WORD_IN_TEXT = re.compile(rf"(?:{'|'.join(_SHORT_WORDS)})\d{{0,2}}+[= ]")
_SHORT_WORDS_IN_JSON = [
    re.compile(word.encode() + rb'\d{0,2}+(?<!Class)(?:[= ]|"[:,]")') for word in _SHORT_WORDS
]
"""A pattern each, since one that starts with fixed text is found several times faster."""

_PIECE = re.compile(r"[A-Z]{2,}s(?![a-z])|[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+|[^\W\d_]+|.", re.DOTALL)
_UNSPEAKABLE = re.compile(r"[b-df-hj-np-tv-xz]{6}|q[^u\W]\w{4}")
_TIME_OR_NUMBER = re.compile(r"[-+$#]?\d{1,5}(?:\.\d{1,6}){0,3}[A-Za-z%]{0,3}|\d{4}-\d\d-\d\d(?:T\d\d)?")
_COMMON_SETTING = re.compile(
    r"true|false|yes|no|on|off|none|auto|always|never|enabled|disabled|trace|debug|info|warn|warning|error|fatal"
    r"|json|text|prod|production|staging|dev|development|test|-?\d{1,4}(?:\.\d{1,3})?(?:ms|[smhdkg%]|[kmg]i)?",
    re.IGNORECASE,
)
_LONGEST_WORD, _LONGEST_PART, _LONGEST_NUMBER = 16, 48, 5
_SHORTEST_RANDOM = 16


def credential_spans(text: str) -> list[tuple[int, int]]:
    """Where it holds a PEM private key, a URL's credentials or a `DB_PASS=`, in order. Spans may overlap."""
    spans = list(_assigned_passwords(text)) if _SHORT_WORD_IN_TEXT.search(text) else []
    if "://" in text or "PRIVATE KEY" in text or "LS0tLS1" in text:
        spans += (*_private_keys(text), *_url_credentials(text))
    return sorted(spans)


def is_password_under(name: str, value: str) -> bool:
    """Whether the name announces a password, and the value is no switch, count or reference to a variable."""
    return bool(value) and is_password(name) and not is_common_setting(value) and not value.startswith("$")


def _assigned_passwords(text: str) -> Iterator[tuple[int, int]]:
    for match in _SHORT_PASSWORD.finditer(text):
        start, end = match.span("value")
        if text[start] in "\"'":
            start, end = start + 1, end - 1
        is_assigned = match["sign"] == "=" or match["name"].startswith("--")
        if is_assigned and is_password_under(match["name"], text[start:end]):
            yield start, end


def may_hold_credentials(encoded: bytes) -> bool:
    """A cheap test on JSON text for `credential_spans`."""
    if b"PRIVATE KEY" in encoded or b"LS0tLS1" in encoded or b":\\/\\/" in encoded:
        return True
    for pattern in _SHORT_WORDS_IN_JSON:
        if pattern.search(encoded):
            return True
    return _URL_WITH_MORE.search(encoded) is not None


def _private_keys(text: str) -> Iterator[tuple[int, int]]:
    position = 0
    while begin := _KEY_BEGINS.search(text, position):
        # A key that was cut short is still most of a key.
        position = end if (end := text.find(_KEY_ENDS, begin.end())) >= 0 else len(text)
        if text[begin.end() : position].strip():
            yield begin.end(), position
    for match in _ENCODED_PEM.finditer(text):
        if any(words in match[0] for words in _ENCODED_PRIVATE):
            yield match.span()


def _url_credentials(text: str) -> Iterator[tuple[int, int]]:
    position = 0
    while url := _URL.search(text, position):
        start, (rest, end) = url.start("authority"), url.span("rest")
        # A URL can hold another, as a redirect or in a list with commas.
        end = position = inner if (inner := text.find("://", start, end)) >= 0 else end
        yield from _credentials_of(text, start, min(rest, end), end)


def _credentials_of(text: str, start: int, rest: int, end: int) -> Iterator[tuple[int, int]]:
    at = text.rfind("@", start, rest)
    if at > start and not text.startswith("@sha256:", at) and not text.endswith(_WITHOUT_USERS, 0, start):
        user, colon, password = text[start:at].partition(":")
        if password:
            yield start + len(user) + len(colon), at
        # A token often stands where a user would: alone, or before a password that is only a filler.
        if user and (is_random(user) if password else user not in _USUAL_USERS):
            yield start, start + len(user)
    elif slashed := _PASSWORD_WITH_SLASH.match(text, start, end):
        yield slashed.span("value")
    if hook := _HOOK_PATH.match(text, rest, end):
        yield hook.span("value" if hook["value"] else "bot")
    for parameter in _QUERY_CREDENTIAL.finditer(text, rest, end):
        if parameter["password"] or not is_plain(parameter["value"]):
            yield parameter.span("value")


def is_plain(text: str) -> bool:
    """Whether it is all words, small numbers and names made of those, such as `/data/run-2` or `llama3`."""
    return all(is_plain_token(token[0]) for token in TOKEN.finditer(text))


def is_plain_token(token: str) -> bool:
    token = token.rstrip(".!").lstrip("#")
    return bool(_TIME_OR_NUMBER.fullmatch(token)) or all(
        len(part) <= _LONGEST_PART and _is_plain_part(part) for part in re.split(r"[-_.@]", token)
    )


@functools.lru_cache(maxsize=4096)
def _is_plain_part(part: str) -> bool:
    if not any(map(str.isascii, part)):
        # Credentials are written in ASCII, and some scripts have no spaces between their words.
        return True
    pieces = _PIECE.findall(part)
    numbers = [piece for piece in pieces if piece.isdecimal()]
    words = [piece for piece in pieces if piece.isalpha()]
    if len(numbers) + len(words) < len(pieces):
        return len(part) <= 3
    return (
        all(len(number) <= _LONGEST_NUMBER for number in numbers)
        and all(len(word) <= _LONGEST_WORD and not _UNSPEAKABLE.search(word.lower()) for word in words)
        # Random text changes between cases and digits every two or three characters.
        and (len(pieces) <= 2 or len(part) <= 6 or (len(numbers) <= 1 and len(part) >= 3.5 * len(pieces)))
    )


def is_common_setting(text: str) -> bool:
    """Whether it is a switch, a log level or a small quantity: one of so few values that it is no secret."""
    return _COMMON_SETTING.fullmatch(text) is not None


def is_random(token: str) -> bool:
    """Whether it looks generated, and is long enough that a stretch of it cannot turn up by chance."""
    return len(token) >= _SHORTEST_RANDOM and not is_plain(token)
