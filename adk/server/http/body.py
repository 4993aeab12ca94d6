"""Reading a request's body, within the limits."""

from codecs import BOM_UTF8

import anyio
from pydantic_core import from_json
from starlette.requests import Request
from starlette.types import Message, Receive

from adk.server.errors import ApiError

MAX_DEPTH = 100
"""The most that can be allowed: the journal takes nothing deeper."""
_PATIENCE = 60  # seconds


async def read_body(request: Request, max_bytes: int, max_depth: int) -> bytes:
    """The body, which is empty or JSON."""
    announced = request.headers.get("content-length", "")
    if announced.isdecimal() and int(announced) > max_bytes:
        raise _too_large(max_bytes)
    body = bytearray()
    with anyio.move_on_after(_PATIENCE) as timer:
        async for chunk in request.stream():
            body += chunk
            if len(body) > max_bytes:
                raise _too_large(max_bytes)
    if timer.cancelled_caught:
        raise ApiError(408, "SlowBody", f"The body did not arrive within {_PATIENCE} seconds.")
    if json := bytes(body).removeprefix(BOM_UTF8):
        _check(json, request.headers.get("content-type", ""), max_depth)
    return json


def receive_again(body: bytes, receive: Receive) -> Receive:
    """Give the next reader a body that has been read already."""
    unread: list[Message] = [{"type": "http.request", "body": body}]

    async def replay() -> Message:
        return unread.pop() if unread else await receive()

    return replay


def _check(json: bytes, content_type: str, max_depth: int) -> None:
    # Another site's page cannot send this type without asking first, as it can a form's.
    if content_type.partition(";")[0].strip().lower() != "application/json":
        raise ApiError(415, "NotJSON", "Send the body with Content-Type: application/json.")
    too_deep = ApiError(422, "TooDeep", f"The body is nested more than {max_depth} deep.")
    try:
        level = [from_json(json, allow_inf_nan=False)]
    except ValueError as error:
        if "recursion limit" in str(error):
            raise too_deep from None
        raise ApiError(400, "InvalidJSON", f"The body is not JSON in UTF-8: {error}.") from None
    for _ in range(max_depth):
        level = [
            item
            for each in level
            if isinstance(each, dict | list)
            for item in (each.values() if isinstance(each, dict) else each)
        ]
    if any(isinstance(each, dict | list) for each in level):
        raise too_deep


def _too_large(max_bytes: int) -> ApiError:
    message = f"The body is over {max_bytes:,} bytes. Send less, or raise max_body_bytes=."
    return ApiError(413, "BodyTooLarge", message)
