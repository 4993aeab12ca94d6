"""Responses: JSON, errors and event streams."""

import re
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import aclosing
from dataclasses import asdict
from typing import Any, TypeVar

from sse_starlette import EventSourceResponse
from starlette.responses import JSONResponse, Response

from adk.server.errors import ApiError
from graphflow.values.delta import to_text

T = TypeVar("T")

EVENT_STREAM: dict[int | str, Any] = {200: {"content": {"text/event-stream": {}}}}
"""For a route's OpenAPI description."""

# UTF-8 has no lone surrogates, and some readers of event streams end a line at the other three.
_TO_ESCAPE = re.compile("[\ud800-\udfff\x85\u2028\u2029]")
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}
_SEND_TIMEOUT = 60  # seconds, for a client that has stopped reading


class EscapingJSONResponse(JSONResponse):
    """JSON that can hold any text, even the lone surrogates that a model may write."""

    def render(self, content: Any) -> bytes:
        return _encoded(to_text(content))


def error_response(error: ApiError) -> Response:
    """The response to a request that cannot be met."""
    return EscapingJSONResponse(
        {"error": asdict(error.error)}, error.status, _HEADERS.get(error.status)
    )


def sse_message(json: str, id: int | None = None) -> bytes:
    """One server-sent event."""
    return (b"" if id is None else b"id: %d\n" % id) + b"data: %b\n\n" % _encoded(json)


def event_stream(
    items: AsyncGenerator[T, None], encode: Callable[[T], bytes], first: bytes = b""
) -> Response:
    """A response that goes on until the items end, the client leaves or the server stops."""

    async def chunks() -> AsyncIterator[bytes]:
        yield first
        async with aclosing(items):
            async for item in items:
                yield encode(item)

    return EventSourceResponse(chunks(), sep="\n", send_timeout=_SEND_TIMEOUT)


def _encoded(json: str) -> bytes:
    return _TO_ESCAPE.sub(lambda found: f"\\u{ord(found[0]):04x}", json).encode()
