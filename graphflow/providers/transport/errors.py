"""Turning whatever goes wrong with a server into a ModelError of the right class."""

import math
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

from graphflow.messages.text import well_formed
from graphflow.models.errors import (
    AuthenticationError,
    BadRequestError,
    ContextTooLongError,
    IncompleteStreamError,
    InvalidReplyError,
    ModelConnectionError,
    ModelError,
    ModelTimeoutError,
    OverloadedError,
    RateLimitError,
)
from graphflow.providers.transport.config import ServerConfig

SHAPE_ERRORS = (AttributeError, LookupError, TypeError, ValueError)
"""What indexing or converting JSON raises when it has an unexpected shape."""
_MAX_QUOTE_LENGTH = 1000
_TOO_LONG = (
    r"(?i)context[ _](length|size|window|limit)|(prompt|input) is too long"
    r"|exceeds the maximum number of tokens|maximum prompt length"
    r"|input token count is \d+ but|payload size exceeds the limit"
)
_INVALID_REPLY_CODES = {
    *("tool_use_failed", "output_parse_failed", "json_validate_failed"),  # Groq
    *("malformed_function_call", "function_call_filter"),  # Gemini
    "schema_enforcement_failed",  # Anthropic
}
# An error inside a stream has no status of its own, only one of these as its code or type.
_STATUS_OF_CODE = {
    "invalid_request_error": 400,
    "invalid_prompt": 400,
    "content_filter": 400,
    "authentication_error": 401,
    "invalid_api_key": 401,
    "billing_error": 402,
    "insufficient_quota": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
    "too_many_requests": 429,
    "timeout_error": 504,
    "overloaded_error": 529,
    # Bedrock
    "validationException": 400,
    "throttlingException": 429,
    "modelTimeoutException": 504,
}
_ERROR_CLASS_OF_STATUS: dict[int, type[ModelError]] = {
    401: AuthenticationError,
    402: ModelError,
    403: AuthenticationError,
    408: ModelTimeoutError,
    409: OverloadedError,
    413: ContextTooLongError,
    429: RateLimitError,
    501: BadRequestError,
    504: ModelTimeoutError,
}


@dataclass(frozen=True, slots=True)
class ProviderErrorBody:
    """An error as a server reported it, in a response's body or in an event of a stream."""

    message: str
    codes: tuple[str, ...] = ()
    status: int | None = None

    @classmethod
    def parse(cls, body: Any, status: int | None = None) -> Self:
        """Find the message and the codes. Without an HTTP status, infer one from the codes."""
        if isinstance(body, list) and body:
            body = body[0]
        if isinstance(body, dict) and body.get("error"):
            inner = body["error"]
            body = inner if isinstance(inner, dict) else {"message": inner, **body}
        if not isinstance(body, dict):
            return cls(well_formed(str(body or "")), status=status)
        codes = tuple(str(body[key]) for key in ("code", "type") if body.get(key))
        implied = (
            int(code) if re.fullmatch(r"[45]\d\d", code) else _STATUS_OF_CODE.get(code)
            for code in codes
        )
        message = body.get("message") or body.get("detail") or body
        return cls(well_formed(str(message)), codes, status or next(filter(None, implied), None))

    @property
    def error_class(self) -> type[ModelError]:
        """The class of error to raise."""
        status = self.status or 500
        if "insufficient_quota" in self.codes:  # Sent as a 429, but waiting does not help.
            return ModelError
        if "API_KEY_INVALID" in self.codes:  # Google sends it as a 400.
            return AuthenticationError
        if _INVALID_REPLY_CODES.intersection(self.codes):
            return InvalidReplyError
        if status in _ERROR_CLASS_OF_STATUS:
            return _ERROR_CLASS_OF_STATUS[status]
        if re.search(_TOO_LONG, " ".join([self.message, *self.codes])):
            return ContextTooLongError
        return OverloadedError if status >= 500 else BadRequestError


class ModelErrorFactory:
    """Makes the errors for one server. Each names the server and a fix, and holds no credential."""

    def __init__(self, config: ServerConfig, timeout: float | None) -> None:
        self._config, self._timeout = config, timeout
        self._url_setting = (
            "the URL of client="
            if config.has_client
            else f"base_url= or {config.vendor.url_variable}"
        )

    def reported(self, body: ProviderErrorBody, headers: Mapping[str, str]) -> ModelError:
        """The server reported an error."""
        error_class, status, vendor = body.error_class, body.status, self._config.vendor
        what = f"answered {status}" if status else "reported an error"
        text = f"{self._config.url} {what}: {self._quote(body.message) or '(no message)'}"
        if error_class is AuthenticationError and self._config.has_client:
            text += " (check the credentials of client=, and their access to this model)"
        elif error_class is AuthenticationError and not self._config.uses_environment:
            text += (
                f" (check api_key=; {vendor.key_variable} is sent only to the vendor and to "
                f"{vendor.url_variable})"
            )
        elif error_class is AuthenticationError:
            text += f" (check {vendor.key_variable} or api_key=)"
        elif "v1/responses" in body.message:
            text += " (use OpenAIResponsesModel in place of OpenAIChatModel)"
        elif status and (status < 400 or status in (404, 405)):
            like = "" if self._config.has_client else f", which is like {vendor.default_url}"
            text += f" (check the model's name, and {self._url_setting}{like})"
        return error_class(text, status=status, retry_after=_retry_after(headers))

    def unreadable(self, payload: object) -> ModelError:
        """The reply is not in the API's format."""
        if isinstance(payload, bytes):
            payload = payload.decode(errors="replace")
        return ModelError(
            f"{self._config.url} did not answer in this API's format. Check {self._url_setting}, "
            f"and that the model class suits the server. It sent: {self._quote(str(payload))}"
        )

    def event_too_large(self, limit: int) -> ModelError:
        """One event of a stream has more than `limit` bytes."""
        return ModelError(
            f"{self._config.url} sent an event of more than {limit >> 20} MiB. Check "
            f"{self._url_setting}, and that the model class suits the server."
        )

    def incomplete(
        self, reason: str = "the stream ended before the server said it was done"
    ) -> IncompleteStreamError:
        """The reply stopped before its end."""
        return IncompleteStreamError(f"The reply from {self._config.url} broke off: {reason}.")

    def send_failed(self, error: Exception) -> ModelError:
        """The connection failed before the reply began."""
        if _is_timeout_after_connecting(error):
            return self.timed_out()
        cause = error.__cause__ or error
        reason = self._quote(str(cause)) or type(cause).__name__
        return ModelConnectionError(
            f"Could not reach {self._config.url} ({reason}). Check that the server is running, "
            f"and that {self._url_setting} points to it."
        )

    def sign_in_failed(self, error: Exception) -> ModelError:
        """No credential could be had. The error's text is left out, since it may hold one."""
        import httpx2

        is_transient = isinstance(error, ConnectionError | TimeoutError | httpx2.TransportError)
        source = "client=" if self._config.has_client else "The api_key= function"
        return (ModelConnectionError if is_transient else AuthenticationError)(
            f"{source} raised {type(error).__name__} before a request to {self._config.url}. "
            "Check its sign-in. This error's __cause__ has the details."
        )

    def read_failed(self, error: Exception) -> ModelError:
        """The connection failed in the middle of the reply."""
        if _is_timeout_after_connecting(error):
            return self.timed_out()
        return self.incomplete(self._quote(str(error)) or "the connection was lost")

    def timed_out(self) -> ModelError:
        """The server stayed silent."""
        return ModelTimeoutError(
            f"{self._config.url} was silent for {self._timeout} s. If it is only slow, "
            "raise the model's timeout=."
        )

    def _quote(self, text: str) -> str:
        text = " ".join(self._config.redact(text).split())
        return text if len(text) <= _MAX_QUOTE_LENGTH else text[:_MAX_QUOTE_LENGTH] + "…"


def _is_timeout_after_connecting(error: Exception) -> bool:
    import httpx2

    timeouts = (httpx2.ReadTimeout, httpx2.WriteTimeout, httpx2.PoolTimeout)
    # An SDK wraps httpx's error in its own.
    return isinstance(error, timeouts) or isinstance(error.__cause__, timeouts)


def _retry_after(headers: Mapping[str, str]) -> float | None:
    """The seconds that a server asks us to wait, or None if no header gives a valid time."""
    from email.utils import mktime_tz, parsedate_tz

    for name, per_second in (("retry-after-ms", 1000), ("retry-after", 1)):
        with suppress(ValueError):
            seconds = float(headers.get(name, "")) / per_second
            if 0 <= seconds < math.inf:
                return seconds
    with suppress(ValueError, OverflowError):
        if date := parsedate_tz(headers.get("retry-after", "")):
            return max(0.0, mktime_tz(date) - time.time())
    return None
