"""Who may see the console, and what may change things through it."""

import hmac
import ipaddress
import re
import secrets
from http import HTTPStatus

from aiohttp import web

from bus.console.addresses import ROOT
from bus.console.trouble import Trouble

HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    # With `no-referrer`, browsers would send `Origin: null` with our own forms.
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}
_HOST = re.compile(r"(?:\[(?P<v6>[0-9a-f:.]+)\]|(?P<name>[a-z0-9._-]+))(?::(?P<port>[0-9]{1,5}))?")


class AccessGuard:
    """Each `require_` method raises Trouble."""

    def __init__(self, own_name: str, *, read_only: bool) -> None:
        self._names, self.read_only = ("localhost", own_name.lower()), read_only
        self.link_token, self._session, self.form_token = (secrets.token_urlsafe(24) for _ in range(3))

    def require_own_host(self, request: web.Request) -> None:
        """A page from elsewhere can point its own name at our address. It cannot pose as an address."""
        host = _host_of(request)
        if not host or not (host["name"] in self._names or _is_address(host["v6"] or host["name"])):
            advice = "Open it by its address, or give this name to `--listen`."
            raise Trouble(HTTPStatus.MISDIRECTED_REQUEST, "The console does not answer to this name", advice)

    def sign_in(self, request: web.Request, response: web.StreamResponse) -> None:
        if not _is_same(request.query["token"], self.link_token):
            raise _no_token()
        response.set_cookie(
            _cookie_name(request), self._session, path=f"{ROOT}/", httponly=True, samesite="Lax"
        )

    def require_session(self, request: web.Request) -> None:
        """The cookie alone is not enough, and no answer tells a stranger the path that goes with it."""
        is_below_root = _is_same(request.path[: len(ROOT) + 1], f"{ROOT}/")
        if not is_below_root or not _is_same(request.cookies.get(_cookie_name(request)), self._session):
            raise _no_token()

    async def require_own_form(self, request: web.Request) -> None:
        """Browsers send our cookie with a form from another port of this host, so it proves too little."""
        if self.read_only:
            advice = "It was started with `--read-only`, so it changes nothing."
            raise Trouble(HTTPStatus.FORBIDDEN, "This console is read-only", advice)
        is_ours = request.headers.get("Origin") in (f"http://{request.host}", f"https://{request.host}")
        if not is_ours or not _is_same((await request.post()).get("form_token"), self.form_token):
            advice = "Nothing was changed. Load the page again, and repeat it there."
            raise Trouble(HTTPStatus.FORBIDDEN, "This form is not from this console", advice)


def _host_of(request: web.Request) -> re.Match[str] | None:
    return _HOST.fullmatch(request.headers.get("Host", "").lower())


def _cookie_name(request: web.Request) -> str:
    """With the port, so that two consoles on one host do not replace each other's cookie."""
    host = _host_of(request)
    return f"kubereactor-console-{(host and host['port']) or 80}"


def _is_address(text: str) -> bool:
    try:
        ipaddress.ip_address(text)
    except ValueError:
        return False
    return True


def _is_same(given: object, secret: str) -> bool:
    return isinstance(given, str) and given.isascii() and hmac.compare_digest(given, secret)


def _no_token() -> Trouble:
    advice = "Open the link that `kubereactor console` printed. Each start prints a new one."
    return Trouble(HTTPStatus.UNAUTHORIZED, "This console needs its link", advice)
