"""Reading a server's response, whole as JSON or as a stream of server-sent events."""

from codecs import BOM_UTF8
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Self

import anyio
from pydantic_core import from_json

from graphflow.models.errors import ModelError
from graphflow.providers.transport.config import ServerConfig
from graphflow.providers.transport.errors import ModelErrorFactory, ProviderErrorBody

if TYPE_CHECKING:
    import httpx2

_DRAIN_TIMEOUT = 0.25
_MAX_EVENT_BYTES = 64 << 20  # An event that never ends must not fill the memory.


class EndpointResponse:
    """A successful response whose body is still to be read."""

    def __init__(
        self, response: "httpx2.Response", errors: ModelErrorFactory, config: ServerConfig
    ) -> None:
        self.headers = response.headers
        self._errors, self._config = errors, config
        self._response = response
        self._body = response.aiter_bytes()
        self._parser = _SSEParser()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        if not self._response.is_closed:
            with anyio.CancelScope(shield=True):
                await self._response.aclose()
        with suppress(RuntimeError):  # A loop that is ending may be closing it already.
            await self._body.aclose()

    async def receive(self) -> bytes:
        """The next bytes of the body, or `b""` at its end."""
        try:
            return await anext(self._body, b"")
        except Exception as error:
            self._config.redact_chain(error)
            raise self._errors.read_failed(error) from error

    def events_in(self, received: bytes) -> list[tuple[bytes, bool]]:
        """The events that these bytes complete. Pass each result of `receive`, in order."""
        events = self._parser.feed(received)
        if self._parser.buffered > _MAX_EVENT_BYTES:
            raise self._errors.event_too_large(_MAX_EVENT_BYTES)
        return events

    async def drain(self) -> None:
        """Read to the end, so that the connection can be reused. Give up if the server is slow."""
        with anyio.move_on_after(_DRAIN_TIMEOUT), suppress(ModelError):
            while await self.receive():
                pass

    async def json(self) -> dict[str, Any]:
        """The whole body."""
        pieces = []
        while piece := await self.receive():
            pieces.append(piece)
        return self.parse(b"".join(pieces).strip())

    def parse(self, payload: bytes, is_error: bool = False) -> dict[str, Any]:
        """Parse a body or an event. Raise the error in it, which servers send under status 200."""
        try:
            value = from_json(payload, allow_inf_nan=False)
        except ValueError:
            value = None
        if is_error or (isinstance(value, dict) and value.get("error")):
            reported = ProviderErrorBody.parse(value or payload.decode(errors="replace"))
            raise self._errors.reported(reported, self.headers)
        if isinstance(value, dict):
            return value
        if payload[:1] in (b"{", b""):
            raise self._errors.incomplete("its JSON is incomplete or damaged")
        raise self._errors.unreadable(payload)


class _SSEParser:
    """Turns the bytes of a stream, split anywhere, into the payloads of its server-sent events.

    The SDKs' parsers drop `error:` lines, and hide how a stream ended.
    """

    def __init__(self) -> None:
        self.buffered = 0
        """The bytes received since the last event ended, counted in whole reads."""
        self._partial_line: list[bytes] = []
        self._data: list[bytes] = []
        self._is_error = False
        self._ended_in_cr = False

    def feed(self, received: bytes) -> list[tuple[bytes, bool]]:
        """Each event that these bytes complete: its payload, and whether it is an error.

        Empty `received` means the end of the stream, which completes the last event.
        """
        events = []
        self.buffered += len(received)
        for line in self._lines(received or b"\r\r"):
            if line:
                field, _, value = line.removeprefix(BOM_UTF8).partition(b":")
                if field == b"data":
                    self._data.append(value)
                elif field == b"error":  # Older llama.cpp servers.
                    self._data.append(value)
                    self._is_error = True
                elif field == b"event" and value.strip() == b"error":
                    self._is_error = True
                continue
            if payload := b"\n".join(self._data).strip():
                events.append((payload, self._is_error))
            self._data.clear()
            self._is_error, self.buffered = False, 0
        return events

    def _lines(self, received: bytes) -> list[bytes]:
        if self._ended_in_cr:  # A CR LF that is split over two reads is one line end.
            received = received.removeprefix(b"\n")
        self._ended_in_cr = received.endswith(b"\r")
        lines = received.splitlines()
        rest = lines.pop() if lines and not received.endswith((b"\n", b"\r")) else b""
        if lines and self._partial_line:
            lines[0] = b"".join([*self._partial_line, lines[0]])
            self._partial_line.clear()
        if rest:
            self._partial_line.append(rest)
        return lines
