"""Runs a kubeconfig's exec plugin. The official client hides its failure and waits for it for ever."""

import asyncio
import base64
import contextlib
import datetime
import os
import signal
import threading
import time
from typing import Annotated, Literal

import msgspec

from bus.kube.kubeconfig import ClusterEntry, Plugin
from bus.model.errors import UserError
from bus.model.objects import Object

_CONFIG_EXTENSION = "client.authentication.k8s.io/exec"
_SHOWN_BYTES = 1000


class Issued(msgspec.Struct, frozen=True, rename="camel"):
    token: str | None = None
    client_certificate_data: str | None = None
    client_key_data: str | None = None
    expiration_timestamp: Annotated[datetime.datetime, msgspec.Meta(tz=True)] | None = None

    @property
    def expired(self) -> bool:
        return self.expiration_timestamp is not None and self.expiration_timestamp.timestamp() <= time.time()


class _Answer(msgspec.Struct, rename="camel"):
    api_version: str
    kind: Literal["ExecCredential"]
    status: Issued


async def run(plugin: Plugin, cluster: ClusterEntry, authority: bytes, timeout: float) -> Issued:
    """Raises UserError with what the plugin wrote to stderr. Its stdout is never shown."""
    try:
        if plugin.interactive_mode == "Always":
            raise UserError("needs a terminal (interactiveMode: Always), and is given none")
        return _issued(await _output(plugin, _request(plugin, cluster, authority), timeout), plugin)
    except UserError as error:
        raise UserError(f"the exec plugin {plugin.command} {error}") from error


def _request(plugin: Plugin, cluster: ClusterEntry, authority: bytes) -> Object:
    spec: Object = {"interactive": False}
    if plugin.provide_cluster_info:
        configs = (
            each.get("extension") for each in cluster.extensions if each.get("name") == _CONFIG_EXTENSION
        )
        about = {
            "server": cluster.server,
            "tls-server-name": cluster.tls_server_name,
            "insecure-skip-tls-verify": cluster.insecure_skip_tls_verify,
            "certificate-authority-data": base64.b64encode(authority).decode(),
            "proxy-url": cluster.proxy_url,
            "disable-compression": cluster.disable_compression,
        }
        spec["cluster"] = {key: value for key, value in about.items() if value}
        spec["cluster"]["config"] = next(configs, None)
    return {"kind": "ExecCredential", "apiVersion": plugin.api_version, "spec": spec}


class _Stderr:
    """Passes on what a plugin says at once, since it may be a device code that a person must enter.

    A child of the plugin, such as a browser, can keep the pipe open. So it is read in a thread of its own,
    and signing in does not wait for its end.
    """

    def __init__(self) -> None:
        reading, self.pipe = os.pipe()
        self._end = b""
        self._thread = threading.Thread(target=self._pass_on, args=(reading,), daemon=True)
        self._thread.start()

    def _pass_on(self, reading: int) -> None:
        while chunk := os.read(reading, 65536):
            self._end = (self._end + chunk)[-_SHOWN_BYTES:]
            with contextlib.suppress(OSError):
                os.write(2, chunk)
        os.close(reading)

    async def failure(self, what: str) -> UserError:
        await asyncio.to_thread(self._thread.join, 1)
        said = " ".join(self._end.decode(errors="replace").split())
        return UserError(f"{what}: {said}" if said else what)


async def _output(plugin: Plugin, request: Object, timeout: float) -> bytes:
    variables, stderr = {each.name: each.value for each in plugin.env or ()}, _Stderr()
    try:
        process = await asyncio.create_subprocess_exec(
            plugin.command,
            *plugin.args or (),
            env={**os.environ, **variables, "KUBERNETES_EXEC_INFO": msgspec.json.encode(request).decode()},
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=stderr.pipe,
            # In a group of its own, so that its children can be ended with it.
            start_new_session=True,
        )
    except OSError as error:
        raise UserError(
            f"cannot be started: {error.strerror}. {plugin.install_hint or ''}".strip()
        ) from error
    finally:
        os.close(stderr.pipe)
    try:
        async with asyncio.timeout(timeout):
            output, _ = await process.communicate()
    except (TimeoutError, asyncio.CancelledError) as error:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        # Bounded, since a child that left the group can hold the pipe open.
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(process.wait(), 1)
        if isinstance(error, asyncio.CancelledError):
            raise
        raise await stderr.failure(f"did not finish within KUBEREACTOR_API_TIMEOUT={timeout:g}s") from error
    if process.returncode:
        raise await stderr.failure(f"failed with exit code {process.returncode}")
    return output


def _issued(output: bytes, plugin: Plugin) -> Issued:
    try:
        answer = msgspec.json.decode(output, type=_Answer)
    except ValueError as error:
        raise UserError(f"did not print an ExecCredential: {error}") from error
    issued = answer.status
    if answer.api_version != plugin.api_version:
        raise UserError(f"answered in {answer.api_version}, but is configured for {plugin.api_version}")
    if bool(issued.client_certificate_data) != bool(issued.client_key_data):
        raise UserError("gave a certificate or a key without the other")
    if not issued.token and not issued.client_certificate_data:
        raise UserError("gave neither a token nor a certificate")
    return issued
