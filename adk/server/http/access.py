"""Who may use the server, and from where."""

import hmac
import re
from collections.abc import Awaitable, Callable, Collection
from ipaddress import IPv4Address, IPv6Address, ip_address

from starlette.requests import Request

from adk.server.errors import ApiError
from adk.server.http.sessions import Sessions
from adk.server.service.callers import Caller, Staff, User
from adk.stores.store import Store
from graphflow.base.concurrency import maybe_await
from graphflow.errors import DefinitionError

AuthResult = str | User | Staff | bool | None
Auth = Callable[[Request], AuthResult | Awaitable[AuthResult]]

_HOST = re.compile(r"(?:\[(?P<ipv6>[0-9a-f:.]+)\]|(?P<name>[a-z0-9_.-]+))(?::[0-9]+)?")
_ORIGIN = re.compile(r"[a-z][a-z0-9+.-]*://[^/*\s]+")
_PROXY_HEADERS = ("forwarded", "x-forwarded-", "x-real-ip", "via")
_TOKEN = re.compile(r"[!-~]+")


class Access:
    """The rules for Host, Origin and credentials."""

    def __init__(
        self,
        token: str | None,
        auth: Auth | None,
        hosts: Collection[str],
        origins: Collection[str],
        store: Store,
    ) -> None:
        self.token, self._auth = None if token is None else token.strip(), auth
        if self.token is not None and not _TOKEN.fullmatch(self.token):
            raise DefinitionError(
                "token= must be ASCII, not empty, and without spaces. "
                "secrets.token_urlsafe() makes a good one."
            )
        if auth is not None and not callable(auth):
            raise DefinitionError("auth= takes a function of the request.")
        if isinstance(hosts, str) or isinstance(origins, str):
            raise DefinitionError("allowed_hosts= and allowed_origins= each take a list.")
        self.hosts = {host if host == "*" else _name_of(host) for host in hosts}
        if None in self.hosts:
            raise DefinitionError('allowed_hosts= takes names such as "agents.example.com".')
        self.origins = [origin.lower().rstrip("/") for origin in origins]
        if not all(map(_ORIGIN.fullmatch, self.origins)):
            raise DefinitionError('allowed_origins= takes origins such as "https://example.com".')
        self.guarded = token is not None or auth is not None
        self.sessions = Sessions(store, self.token or "")

    def check_source(self, request: Request) -> None:
        """Refuse other machines if nothing guards the server, and other sites' pages always."""
        if not (self.guarded or _is_from_this_machine(request)):
            message = (
                "This server answers only its own machine, at a loopback address and through no "
                "proxy. Give it a token= or an auth= hook."
            )
            raise ApiError(403, "NotLoopback", message)
        host = request.headers.get("host", "").lower()
        if not self._is_allowed_host(_name_of(host)):
            message = f"The host {host!r:.80} is not in allowed_hosts= or --allow-host. Add it."
            raise ApiError(403, "ForbiddenHost", message)
        origin = request.headers.get("origin", f"http://{host}").lower()
        if origin not in (f"http://{host}", f"https://{host}", *self.origins):
            message = f"{origin!r:.80} is not in allowed_origins= or --allow-origin. Add it."
            raise ApiError(403, "ForbiddenOrigin", message)

    async def identify(self, request: Request) -> Caller | None:
        """Who the request is from, if they are allowed. Whoever has the token is staff."""
        if not self.guarded:
            return Caller()
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer" and self.is_token(given):
            return Caller()
        cookie = request.cookies.get(self.sessions.cookie_name)
        if self.token is not None and cookie and await self.sessions.is_open(cookie):
            return Caller()
        return Caller.of(await maybe_await(self._auth(request))) if self._auth else None

    def is_token(self, given: str) -> bool:
        """Whether this is the server's token."""
        return self.token is not None and _same(given.strip(), self.token)

    def _is_allowed_host(self, name: str | None) -> bool:
        if name is None:
            return False
        # DNS rebinding needs a host name, so an IP address is safe to allow.
        by_address = self.guarded and _address(name) is not None
        return is_loopback(name) or by_address or bool({name, "*"} & self.hosts)


def is_loopback(host: str) -> bool:
    """Whether a name or an address can only mean this machine."""
    address = _address(host)
    return host.lower() == "localhost" if address is None else address.is_loopback


def _is_from_this_machine(request: Request) -> bool:
    """A reverse proxy connects from loopback too, so its traces count against a request."""
    peer = _address(request.client.host) if request.client else None
    return (
        (peer is None or peer.is_loopback)
        and is_loopback(_name_of(request.headers.get("host", "")) or "")
        and not any(name.startswith(_PROXY_HEADERS) for name in request.headers)
        and request.scope.get("http_version") != "1.0"  # The only trace of a bare nginx proxy_pass.
    )


def _address(host: str) -> IPv4Address | IPv6Address | None:
    try:
        address = ip_address(host)
    except ValueError:
        return None
    return getattr(address, "ipv4_mapped", None) or address


def _name_of(host: str) -> str | None:
    found = _HOST.fullmatch(host.lower())
    return found["ipv6"] or found["name"] if found else None


def _same(given: str, expected: str) -> bool:
    return hmac.compare_digest(given.encode(), expected.encode())
