"""The secrets of hooks, and whether a request proves that it knows one."""

import hashlib
import hmac
import re
from collections.abc import Iterable
from pathlib import Path

from bus.gateway.refusal import not_now
from bus.model.errors import UserError
from bus.model.masking import MASK
from bus.telemetry.log import log

NAME = r"[a-z0-9](?:[-a-z0-9]{0,38}[a-z0-9])?"
"""Of a reactor or a hook."""
_FILE_NAME = re.compile(rf"{NAME}\.{NAME}")
_SHORTEST_ADVISED = 16


class Secrets:
    """Those of one hook. Any of them is accepted, so that a sender can move from one to the next."""

    def __init__(self, texts: Iterable[str] = ()) -> None:
        # Longest first, so that none is left half masked because another is a part of it.
        self.texts = sorted(set(texts), key=len, reverse=True)

    def __bool__(self) -> bool:
        return bool(self.texts)

    def accept_token(self, authorization: str) -> bool:
        scheme, _, token = authorization.partition(" ")
        return scheme.lower() == "bearer" and _is_among(token.strip(), self.texts)

    def hide(self, text: str) -> str:
        for secret in self.texts:
            text = text.replace(secret, MASK)
        return text


class Signing:
    """A body's signatures, made as it arrives, so that one too large to keep can still prove its sender."""

    def __init__(self, secrets: Secrets) -> None:
        self._digests = [hmac.new(text.encode(), digestmod="sha256") for text in secrets.texts]

    def add(self, chunk: bytes) -> None:
        for digest in self._digests:
            digest.update(chunk)

    def gives(self, signature: str) -> bool:
        return _is_among(signature.strip().lower(), (f"sha256={each.hexdigest()}" for each in self._digests))


def _is_among(given: str, valid: Iterable[str]) -> bool:
    """Digests are compared, so that the time does not depend on a secret's length either."""
    digest = hashlib.sha256(given.encode(errors="surrogateescape")).digest()
    return sum(hmac.compare_digest(digest, hashlib.sha256(each.encode()).digest()) for each in valid) > 0


class SecretsFolder:
    """Has a file `<reactor>.<hook>` for each hook. It is read for each request, so edits count at once."""

    def __init__(self, path: str) -> None:
        if not path:
            raise UserError("KUBEREACTOR_GATEWAY_SECRETS is not set: name a folder of files <reactor>.<hook>")
        self._path = Path(path)
        try:
            # The hidden entries of a mounted Secret are the kubelet's.
            self._at_start = sorted(p.name for p in self._path.iterdir() if not p.name.startswith("."))
        except OSError as error:
            raise UserError(f"KUBEREACTOR_GATEWAY_SECRETS={path}: {error.strerror}") from error
        self._warned: set[str] = set()

    def hooks_at_start(self) -> list[str]:
        """Also warns of files that no request can use."""
        hooks = []
        for name in self._at_start:
            if _FILE_NAME.fullmatch(name) and (self._path / name).is_file():
                hooks.append(name.replace(".", "/"))
            else:
                log.warning("ignoring what is not a file named <reactor>.<hook>", file=name)
        return hooks

    def read(self, hook: str) -> Secrets:
        """`hook` is two valid names with a slash between. Raises Refusal if its file is unreadable."""
        file = self._path / hook.replace("/", ".")
        try:
            lines = file.read_text("utf-8-sig").split("\n") if file.is_file() else []
        except OSError as error:
            raise not_now(f"{file}: {error.strerror}") from error
        except UnicodeError:
            # The cause is dropped, since it holds the file's content.
            raise not_now(f"{file} is not UTF-8 text") from None
        secrets = Secrets(filter(None, map(str.strip, lines)))
        if secrets and len(secrets.texts[-1]) < _SHORTEST_ADVISED and hook not in self._warned:
            self._warned.add(hook)
            log.warning(f"a secret of under {_SHORTEST_ADVISED} characters can be guessed", hook=hook)
        return secrets
