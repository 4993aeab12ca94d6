"""A model server's URL and credentials, and keeping the credentials out of errors."""

import inspect
import os
import re
from base64 import b64encode
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import Any
from urllib.parse import SplitResult, parse_qsl, unquote, urlsplit
from weakref import WeakValueDictionary

import anyio.to_thread
from pydantic import SecretStr

from graphflow.base.concurrency import maybe_await
from graphflow.base.redaction import (
    keep_aws_token_out_of_logs,
    keep_out_of_logs,
    keys_in_path,
    redacted,
    without_url_secrets,
)
from graphflow.errors import DefinitionError
from graphflow.providers.transport.hosts import AZURE, BEDROCK, provider_at

Credential = str | SecretStr
ApiKey = Credential | Callable[[], Credential | Awaitable[Credential]]
"""A key, or a function that returns the key for each request."""

_SECRET_HEADER = re.compile(r"(?i)auth|key|token|secret|password|cookie|signature")


@dataclass(slots=True, kw_only=True)
class Vendor:
    """A vendor's SDK, its own servers, and the environment variables that its users expect."""

    package: str
    client_class: str
    default_url: str
    key_header: tuple[str, str]
    """The header that carries a key, and the format of its value."""
    extra: str = ""
    """The extra of Graphflow that installs the SDK, unless it is always installed."""
    domains: tuple[str, ...] = ()
    """How the host names of the vendor's own servers end, where they need other requests."""
    client_options: Mapping[str, Any] = field(default_factory=dict)

    @property
    def url_variable(self) -> str:
        return f"{self.package.upper()}_BASE_URL"

    @property
    def key_variable(self) -> str:
        return f"{self.package.upper()}_API_KEY"

    @property
    def environment_url(self) -> str:
        """The server that the environment names, or else the vendor's."""
        return os.environ.get(self.url_variable, "").strip() or self.default_url

    def require_sdk(self, user: str) -> None:
        """Refuse to go on if the SDK is missing. This does not load it."""
        if self.extra and not (find_spec(self.package.split(".")[0]) and find_spec(self.package)):
            raise DefinitionError(
                f"{user} needs the {self.package.replace('.', '-')} package. In a clone of "
                f'Graphflow, run: pip install ".[{self.extra}]"'
            )

    def environment_headers(self) -> dict[str, str]:
        """The headers in the SDK's variable for them, which has a `Name: value` on each line."""
        lines = os.environ.get(f"{self.package.upper()}_CUSTOM_HEADERS", "").split("\n")
        pairs = (line.split(":", 1) for line in lines if ":" in line)
        return {name.strip().title(): value.strip() for name, value in pairs}

    def shares_credentials_with(self, url: SplitResult) -> bool:
        """Whether the environment's credentials are meant for this server."""
        own_host = urlsplit(self.default_url).hostname
        if url.scheme == "https" and f".{url.hostname}".endswith(f".{own_host}"):
            return True
        with suppress(ValueError):
            return _origin(url) == _origin(urlsplit(self.environment_url))
        return False


OPENAI = Vendor(
    package="openai",
    client_class="AsyncOpenAI",
    default_url="https://api.openai.com/v1",
    key_header=("Authorization", "Bearer {}"),
    domains=(
        *(".openai.com", ".openai.azure.com", ".services.ai.azure.com"),
        *(".cognitiveservices.azure.com", ".api.cognitive.microsoft.com"),
    ),
)
ANTHROPIC = Vendor(
    package="anthropic",
    client_class="AsyncAnthropic",
    default_url="https://api.anthropic.com",
    key_header=("X-Api-Key", "{}"),
    extra="anthropic",
    client_options={"open_telemetry": False},  # The SDK's spans would duplicate ours.
)


class ServerConfig:
    """How to reach one server. `url` is safe to show, and the other settings are not."""

    def __init__(
        self,
        vendor: Vendor,
        base_url: str | None,
        api_key: ApiKey | None,
        headers: Mapping[str, Credential],
        client: object = None,
    ) -> None:
        base_url = vendor.environment_url if base_url is None else str(base_url).strip()
        parts = _parse_url(base_url, vendor)
        keep_out_of_logs(base_url)
        self.uses_environment = vendor.shares_credentials_with(parts)
        """Whether this server may get the environment's key and headers."""
        if api_key is None:
            api_key = os.environ.get(vendor.key_variable, "") if self.uses_environment else ""
        self.vendor = vendor
        self.has_client = client is not None
        """Whether the user's own SDK client signs the requests."""
        self.host, self.port = parts.hostname or "", _origin(parts)[2]
        self.provider = provider_at(self.host, client)
        if self.provider == BEDROCK:
            keep_aws_token_out_of_logs()
        self.is_hosted_by_vendor = self.host.endswith(vendor.domains) or (
            self.has_client and self.provider == AZURE and vendor is OPENAI
        )
        host = parts.netloc.rpartition("@")[2]
        self.request_url = f"{parts.scheme}://{host}{parts.path.rstrip('/')}"
        self.url = without_url_secrets(self.request_url)
        self.query = dict(parse_qsl(parts.query, keep_blank_values=True))
        self._key_function = api_key if callable(api_key) else None
        self.rotates_key = callable(api_key)
        self.key = header_value(
            "" if callable(api_key) else api_key, f"api_key (or {vendor.key_variable})"
        )
        self.headers = {
            name.title(): header_value(value, f"The header {name!r}")
            for name, value in headers.items()
        }
        user, password = unquote(parts.username or ""), unquote(parts.password or "")
        if user or password:
            login = b64encode(f"{user}:{password}".encode()).decode()
            self.headers.setdefault("Authorization", f"Basic {login}")
        header_values = [*self.headers.values(), *vendor.environment_headers().values()]
        self._secrets = {
            self.key,
            password or user,
            *self.query.values(),
            *keys_in_path(parts.path),
            # A server may echo a query value still encoded, or a token without "Bearer".
            *(pair.partition("=")[2] for pair in parts.query.split("&")),
            *(value.rpartition(" ")[2] for value in header_values),
        }
        self._requests: WeakValueDictionary[int, Any] = WeakValueDictionary()

    async def current_key(self) -> str:
        """The key for one request."""
        function = self._key_function
        if function is None:
            return self.key
        if inspect.iscoroutinefunction(function):
            key = await function()
        else:  # It may block while it fetches a token.
            result = await anyio.to_thread.run_sync(function, abandon_on_cancel=True)
            key = await maybe_await(result)
        if key := header_value(key, "What the api_key= function returns"):
            return key
        raise DefinitionError("The api_key= function returned an empty key.")

    def note_sent(self, request: object) -> None:
        """Redact an HTTP request's credentials too, for as long as anything refers to it.

        Those from a function or from a cloud's sign-in are known only once it has been built.
        """
        if self.has_client or self.rotates_key:
            self._requests[id(request)] = request

    def note_secrets(self, secrets: Iterable[str]) -> None:
        """Redact these too, from now on."""
        self._secrets.update(secrets)

    def redact(self, text: str) -> str:
        """The text without our credentials, which some servers echo."""
        secrets = {*self._secrets}
        for request in filter(None, (reference() for reference in self._requests.valuerefs())):
            query = parse_qsl(urlsplit(str(request.url)).query)
            for name, value in (*request.headers.items(), *query):
                if _SECRET_HEADER.search(name):
                    token = value.strip().rpartition(" ")[2]
                    secrets.add(token.removeprefix("Signature="))
        return redacted(text, secrets)

    def redact_chain(self, error: BaseException | None) -> None:
        """Redact an SDK's error and its causes in place, since a traceback prints them all."""
        chain: dict[int, BaseException] = {}
        while error is not None and id(error) not in chain:
            chain[id(error)] = error
            # OpenAI's errors hold the request without its credentials, and httpx's with them.
            with suppress(RuntimeError):  # That of an httpx error may be unset.
                if hasattr(request := getattr(error, "request", None), "headers"):
                    self.note_sent(request)
            error = error.__cause__ or error.__context__
        for error in chain.values():
            error.args = tuple(map(self._redact_value, error.args))
            for name, value in vars(error).items():
                if isinstance(value, str | dict | list):  # Each SDK has its own names for these.
                    vars(error)[name] = self._redact_value(value)

    def _redact_value(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self._redact_value(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._redact_value(item) for item in value]
        if isinstance(value, BaseException):
            value.args = tuple(map(self._redact_value, value.args))
        return self.redact(value) if isinstance(value, str) else value


def _origin(url: SplitResult) -> tuple[str, str | None, int]:
    return url.scheme, url.hostname, url.port or (443 if url.scheme == "https" else 80)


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


def header_value(given: Credential, what: str) -> str:
    """A setting as a header can carry it. Raises DefinitionError."""
    value = given.get_secret_value() if isinstance(given, SecretStr) else given
    if not isinstance(value, str):
        raise DefinitionError(f"{what} must be text, not {type(value).__name__}. Is it set?")
    value = value.strip()
    if not (value.isascii() and value.isprintable()):
        raise DefinitionError(f"{what} must be one line of ASCII text. Copy it again.")
    return value
