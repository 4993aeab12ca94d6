"""A model server's URL and credentials, and keeping the credentials out of errors."""

import os
from base64 import b64encode
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import SplitResult, parse_qsl, unquote, urlsplit

from pydantic import SecretStr

from graphflow.base.redaction import redacted
from graphflow.errors import DefinitionError

Credential = str | SecretStr


@dataclass(slots=True, kw_only=True)
class Vendor:
    """A vendor's SDK, its own servers, and the environment variables that its users expect."""

    package: str
    client_class: str
    default_url: str
    domains: tuple[str, ...] = ()
    """How the host names of the vendor's own servers end, where they need other requests."""
    client_options: Mapping[str, Any] = field(default_factory=dict)

    @property
    def url_variable(self) -> str:
        return f"{self.package.upper()}_BASE_URL"

    @property
    def key_variable(self) -> str:
        return f"{self.package.upper()}_API_KEY"


OPENAI = Vendor(
    package="openai",
    client_class="AsyncOpenAI",
    default_url="https://api.openai.com/v1",
    domains=(".openai.com", ".openai.azure.com"),
)
ANTHROPIC = Vendor(
    package="anthropic",
    client_class="AsyncAnthropic",
    default_url="https://api.anthropic.com",
    client_options={"open_telemetry": False},  # The SDK's spans would duplicate ours.
)


class ServerConfig:
    """How to reach one server. `url` is safe to show; `key`, `headers` and `query` are not."""

    def __init__(
        self,
        vendor: Vendor,
        base_url: str | None,
        api_key: Credential | None,
        headers: Mapping[str, Credential],
    ) -> None:
        if base_url is None:
            base_url = os.environ.get(vendor.url_variable, "").strip() or vendor.default_url
        if api_key is None:
            api_key = os.environ.get(vendor.key_variable, "")
        parts = _parse_url(str(base_url).strip(), vendor)
        self.vendor = vendor
        self.is_hosted_by_vendor = (parts.hostname or "").endswith(vendor.domains)
        self.url = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path.rstrip('/')}"
        self.query = dict(parse_qsl(parts.query, keep_blank_values=True))
        self.key = _header_value(api_key, f"api_key (or {vendor.key_variable})")
        self.headers = {
            name.title(): _header_value(value, f"The header {name!r}")
            for name, value in headers.items()
        }
        user, password = unquote(parts.username or ""), unquote(parts.password or "")
        if user or password:
            login = b64encode(f"{user}:{password}".encode()).decode()
            self.headers.setdefault("Authorization", f"Basic {login}")
        self._secrets = {
            self.key,
            password or user,
            *self.query.values(),
            # A server may echo a query value still encoded, or a token without "Bearer".
            *(pair.partition("=")[2] for pair in parts.query.split("&")),
            *(value.rpartition(" ")[2] for value in self.headers.values()),
        }

    def redact(self, text: str) -> str:
        """The text without our credentials, which some servers echo."""
        return redacted(text, self._secrets)

    def redact_chain(self, error: BaseException | None) -> None:
        """Redact an SDK's error and its causes in place, since a traceback prints them all."""
        seen = set()
        while error is not None and id(error) not in seen:
            seen.add(id(error))
            error.args = tuple(map(self._redact_value, error.args))
            for name in vars(error).keys() & {"message", "body"}:
                setattr(error, name, self._redact_value(getattr(error, name)))
            error = error.__cause__ or error.__context__

    def _redact_value(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self._redact_value(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._redact_value(item) for item in value]
        if isinstance(value, BaseException):
            value.args = tuple(map(self._redact_value, value.args))
        return self.redact(value) if isinstance(value, str) else value


def _parse_url(url: str, vendor: Vendor) -> SplitResult:
    with suppress(ValueError):
        parts = urlsplit(url)
        is_http = parts.scheme in ("http", "https")
        if is_http and parts.hostname and parts.port != 0 and url.isprintable():
            return parts
    # The error leaves the URL out: it may hold a password, which we cannot find to redact.
    raise DefinitionError(
        f"base_url (or {vendor.url_variable}) is not a valid URL. It needs http:// or https:// "
        f"and a host, like {vendor.default_url}."
    )


def _header_value(given: Credential, what: str) -> str:
    value = given.get_secret_value() if isinstance(given, SecretStr) else given
    if not isinstance(value, str):
        raise DefinitionError(f"{what} must be text, not {type(value).__name__}. Is it set?")
    value = value.strip()
    if not (value.isascii() and value.isprintable()):
        raise DefinitionError(f"{what} must be one line of ASCII text. Copy it again.")
    return value
