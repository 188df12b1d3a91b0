"""Where NATS is and how to sign in, from the environment."""

import dataclasses
import os
import re
import ssl
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlsplit

from bus.model.errors import UserError
from bus.model.keys import token


@dataclasses.dataclass(frozen=True)
class Address:
    urls: list[str]
    credentials: dict[str, Any]
    inbox_prefix: str
    jetstream_api: str

    @classmethod
    def from_environment(cls) -> Self:
        urls = [url.strip() for url in os.environ.get("NATS_URL", "").split(",") if url.strip()]
        if not urls:
            raise UserError("NATS_URL is not set; `kubereactor sandbox` starts a server and prints one")
        urls = [url if "://" in url else f"nats://{url}" for url in urls]
        if not all(map(_is_valid, urls)):
            raise UserError(
                "NATS_URL is not valid: expected nats://HOST:PORT, or several with commas between"
            )
        credentials: dict[str, Any] = {
            "user": os.environ.get("NATS_USER"),
            "password": os.environ.get("NATS_PASSWORD"),
            "token": os.environ.get("NATS_TOKEN"),
            "user_credentials": _file("NATS_CREDS"),
            "tls": _tls(),
        }
        # Replies come to an inbox named after the user, so that permissions can keep them from other users.
        user = credentials["user"] or (urlsplit(urls[0]).password and urlsplit(urls[0]).username)
        inbox_prefix = f"_INBOX.{token(user)}" if user else "_INBOX"
        given = {key: value for key, value in credentials.items() if value}
        return cls(urls, given, inbox_prefix, _jetstream_api())

    def __str__(self) -> str:
        """Without credentials."""
        return ", ".join(urlsplit(url).netloc.rpartition("@")[2] for url in self.urls)


def _is_valid(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("nats", "tls", "ws", "wss") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False


def _jetstream_api() -> str:
    domain = os.environ.get("NATS_JETSTREAM_DOMAIN", "").strip()
    if not re.fullmatch(r"[^\s.*>]{0,255}", domain):
        raise UserError(f"NATS_JETSTREAM_DOMAIN={domain!r}: expected a name without spaces, dots, * or >")
    return f"$JS.{domain}.API" if domain else "$JS.API"


def _file(variable: str) -> str | None:
    path = os.environ.get(variable) or None
    if path and not Path(path).is_file():
        raise UserError(f"{variable}={path}: no such file")
    return path


def _tls() -> ssl.SSLContext | None:
    authority, certificate, key = _file("NATS_CA"), _file("NATS_CERT"), _file("NATS_KEY")
    if not authority and not certificate:
        return None
    try:
        context = ssl.create_default_context(cafile=authority)
        if certificate:
            context.load_cert_chain(certificate, key)
    except OSError as error:
        raise UserError(f"NATS_CA, NATS_CERT or NATS_KEY cannot be loaded: {error}") from error
    # Like Go's clients. The strict mode of Python 3.13 refuses many private authorities for their form alone.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context
