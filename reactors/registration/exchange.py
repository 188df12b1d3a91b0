"""Trades the node's two tokens for a hostname and a backend id. No token leaves this module in any text."""

import base64
import json
import re
from typing import Any
from urllib.parse import urlencode

from bus import HttpError
from reactors.registration.discovery import Ctx
from reactors.registration.problems import Outage, Problem
from reactors.registration.record import Endpoint, is_backend_id, is_hostname
from reactors.registration.selection import Proxy
from reactors.registration.settings import variable

_METADATA_ROOT = "/computeMetadata/v1"
_TOKEN = re.compile(r"[!-~]{1,16384}")
_MAX_REPLY_BYTES = 1 << 16


async def register(proxy: Proxy, ctx: Ctx) -> Endpoint | None:
    """None in a dry run, which does not send the request."""
    url = f"{proxy.url}/request-service-account-endpoint"
    query = urlencode({"format": "full", "audience": url})
    identity = (await _ask_metadata(f"identity?{query}", ctx)).decode(errors="replace").strip()
    registrant = _registrant(identity)
    access_token = await _access_token(ctx)
    headers = {
        "Authorization": f"Bearer {access_token}",
        "X-Inverting-Proxy-VM-ID": identity,
        "Content-Type": "application/x-www-form-urlencoded",
    }
    try:
        reply = await ctx.http(
            "POST",
            url,
            headers=headers,
            body=b"",
            timeout=2 * ctx.settings.timeout,
            max_bytes=_MAX_REPLY_BYTES,
        )
    except HttpError as error:
        raise Outage(
            "RegistrationFailed", f"The proxy in {proxy.location} gave no reply: {error}."
        ) from error
    # A test event is a dry run too, but may bring a reply of its own.
    if ctx.dry_run and not reply.body:
        return None

    answered = f"The proxy in {proxy.location} answered {reply.status}"
    if reply.status in (401, 403):
        message = f"{answered} to {registrant}. Check that the node has the cloud-platform scope."
        raise Outage("RegistrationRefused", message)
    if not 200 <= reply.status < 300:
        raise Outage("RegistrationFailed", f"{answered}.")
    fields = _json_object(reply.body)
    hostname, backend_id = fields.get("hostname"), fields.get("backendID")
    if not (is_hostname(hostname) and is_backend_id(backend_id)):
        raise Outage("BadReply", f"{answered}, but not with JSON that has a usable hostname and backendID.")
    if any(token in f"{hostname} {backend_id}" for token in (identity, access_token)):
        raise Outage("BadReply", f"{answered}, but with one of our tokens in its hostname or backendID.")
    message = f"{hostname} is served by the proxy in {proxy.location}, for {registrant}."
    return Endpoint("Registered", message, proxy.url, hostname, backend_id)


async def _ask_metadata(path: str, ctx: Ctx) -> bytes:
    root = ctx.settings.metadata_url.rstrip("/").removesuffix(_METADATA_ROOT)
    url = f"{root}{_METADATA_ROOT}/instance/service-accounts/default/{path}"
    try:
        reply = await ctx.http(
            "GET",
            url,
            headers={"Metadata-Flavor": "Google"},
            timeout=ctx.settings.timeout,
            max_bytes=_MAX_REPLY_BYTES,
        )
    except HttpError as error:
        raise _no_metadata(f"gave no reply ({error})") from error
    if reply.status != 200:
        raise _no_metadata(f"answered {reply.status}")
    return reply.body


def _no_metadata(did: str) -> Outage:
    return Outage(
        "MetadataUnavailable",
        f"The metadata server {did}. The reactor must run on Google Cloud, on a node with a service account; "
        f"check that and {variable('metadata_url')}.",
    )


async def _access_token(ctx: Ctx) -> str:
    token = _json_object(await _ask_metadata("token", ctx)).get("access_token")
    if not isinstance(token, str) or not _TOKEN.fullmatch(token):
        raise _no_metadata("gave no access token")
    return token


def _registrant(identity: str) -> str:
    """Who the token speaks for. The proxy checks its signature; we only see that it names a VM."""
    try:
        _, payload, _ = identity.split(".")
        claims = _json_object(base64.urlsafe_b64decode(payload + "=="))
    except ValueError:
        claims = {}
    if not claims or not _TOKEN.fullmatch(identity):
        raise _no_metadata("gave no identity token")
    google = claims.get("google")
    machine = google.get("compute_engine") if isinstance(google, dict) else None
    if not machine or not isinstance(machine, dict):
        raise Problem(
            "NoVmClaims",
            "The identity token has no VM claims, as under Workload Identity. Run the reactor with "
            f"hostNetwork, or set {variable('mode')}=select.",
        )
    return f"{claims.get('email', 'the account')!s:.120} on {machine.get('instance_name', 'this node')!s:.70}"


def _json_object(text: bytes) -> dict[str, Any]:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}
