"""The API server's address and our credentials, loaded by the official client."""

import dataclasses
import os
import ssl
import time
from pathlib import Path
from typing import Any

from bus.model.errors import Unavailable, UserError

_RELOAD_AFTER = 60.0


@dataclasses.dataclass(frozen=True)
class Credentials:
    server: str
    authorization: str
    request_options: dict[str, Any]
    loaded_at: float

    @property
    def stale(self) -> bool:
        """Tokens and certificates rotate on disk."""
        return time.monotonic() - self.loaded_at > _RELOAD_AFTER


def require_configuration() -> None:
    """~/.kube/config is never used unasked, since reactors delete things."""
    if paths := os.environ.get("KUBECONFIG"):
        if not any(Path(path).expanduser().is_file() for path in paths.split(os.pathsep)):
            raise UserError(f"KUBECONFIG={paths}: no such file")
    elif not os.environ.get("KUBERNETES_SERVICE_HOST"):
        raise UserError(
            "KUBECONFIG is not set and this is not a pod; `kubereactor sandbox` prints one to try"
        )


def import_client() -> None:
    """It takes half a second, so callers do it in a thread and only when a call needs it."""
    import aiohttp  # noqa: F401
    import kubernetes.aio.config  # noqa: F401


async def load() -> Credentials:
    from kubernetes.aio import client, config

    loaded = client.Configuration()
    path = os.environ.get("KUBECONFIG")
    try:
        if path:
            await config.load_kube_config(path, client_configuration=loaded, persist_config=False)
        else:
            config.load_incluster_config(client_configuration=loaded)
        tls = ssl.create_default_context(cafile=loaded.ssl_ca_cert)
        if loaded.cert_file:
            tls.load_cert_chain(loaded.cert_file, loaded.key_file)
    except Exception as error:
        # Only the first line: a YAML error goes on to quote the file, tokens included.
        cause = str(error).partition("\n")[0]
        source = f"KUBECONFIG={path}" if path else "the pod's service account"
        raise Unavailable(f"{source} cannot be loaded: {cause}", reason="Configuration") from None
    # Like Go's clients; the strict mode of newer Pythons refuses the authorities of older clusters.
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if not loaded.verify_ssl:
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    options = {"ssl": tls, "server_hostname": loaded.tls_server_name, "proxy": loaded.proxy}
    return Credentials(
        loaded.host.rstrip("/"), loaded.api_key.get("BearerToken", ""), options, time.monotonic()
    )
