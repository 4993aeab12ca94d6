"""Reaching OpenAI's APIs, and those like them.

A request is a plain POST, so it needs the SDK only if the user brings a client. Importing the SDK
defines hundreds of pydantic models, which takes longer than all the rest of a program's start.
"""

import json
import os
from contextlib import aclosing
from importlib import import_module
from typing import TYPE_CHECKING, Any

from graphflow.providers.transport.clients import Clients, HttpPool
from graphflow.providers.transport.config import header_value
from graphflow.providers.transport.endpoint import Endpoint

if TYPE_CHECKING:
    import httpx2

_HEADERS = {
    "Accept": "application/json",
    "Content-Type": "application/json",
    "User-Agent": "graphflow",
}
_ACCOUNT_VARIABLES = {"OpenAI-Organization": "OPENAI_ORG_ID", "OpenAI-Project": "OPENAI_PROJECT_ID"}


class _HttpClients(Clients):
    """Its default client is the plain HTTP client, with no SDK around it."""

    def _make_default(self, sdk: Any, pool: HttpPool) -> Any:
        return self._http(pool)


class OpenAIEndpoint(Endpoint):
    """One server of OpenAI's APIs."""

    _clients_class = _HttpClients

    def _library(self) -> Any:
        return super()._library() if self.config.has_client else import_module("httpx2")

    async def _auth_headers(self) -> dict[str, Any]:
        config, key = self.config, await self._key()
        headers = {}
        if config.uses_environment:
            for name, variable in _ACCOUNT_VARIABLES.items():
                if value := header_value(os.environ.get(variable, ""), variable):
                    headers[name.title()] = value
            headers |= config.vendor.environment_headers()
        if config.rotates_key or not key:  # That header overrides only a fixed key.
            headers.pop("Authorization", None)
        return _HEADERS | ({"Authorization": f"Bearer {key}"} if key else {}) | headers

    async def _send(
        self, client: Any, path: str, content: bytes, headers: dict[str, Any], *, streams: bool
    ) -> "httpx2.Response":
        """A failure raises the SDK's error, so that its cause is the same as with `client=`."""
        config = self.config
        if config.has_client:
            return await super()._send(client, path, content, headers, streams=streams)
        import httpx2

        request = client.build_request(
            "POST",
            f"{config.request_url}/{path.lstrip('/')}",
            params=config.query or None,
            content=content,
            headers=headers,
            timeout=self._timeouts(),
        )
        config.note_sent(request)  # The SDK's errors hold it without its credentials.
        try:
            # A redirect would carry the prompt and custom headers to a host that nobody chose.
            response: httpx2.Response = await client.send(
                request, stream=True, follow_redirects=False
            )
            if response.is_success:
                return response
            async with aclosing(response):
                await response.aread()
        except httpx2.HTTPStatusError as error:  # A hook of the user's client has left no body.
            raise _status_error(error.response, "") from None
        except httpx2.RequestError as error:
            import openai

            is_timeout = isinstance(error, httpx2.TimeoutException)
            error_class = openai.APITimeoutError if is_timeout else openai.APIConnectionError
            raise error_class(request=request) from error
        raise _status_error(response, response.text)


def _status_error(response: "httpx2.Response", text: str) -> Exception:
    import openai

    try:
        body = json.loads(text)
    except (ValueError, RecursionError):
        body = text.strip()
    body = body.get("error", body) if isinstance(body, dict) else body
    status = response.status_code
    error_class = {
        400: openai.BadRequestError,
        401: openai.AuthenticationError,
        403: openai.PermissionDeniedError,
        404: openai.NotFoundError,
        409: openai.ConflictError,
        422: openai.UnprocessableEntityError,
        429: openai.RateLimitError,
    }.get(status, openai.InternalServerError if status >= 500 else openai.APIStatusError)
    return error_class(f"Error code: {status}", response=response, body=body)
