"""What a server's complaint means, whichever way it is worded."""

import math
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

from graphflow.models.errors import (
    AuthenticationError,
    BadRequestError,
    ContextTooLongError,
    ModelError,
    ModelTimeoutError,
    OverloadedError,
    RateLimitError,
)

_TOO_LONG = (
    r"(?i)context[ _](length|size|window|limit)|(prompt|input) is too long"
    r"|exceeds the maximum number of tokens|maximum prompt length"
)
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
}
_KIND_OF_STATUS: dict[int, type[ModelError]] = {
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
class Complaint:
    """An error as a server reported it."""

    message: str
    codes: tuple[str, ...] = ()
    status: int | None = None

    @classmethod
    def read(cls, body: Any, status: int | None = None) -> Self:
        """Find the message and codes in an error's body. Without a status, its codes give one."""
        if isinstance(body, list) and body:
            body = body[0]
        if isinstance(body, dict) and body.get("error"):
            inner = body["error"]
            body = inner if isinstance(inner, dict) else {"message": inner, **body}
        if not isinstance(body, dict):
            return cls(str(body or ""), status=status)
        codes = tuple(str(body[key]) for key in ("code", "type") if body.get(key))
        implied = (
            int(code) if re.fullmatch(r"[45]\d\d", code) else _STATUS_OF_CODE.get(code)
            for code in codes
        )
        message = body.get("message") or body.get("detail") or body
        return cls(str(message), codes, status or next(filter(None, implied), None))

    @property
    def kind(self) -> type[ModelError]:
        """The error to raise."""
        status = self.status or 500
        if "insufficient_quota" in self.codes:  # Sent as a 429, but waiting does not help.
            return ModelError
        if status in _KIND_OF_STATUS:
            return _KIND_OF_STATUS[status]
        if re.search(_TOO_LONG, " ".join([self.message, *self.codes])):
            return ContextTooLongError
        return OverloadedError if status >= 500 else BadRequestError


def retry_after(headers: Mapping[str, str]) -> float | None:
    """The seconds that a server asks us to wait, if it says so intelligibly."""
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
