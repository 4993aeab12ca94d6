"""A chat model behind an HTTP API. A subclass says how to write requests and read replies."""

from abc import abstractmethod
from collections.abc import AsyncGenerator, Mapping
from hashlib import sha256
from typing import ClassVar

from graphflow.base.validate import Duration
from graphflow.errors import DefinitionError, InvalidValueError
from graphflow.messages.chunks import concat_messages
from graphflow.messages.message import Message
from graphflow.models.chat_model import (
    NO_OPTIONS,
    ChatModel,
    ModelOptions,
    ModelRequest,
    checked_options,
)
from graphflow.models.errors import ModelError
from graphflow.providers.reply import Json, ReplyReader, ReportedError
from graphflow.providers.transport.config import Secret, Vendor
from graphflow.providers.transport.endpoint import DEFAULT_TIMEOUT, Endpoint, Response
from graphflow.providers.transport.errors import Complaint
from graphflow.providers.transport.response import EventParser

WRONG_SHAPE = (AttributeError, LookupError, TypeError, ValueError)


class RemoteModel(ChatModel):
    """What the providers share: the connection, the errors, and the reading of a stream."""

    _vendor: ClassVar[Vendor]
    _path: ClassVar[str]
    _require_stream_end = True

    def __init__(
        self,
        model: str,
        *,
        base_url: str | None = None,
        api_key: Secret | None = None,
        options: ModelOptions = NO_OPTIONS,
        timeout: Duration | None = DEFAULT_TIMEOUT,
        headers: Mapping[str, Secret] | None = None,
    ) -> None:
        """Set the model up, without connecting.

        Args:
            model: The server's name for the model.
            base_url: The server. The default is the vendor's `*_BASE_URL` variable, then its API.
            api_key: The default is the vendor's `*_API_KEY` variable. `""` sends no key.
            options: Settings for every call. A request's own options override them.
            timeout: How long the server may stay silent.
            headers: Further HTTP headers.
        """
        self.name = checked_name(model)
        self.options = checked_options(options)
        self._endpoint = Endpoint(
            self._vendor, base_url=base_url, api_key=api_key, headers=headers, timeout=timeout
        )
        # Our key in `provider_data`. One API at one server made a signature, and only it may
        # get it back; a digest keeps the server's address out of journals.
        self._maker = sha256(f"{self._endpoint.address.url}{self._path}".encode()).hexdigest()[:12]

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r}, base_url={self._endpoint.address.url!r})"

    @abstractmethod
    def _body(self, request: ModelRequest, options: ModelOptions, *, stream: bool) -> Json:
        """The request in this API's terms. Fields that are None are not sent."""

    @abstractmethod
    def _reader(self) -> ReplyReader: ...

    async def generate(self, request: ModelRequest) -> Message:
        """Return the whole reply."""
        async with await self._post(request, stream=False) as response:
            return await self._read_whole(response)

    async def stream(self, request: ModelRequest) -> AsyncGenerator[Message, None]:
        """Yield the content as it arrives, then one chunk with the usage and the finish reason."""
        async with await self._post(request, stream=True) as response:
            content_type = response.headers.get("content-type", "").lower()
            if content_type.startswith(("application/json", "text/html")):
                yield await self._read_whole(response)
                return
            reader, parser = self._reader(), EventParser()
            while not reader.over:
                received = await self._receive(response, reader)
                for payload, is_error in parser.feed(received):
                    if payload == b"[DONE]":
                        reader.read_done_marker()
                    elif chunk := self._read(reader, response.parse(payload, is_error)):
                        yield chunk
                    if reader.over:
                        await response.drain()
                        break
                if not received:
                    break
        if not reader.finished and self._require_stream_end:
            raise self._endpoint.broke_off("the stream ended before the server said it was done")
        yield reader.last_chunk(self._maker)

    async def _post(self, request: ModelRequest, *, stream: bool) -> Response:
        if not isinstance(request, ModelRequest) or isinstance(request.messages, str | Message):
            raise InvalidValueError(
                "A model is called with a list of Messages in a request: "
                "ModelRequest([Message.user(text)])."
            )
        options = self.options | request.options
        body = {"model": self.name, "stream": stream or None}
        body |= self._body(request, options, stream=stream)
        return await self._endpoint.post(self._path, {**body, **(options.extra or {})})

    async def _receive(self, response: Response, reader: ReplyReader) -> bytes:
        try:
            return await response.receive()
        except ModelError:
            if reader.finished:  # At most the usage is lost, which is no reason to pay again.
                return b""
            raise

    async def _read_whole(self, response: Response) -> Message:
        body, reader = await response.json(), self._reader()
        try:
            events = list(reader.as_events(body))
        except WRONG_SHAPE:
            raise self._endpoint.unreadable(body) from None
        chunks = [chunk for event in events if (chunk := self._read(reader, event))]
        return concat_messages([*chunks, reader.last_chunk(self._maker)])

    def _read(self, reader: ReplyReader, event: Json) -> Message | None:
        # Neither cause is chained: it may quote the server, and the server may quote the key.
        try:
            return reader.read(event)
        except ReportedError as error:
            raise self._endpoint.refused(Complaint.read(error.args[0]), {}) from None
        except WRONG_SHAPE:
            raise self._endpoint.unreadable(event) from None


def checked_name(model: str) -> str:
    """The name, which is often read from a variable that may be unset."""
    if not isinstance(model, str) or not model.strip():
        raise DefinitionError(f"The first argument must be the model's name, not {model!r}.")
    return model.strip()
