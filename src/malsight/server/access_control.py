"""Rejects cross-site and unauthenticated HTTP requests before their bodies are read."""

import hmac
import socket
from collections.abc import Iterable
from dataclasses import dataclass
from ipaddress import ip_address
from typing import Self
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from malsight.errors import MessagePart, Parameter
from malsight.server.messages import format_http_message

_PROTECTED_PATH_PREFIXES = ("/v1/", "/metrics")
_ALLOWED_HOSTS_HINT = (" (", Parameter("allowed_hosts"), ")")


def is_loopback(host: str) -> bool:
    """Check whether a host is reachable only from this machine.

    Args:
        host: A host name or an IP address.

    Returns:
        True for `localhost` and for loopback addresses.
    """
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


@dataclass(frozen=True)
class AccessRules:
    """The conditions that an HTTP request must meet.

    Attributes:
        token: The required bearer token, or None if there is none.
        allowed_hosts: The accepted host names other than loopback's, in lower case.
    """

    token: str | None = None
    allowed_hosts: frozenset[str] = frozenset()

    @classmethod
    def from_options(cls, host: str, token: str | None, allowed_hosts: Iterable[str]) -> Self:
        """Build the rules from the options of `serve`.

        Args:
            host: The address that the service listens on.
            token: The required bearer token, or None.
            allowed_hosts: Further host names to accept.

        Returns:
            Rules that also accept this machine's host name, unless `host` is loopback.
        """
        host_names = list(allowed_hosts)
        if not is_loopback(host):
            host_names += [host, socket.gethostname()]
        return cls(token, frozenset(name.lower() for name in host_names))


class AccessControlMiddleware:
    """ASGI middleware that enforces `AccessRules`."""

    def __init__(self, app: ASGIApp, rules: AccessRules) -> None:
        self._app = app
        self._rules = rules

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        rejection = None
        if scope["type"] == "http":
            headers = Headers(scope=scope)
            rejection = self._check_origin(scope, headers) or self._check_token(scope, headers)
        handler = rejection or self._app
        await handler(scope, receive, send)

    def _is_allowed_host(self, host_name: str) -> bool:
        return is_loopback(host_name) or host_name in self._rules.allowed_hosts

    def _check_origin(self, scope: Scope, headers: Headers) -> JSONResponse | None:
        """Return a 403 response for an unknown host name or a cross-site request."""
        host_header = headers.get("host", "")
        try:
            host_name = urlsplit(f"//{host_header}").hostname or ""
            origin = urlsplit(headers.get("origin", f"//{host_header}"))
            origin_host_name = origin.hostname or ""
        except ValueError:
            return _build_forbidden_response("the Host or Origin header is malformed")

        # DNS rebinding points another site's name at this address, but cannot use the address.
        if not self._is_allowed_host(host_name) and host_name != scope["server"][0]:
            return _build_forbidden_response(
                "the Host header is not an allowed host name", *_ALLOWED_HOSTS_HINT
            )

        # Behind a proxy that rewrites Host, Sec-Fetch-Site still identifies the requesting page.
        fetch_site = headers.get("sec-fetch-site")
        is_proxied = fetch_site == "same-origin" and self._is_allowed_host(origin_host_name)
        is_same_origin = origin.netloc == host_header or is_proxied
        is_navigation = scope["method"] == "GET" and headers.get("sec-fetch-dest") == "document"
        is_cross_site = fetch_site in ("cross-site", "same-site") and not is_navigation
        if is_cross_site or not is_same_origin:
            return _build_forbidden_response(
                "requests from other sites' pages are refused", *_ALLOWED_HOSTS_HINT
            )
        return None

    def _check_token(self, scope: Scope, headers: Headers) -> JSONResponse | None:
        """Return a 401 response if the path requires the token and the request lacks it."""
        token = self._rules.token
        if not token or not scope["path"].startswith(_PROTECTED_PATH_PREFIXES):
            return None
        authorization = headers.get("authorization", "").encode("latin-1")
        if hmac.compare_digest(authorization, f"Bearer {token}".encode()):
            return None
        detail = "the token is missing or wrong"
        return JSONResponse({"detail": detail}, 401, {"WWW-Authenticate": "Bearer"})


def _build_forbidden_response(*parts: MessagePart) -> JSONResponse:
    return JSONResponse({"detail": format_http_message(*parts)}, 403)
