"""Reading a request's body, within the limits."""

import re
from codecs import BOM_UTF8
from itertools import accumulate

import anyio
from pydantic_core import from_json
from starlette.requests import Request
from starlette.types import Message, Receive

from adk.server.errors import ApiError

MAX_DEPTH = 100
"""The most that can be allowed: the journal takes nothing deeper."""
_READ_TIMEOUT = 60  # seconds
# The closing quote is optional, or an unterminated string would take quadratic time.
_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
_NESTING = {ord("["): 1, ord("{"): 1, ord("]"): -1, ord("}"): -1}
_NOT_BRACKETS = bytes(byte for byte in range(256) if byte not in _NESTING)


async def read_body(request: Request, max_bytes: int, max_depth: int) -> bytes:
    """The body, which is empty or JSON."""
    announced = request.headers.get("content-length", "")
    if announced.isdecimal() and int(announced) > max_bytes:
        raise _too_large(max_bytes)
    body = bytearray()
    with anyio.move_on_after(_READ_TIMEOUT) as timer:
        async for chunk in request.stream():
            body += chunk
            if len(body) > max_bytes:
                raise _too_large(max_bytes)
    if timer.cancelled_caught:
        raise ApiError(408, "SlowBody", f"The body did not arrive within {_READ_TIMEOUT} seconds.")
    if json := bytes(body).removeprefix(BOM_UTF8):
        _check(json, request.headers.get("content-type", ""), max_depth)
    return json


def receive_again(body: bytes, receive: Receive) -> Receive:
    """Give the next reader a body that has been read already."""
    delivered = False

    async def receive_body_first() -> Message:
        nonlocal delivered
        if delivered:
            return await receive()
        delivered = True
        return {"type": "http.request", "body": body}

    return receive_body_first


def _check(json: bytes, content_type: str, max_depth: int) -> None:
    # This stops cross-site requests: unlike a form's types, this one needs a CORS preflight.
    if content_type.partition(";")[0].strip().lower() != "application/json":
        raise ApiError(415, "NotJSON", "Send the body with Content-Type: application/json.")
    if _is_deeper_than(max_depth, json):
        raise ApiError(422, "TooDeep", f"The body is nested more than {max_depth} deep.")
    try:
        from_json(json, allow_inf_nan=False)
    except ValueError as error:
        raise ApiError(400, "InvalidJSON", f"The body is not JSON in UTF-8: {error}.") from None


def _is_deeper_than(max_depth: int, json: bytes) -> bool:
    """Count the brackets, since a parser would stop at a depth limit of its own."""
    brackets = _STRING.sub(b"", json).translate(None, _NOT_BRACKETS)
    return any(depth > max_depth for depth in accumulate(map(_NESTING.__getitem__, brackets)))


def _too_large(max_bytes: int) -> ApiError:
    message = f"The body is over {max_bytes:,} bytes. Send less, or raise max_body_bytes=."
    return ApiError(413, "BodyTooLarge", message)
