"""The certificate with which replicas serve admission. They share it in a Secret, and renew it themselves.

Any replica may renew it, by compare-and-set. Each then adds it to the configuration's `caBundle`, beside the
one before it, and serves it only a round later. So the API server trusts whatever any replica serves.
"""

import asyncio
import base64
import contextlib
import datetime
import secrets
import ssl
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID

from bus.kube.client import Kube
from bus.model.admission import CONFIGURATION, name_of
from bus.model.errors import ApiError, Conflict, Refused
from bus.model.objects import Object, Ref, at_path
from bus.process import health, tls
from bus.telemetry.log import log

_LIFE, _RENEW_BEFORE = datetime.timedelta(days=365), datetime.timedelta(days=120)
_CLOCK_SKEW = datetime.timedelta(days=1)
_MOST_TRUSTED = 4
_UNTIL_TRUSTED = 1.0
"""The time that API servers get to see a change of the configuration."""
_PEM = serialization.Encoding.PEM


class _Pair(NamedTuple):
    certificate: x509.Certificate
    context: ssl.SSLContext


class _TurnedOff(Refused):
    """The configuration is gone or empty."""


class Certificates:
    def __init__(self, kube: Kube, reactor: str, every: float) -> None:
        self._kube, self._name, self._every = kube, name_of(reactor), every
        self._served: _Pair | None = None
        self._stored: tuple[Object, _Pair] | None = None
        """The Secret's data as it was last read."""
        self.is_ready = asyncio.Event()
        # Until there is a certificate, only the readiness probe calls, and it checks none.
        self.context = _pair_of(issue("localhost", _LIFE)).context
        self.context.sni_callback = self._choose

    def _choose(self, connection: ssl.SSLObject | ssl.SSLSocket, *_: object) -> None:
        if self._served:
            connection.context = self._served.context

    async def keep(self) -> None:
        """It also puts back what a `kubectl replace` or a GitOps tool has erased."""
        trusted = None
        while True:
            try:
                pair = await self._publish()
                if not self._served or pair is trusted:
                    self._served = pair
                    self.is_ready.set()
                trusted = pair
                health.set_problem("admission", "")
            except Conflict:
                continue  # Another replica was quicker.
            except ApiError as error:
                if isinstance(error, _TurnedOff):
                    # Nobody asks, and a pod that is never ready would hold up its rollout.
                    self.is_ready.set()
                if health.set_problem("admission", str(error)):
                    log.warning("cannot keep the certificate for admission", cause=str(error))
            await asyncio.sleep(self._every if self._served else 1)

    async def _publish(self) -> _Pair:
        configuration = await self._kube.get(ref := Ref(*CONFIGURATION, None, self._name)) or {}
        webhooks = configuration.get("webhooks") or []
        if not (service := webhooks and webhooks[0]["clientConfig"].get("service")):
            raise _TurnedOff(f"nothing is checked, since no {ref} names a Service: apply the manifests")
        pair = await self._current(service["namespace"], f"{service['name']}.{service['namespace']}.svc")
        needed = [each.certificate for each in (self._served, pair) if each]
        bundles = [_certificates_in(each["clientConfig"].get("caBundle")) for each in webhooks]
        if not all(certificate in bundle for bundle in bundles for certificate in needed):
            others = (each for bundle in bundles for each in bundle if each not in needed)
            kept = list(dict.fromkeys([*others, *needed]))[-_MOST_TRUSTED:]
            for webhook in webhooks:
                webhook["clientConfig"]["caBundle"] = _encoded(b"".join(c.public_bytes(_PEM) for c in kept))
            await self._kube.patch(configuration, {"webhooks": webhooks}, status=False)
            await asyncio.sleep(_UNTIL_TRUSTED)
        return pair

    async def _current(self, namespace: str, host: str) -> _Pair:
        if not (secret := await self._kube.get(ref := Ref("v1", "Secret", namespace, self._name))):
            raise Refused(f"there is no {ref}: apply the manifests")
        if not (pair := self._usable(secret, host)):
            secret = await self._kube.patch(secret, {"data": issue(host, _LIFE)}, status=False)
            log.info("made a certificate for admission", host=host)
            if not (pair := self._usable(secret, host)):
                raise Refused(f"the Secret {namespace}/{self._name} did not keep its certificate")
        return pair

    def _usable(self, secret: Object, host: str) -> _Pair | None:
        data = at_path(secret, "data") or {}
        try:
            if not self._stored or self._stored[0] != data:
                self._stored = data, _pair_of(data)
            certificate = (pair := self._stored[1]).certificate
            names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
        except (KeyError, ValueError, ssl.SSLError, x509.ExtensionNotFound):
            return None
        is_fresh = certificate.not_valid_before_utc < _now() < certificate.not_valid_after_utc - _RENEW_BEFORE
        return pair if is_fresh and x509.DNSName(host) in names else None


def _pair_of(data: Object) -> _Pair:
    pem, key = (base64.b64decode(data[name]) for name in ("tls.crt", "tls.key"))
    tls.present(context := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), pem, key)
    return _Pair(x509.load_pem_x509_certificate(pem), context)


def issue(host: str, life: datetime.timedelta) -> dict[str, str]:
    """The data of a Secret. The certificate signs itself, so there is no authority's key to keep."""
    key = ec.generate_private_key(ec.SECP256R1())
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, f"kubereactor {secrets.token_hex(8)}")])
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number())
        .not_valid_before(_now() - _CLOCK_SKEW)
        .not_valid_after(_now() + life)
        .add_extension(x509.SubjectAlternativeName([x509.DNSName(host)]), critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .sign(key, hashes.SHA256())
    )
    private = key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return {"tls.crt": _encoded(certificate.public_bytes(_PEM)), "tls.key": _encoded(private)}


def _certificates_in(bundle: str | None) -> list[x509.Certificate]:
    with contextlib.suppress(ValueError):
        return x509.load_pem_x509_certificates(base64.b64decode(bundle or ""))
    return []


def _encoded(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _now() -> datetime.datetime:
    return datetime.datetime.now(datetime.UTC)
