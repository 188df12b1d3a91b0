"""What a request needs in order to be accepted, kept fresh as tokens and certificates rotate."""

import asyncio
import base64
import copy
import dataclasses
import importlib
import ssl
import time
from pathlib import Path
from urllib.parse import quote

from bus.kube import oidc, plugin
from bus.kube.kubeconfig import ClusterAndUser, User
from bus.model.errors import Unavailable, UserError
from bus.model.objects import Object
from bus.process.tls import present
from bus.telemetry.log import log

_RELOAD_AFTER = 60.0


@dataclasses.dataclass(frozen=True, repr=False)
class Credentials:
    headers: list[tuple[str, str]]
    tls: ssl.SSLContext | bool
    good_until: float
    """On the wall clock, as a plugin's expiry is."""


class SignIn:
    """Stays with one cluster and user, whatever happens to the kubeconfig."""

    def __init__(self, target: ClusterAndUser, timeout: float) -> None:
        self._target, self._timeout = target, timeout
        self._current: Credentials | None = None
        self._issued: plugin.Issued | None = None
        self._provider: Object | None = None
        self._tls: tuple[tuple[bytes, ...], ssl.SSLContext] | None = None
        self._warned = ""

    def current(self) -> Credentials | None:
        """None when it is time to `load`."""
        return self._current if self._current and time.time() < self._current.good_until else None

    def refused(self, credentials: Credentials) -> None:
        if credentials is self._current:
            self._current = self._issued = None

    async def load(self) -> Credentials:
        """Raises Unavailable: no request is ever sent without the credentials that were configured."""
        await self._renew_target()
        try:
            self._current = await self._credentials()
        except (UserError, OSError, ValueError) as error:
            target = self._target
            who = f"user {target.user_name!r} of KUBECONFIG" if target.files else "the pod's service account"
            raise Unavailable(f"cannot sign in as {who}: {error}", reason="Configuration") from error
        return self._current

    async def _renew_target(self) -> None:
        try:
            # A kubeconfig with many clusters takes a while to parse.
            renewed = await asyncio.to_thread(self._target.renewed)
        except UserError as error:
            if str(error) != self._warned:
                log.warning("the kubeconfig changed; keeping what was read before", cause=str(error))
            self._warned = str(error)
            return
        if renewed.user != self._target.user:
            self._issued = self._provider = None
        self._target, self._warned = renewed, ""

    async def _credentials(self) -> Credentials:
        cluster, user = self._target.cluster, self._target.user
        is_tls = cluster.server.lower().startswith("https:")
        authority = certificate = key = b""
        if is_tls:
            authority = _pem(
                "certificate-authority", cluster.certificate_authority_data, cluster.certificate_authority
            )
            certificate = _pem("client-certificate", user.client_certificate_data, user.client_certificate)
        if certificate:
            key = _pem("client-key", user.client_key_data, user.client_key)
        good_until = time.time() + _RELOAD_AFTER
        if user.auth_provider and user.auth_provider.get("name") == "oidc":
            token, expires = oidc.id_token(user.auth_provider)
            authorization, good_until = f"Bearer {token}", min(good_until, expires)
        else:
            authorization = await self._authorization(user)
        # As in kubectl, a plugin is asked only if the user has no other credentials.
        if user.plugin and not authorization and not certificate:
            if not self._issued or self._issued.expired:
                self._issued = await plugin.run(user.plugin, cluster, authority, self._timeout)
            issued = self._issued
            authorization = f"Bearer {issued.token}" if issued.token else ""
            certificate = (issued.client_certificate_data or "").encode()
            key = (issued.client_key_data or "").encode()
            if issued.expiration_timestamp:
                good_until = min(good_until, issued.expiration_timestamp.timestamp())
        headers = [(name, value) for name, value in _headers(authorization, user) if value]
        for name, value in headers:
            if not value.isprintable():
                raise UserError(f"the value for {name} holds a line break or another control character")
        return Credentials(
            headers, self._context(authority, certificate, key) if is_tls else True, good_until
        )

    async def _authorization(self, user: User) -> str:
        if user.auth_provider and user.auth_provider.get("name") == "gcp":
            # The client writes a refreshed token into this copy, which is kept for the next load.
            self._provider = self._provider or copy.deepcopy(user.auth_provider)
            return await _ask_provider(self._provider, self._target.cluster.server, self._timeout)
        if token := _token(user):
            return f"Bearer {token}"
        if user.username or user.password:
            return "Basic " + base64.b64encode(f"{user.username}:{user.password}".encode()).decode()
        if user.auth_provider and not (
            user.plugin or user.client_certificate or user.client_certificate_data
        ):
            raise UserError(f"the auth-provider {user.auth_provider.get('name')} is not supported; use exec")
        return ""

    def _context(self, authority: bytes, certificate: bytes, key: bytes) -> ssl.SSLContext:
        """The same object while nothing rotated, since a new one means new connections."""
        if self._tls and self._tls[0] == (authority, certificate, key):
            return self._tls[1]
        tls = ssl.create_default_context(cadata=authority.decode("ascii", "ignore") or None)
        # Like Go's clients; the strict mode of newer Pythons refuses the authorities of older clusters.
        tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if self._target.cluster.insecure_skip_tls_verify:
            tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
        if certificate:
            _present(tls, self._target.user, certificate, key)
        self._tls = (authority, certificate, key), tls
        return tls


def _pem(field: str, data: str, path: str) -> bytes:
    if data or not path:
        try:
            return base64.b64decode(data)
        except ValueError:
            raise UserError(f"{field}-data is not base64") from None
    if not (content := Path(path).read_bytes()):
        raise UserError(f"{path} is empty")
    return content


def _present(tls: ssl.SSLContext, user: User, certificate: bytes, key: bytes) -> None:
    try:
        if user.client_certificate and not (user.client_certificate_data or user.client_key_data):
            # No copy is made, since a pod may have nowhere to write one.
            tls.load_cert_chain(user.client_certificate, user.client_key or None, password="")
        else:
            present(tls, certificate, key)
    except ssl.SSLError as error:
        raise UserError(f"the client certificate and key are not a pair in PEM: {error}") from error


def _token(user: User) -> str:
    """The file comes first, since that is what rotates."""
    if not user.token_file:
        return user.token.strip()
    try:
        if token := Path(user.token_file).read_text().strip():
            return token
        raise UserError(f"{user.token_file} is empty")
    except (OSError, UserError):
        if user.token:
            return user.token.strip()
        raise


def _headers(authorization: str, user: User) -> list[tuple[str, str]]:
    return [
        ("Authorization", authorization),
        ("Impersonate-User", user.as_user),
        ("Impersonate-Uid", user.as_uid),
        *(("Impersonate-Group", group) for group in user.as_groups),
        *(
            (f"Impersonate-Extra-{quote(key, safe='')}", value)
            for key, values in user.as_user_extra.items()
            for value in values
        ),
    ]


async def _ask_provider(provider: Object, server: str, timeout: float) -> str:
    """The official client takes half a second and 30 MB to import, so only those who need it pay."""
    await asyncio.to_thread(importlib.import_module, "kubernetes.aio.config")
    from kubernetes.aio import client, config

    only_this = {
        "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
        "clusters": [{"name": "it", "cluster": {"server": server}}],
        "users": [{"name": "it", "user": {"auth-provider": provider}}],
    }
    loaded = client.Configuration()
    try:
        async with asyncio.timeout(timeout):
            await config.load_kube_config_from_dict(only_this, "it", loaded)
    except Exception as error:
        cause = str(error).partition("\n")[0] or type(error).__name__
        raise UserError(f"the auth-provider {provider['name']} failed: {cause}") from error
    return str(loaded.api_key["BearerToken"])
