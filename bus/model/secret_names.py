"""Which names announce a secret, and which only point to one or measure one."""

import functools
import re

_WORDS = (
    *("passw(?:or)?d", "passphrase", "secret", "token", "credential", "authorization"),
    *("api[-_.]?key", "private[-_.]?key", "access[-_.]?key"),
)
WORDS = "|".join(_WORDS)
"""A pattern for text that has been through `folded`."""

_ANY_WORD = re.compile(WORDS)
_EACH_WORD = [re.compile(word) for word in _WORDS]
_POINTERS = (
    *("name", "namespace", "ref", "refs", "file", "path", "dir", "url", "uri"),
    *("pullsecrets", "-tokens", "_tokens"),
)
_ENDS_AS_SECRET = re.compile(rf"(?:{WORDS}|pass|pin|cvv|otp)[-_.]?\d*$")
_COUNTS_TOKENS = re.compile(r"(?:max|min|num|per)[-_.]?token$")
_WORD_OF_NAME = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_QUANTITY_WORDS = """
    tokens max maximum min minimum num count total limit budget quota size len length bytes bits rate ratio
    percent per burst capacity cost price usage used input output threshold window ttl timeout interval period
    duration delay lifetime lifespan validity age expiry expire expires expiration time timestamp at ms millis
    milliseconds sec secs second seconds minute minutes hour hours day days weeks months years retries
    attempts replicas port mode version revision generation index id ids uid gid rounds iterations weight
"""
_QUANTITIES = frozenset(_QUANTITY_WORDS.split())
_LONGEST_NAME = 100
_CREDENTIALS = frozenset(["pass", "pw", "pin", "pat", "auth", "creds", "authorization", "cookie", "jwt"])
_CREDENTIAL_ENDINGS = (
    *("password", "passwd", "passphrase", "secret", "token", "credential", "credentials"),
    *("apikey", "privatekey", "accesskey", "secretkey"),
)
_KEY_WORDS = """
    api private access secret signing encryption license licence master auth app ssh tls client account
    session subscription routing integration shared hmac admin
"""
_KINDS_OF_KEY = frozenset(_KEY_WORDS.split())
_ENCODINGS = frozenset(["b", "base", "hex", "pem", "json", "value", "data", "string"])
_OTHER_WORDS = """
    page next continue continuation pagination sync resume idempotency cursor max min num per eos bos pad unk
    existing pull automount use enable skip require first second
"""
_NOT_CREDENTIALS = frozenset(_OTHER_WORDS.split())
"""Before the last word of a name, they make it a bookmark, a quantity, a reference or a switch."""
_PUBLIC_WORDS = """
    user username login email host hostname hosts server servers address addr port database db dbname schema
    name namespace region zone bucket type provider driver engine protocol scheme sslmode mode version id
    project tenant domain realm issuer audience cluster context channel topic crt cert certificate ca pub
    endpoint kind
"""
_PUBLIC_PARTS = frozenset(_PUBLIC_WORDS.split())


def folded(text: str) -> str:
    """In lower case, with each character at its old position. Searching this is far faster than `re.I`."""
    if not text.isascii():
        text = text.replace("\u0130", "i").replace("\u0131", "i").replace("\u017f", "s")
    return text.lower()


def is_harmless(name: str) -> bool:
    """Whether a name only points to a secret, as `secretName` does, or merely contains one of the words."""
    name = folded(name)
    return name.endswith(_POINTERS) or "tokenizer" in name


def mentions_secret(lowered: str) -> bool:
    """Whether folded text holds one of the words."""
    if len(lowered) <= _LONGEST_NAME:
        return _ANY_WORD.search(lowered) is not None
    # One at a time is several times faster on long text.
    return any(word.search(lowered) for word in _EACH_WORD)


def looks_secret(name: str) -> bool:
    return mentions_secret(folded(name)) and not is_harmless(name)


def is_quantity(name: str) -> bool:
    """Whether the name looks secret but measures something, as `maxTokens` and `tokenTTLSeconds` do."""
    name = name[-_LONGEST_NAME:]
    return _meaning(name)[0] and looks_secret(name)


def is_secret_number(name: str, number: float) -> bool:
    """For a number under a secret-looking name, or under any name inside one.

    The name decides if it can. Under one that does not, such as `tokenRefill`, only a whole number of four
    digits or more could be a secret.
    """
    quantity, secret = _meaning(name[-_LONGEST_NAME:])
    return secret or (not quantity and abs(number) >= 1000 and number % 1 == 0)


@functools.lru_cache(maxsize=4096)
def _meaning(name: str) -> tuple[bool, bool]:
    """Whether it names a quantity, and whether it names the secret itself."""
    lowered = folded(name)
    if _ENDS_AS_SECRET.search(lowered):
        counts = bool(_COUNTS_TOKENS.search(lowered))
        return counts, not counts
    return not _QUANTITIES.isdisjoint(map(str.lower, _WORD_OF_NAME.findall(name))), False


def is_credential(name: str) -> bool:
    """Whether a name plainly stands for a credential itself, as `DB_PASS` does and `secretId` does not."""
    return _is_credential(name[-_LONGEST_NAME:])


@functools.lru_cache(maxsize=4096)
def _is_credential(name: str) -> bool:
    words = _words_of(name)
    while words and words[-1] in _ENCODINGS:
        words.pop()
    if not words or is_harmless(name) or not _NOT_CREDENTIALS.isdisjoint(words[-3:-1]):
        return False
    if words[-1] in ("key", "keys"):
        return len(words) > 1 and words[-2] in _KINDS_OF_KEY
    if words[-1] == "pwd":
        # Alone, it is the shell's working directory.
        return name not in ("PWD", "OLDPWD")
    return words[-1] in _CREDENTIALS or words[-1].endswith(_CREDENTIAL_ENDINGS)


def is_password(name: str) -> bool:
    """Whether even a plain word under this name is a credential. One under `secret` may name a Secret."""
    return is_credential(name) and any("pass" in word or word in ("pwd", "pw") for word in _words_of(name))


def is_public_part(name: str) -> bool:
    """Whether an entry of a Secret says only who or where, as `username`, `host` and `ca.crt` do."""
    words = _words_of(name)
    return bool(words) and words[-1] in _PUBLIC_PARTS and not is_credential(name)


def _words_of(name: str) -> list[str]:
    return [word.lower() for word in _WORD_OF_NAME.findall(name[-_LONGEST_NAME:])]
