"""The checks that come before any route, and the turning of errors into responses."""

from http import HTTPStatus
from urllib.parse import unquote

from fastapi.exceptions import RequestValidationError
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from adk.server.errors import ApiError
from adk.server.http.access import Access
from adk.server.http.body import read_body, receive_again
from adk.server.http.responses import error_response

_HEADERS = {"X-Content-Type-Options": "nosniff", "Cache-Control": "no-store"}


class RequestGuard:
    """ASGI middleware that checks a request's source and its body."""

    def __init__(self, app: ASGIApp, access: Access, max_body_bytes: int, max_depth: int) -> None:
        self._app, self._access, self._limits = app, access, (max_body_bytes, max_depth)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        responding = False

        async def send_with_headers(message: Message) -> None:
            nonlocal responding
            if message["type"] == "http.response.start":
                responding = True
                for name, value in _HEADERS.items():
                    MutableHeaders(scope=message).setdefault(name, value)
            await send(message)

        request = Request(scope, receive)
        try:
            self._access.check_source(request)
            body = await read_body(request, *self._limits)
            _keep_slashes_encoded(scope)
            await self._app(scope, receive_again(body, receive), send_with_headers)
        except ClientDisconnect:
            pass
        except Exception as error:
            if responding:
                raise
            await error_response(ApiError.of(error))(scope, receive, send_with_headers)


async def framework_error_response(request: Request, error: Exception) -> Response:
    """FastAPI's own errors in our format. They omit the input, which may be secret."""
    if isinstance(error, HTTPException):
        name = HTTPStatus(error.status_code).phrase.replace(" ", "")
        message = str(error.detail)
        if message == HTTPStatus(error.status_code).phrase and error.status_code in (404, 405):
            message = "No route takes this request. GET /openapi.json describes them."
        response = error_response(ApiError(error.status_code, name, message))
        response.headers.update(error.headers or {})
        return response
    assert isinstance(error, RequestValidationError)
    reasons = [f"{'.'.join(map(str, e['loc'])):.200}: {e['msg']:.300}" for e in error.errors()[:5]]
    message = f"{'; '.join(reasons)}. GET /openapi.json describes what this route takes."
    return error_response(ApiError(422, "InvalidRequest", message))


def _keep_slashes_encoded(scope: Scope) -> None:
    """Let an id such as "orders/42" stay one segment of the path. Routes decode it."""
    raw = (scope.get("raw_path") or b"").decode("latin-1").partition("?")[0]
    if "%" in raw and unquote(raw) == scope["path"]:
        segments = (unquote(segment) for segment in raw.split("/"))
        scope["path"] = "/".join(part.replace("%", "%25").replace("/", "%2F") for part in segments)
