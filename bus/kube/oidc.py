"""The `oidc` auth-provider. Its id-token is used while it is valid, and is never refreshed.

An issuer may rotate the refresh token when it is used, which would log out whoever shares the kubeconfig.
"""

import base64
import time

import msgspec

from bus.model.errors import UserError
from bus.model.objects import Object, at_path

_REMEDY = "run any kubectl command to renew it, or use an exec plugin such as kubelogin"


class _Claims(msgspec.Struct):
    exp: float


def id_token(provider: Object) -> tuple[str, float]:
    """With the time at which it expires. Raises UserError, which never quotes the token."""
    if not isinstance(token := at_path(provider, "config.id-token"), str) or not token:
        raise UserError(f"the auth-provider oidc has no id-token: {_REMEDY}")
    try:
        _, claims, _ = token.split(".")
        expires = msgspec.json.decode(base64.urlsafe_b64decode(claims + "=="), type=_Claims).exp
    except ValueError:
        raise UserError("the id-token of the auth-provider oidc is not a JWT with an expiry") from None
    if expires <= time.time():
        raise UserError(f"the id-token of the auth-provider oidc has expired: {_REMEDY}")
    return token, expires
