"""Reading a reply: the part that all APIs share."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import Any

from graphflow.messages.message import Message, ToolCallFragment
from graphflow.messages.usage import Usage
from graphflow.providers.transport.endpoint import encode

Json = dict[str, Any]


class ReportedError(Exception):
    """An event says that the reply failed. The argument is the server's error object."""


class ReplyReader(ABC):
    """Turns one reply's events into chunks of content, and gathers the rest for a last chunk.

    An event of the wrong shape may raise what it will: the caller reports it as unreadable.
    """

    def __init__(self) -> None:
        self.finished = False
        """Whether the server has said that the content is whole."""
        self.over = False
        """Whether no more events are to come."""
        self.finish_reason = "stop"
        self.usage: Usage | None = None
        self.metadata: Json = {}
        self.kept: Json = {}
        """What this server will want back with the reply."""
        self._has_calls = False

    @abstractmethod
    def read(self, event: Json) -> Message | None:
        """Take in one event, and return its content if it has any."""

    @abstractmethod
    def as_events(self, body: Json) -> Iterable[Json]:
        """The events that would have streamed this whole reply, so both are read alike."""

    def read_done_marker(self) -> None:
        """Take in `data: [DONE]`."""
        self.over = True

    def last_chunk(self, maker: str) -> Message:
        """All that is known of the reply besides its content."""
        calls_end_it = self._has_calls and self.finish_reason == "stop"
        return Message(
            "assistant",
            finish_reason="tool_calls" if calls_end_it else self.finish_reason,
            usage=self.usage,
            metadata=self.metadata,
            provider_data={maker: self.kept} if self.kept else {},
        )

    def identify(self, response: Json) -> None:
        """Note the reply's id and the model that really wrote it."""
        for key in ("id", "model"):
            if response.get(key):
                self.metadata[f"response_{key}"] = str(response[key])

    def chunk(
        self, text: str = "", reasoning: str = "", fragments: tuple[ToolCallFragment, ...] = ()
    ) -> Message | None:
        """A chunk, unless it would be empty."""
        if not (text or reasoning or fragments):
            return None
        if type(text) is not str or type(reasoning) is not str:
            raise TypeError("text must be a string")
        if fragments:
            self._has_calls = True
        return Message("assistant", text, reasoning=reasoning, tool_call_fragments=fragments)


def fragment(
    index: int | None, *, id: object = "", name: object = "", arguments: object = ""
) -> ToolCallFragment:
    """A piece of a call from a server's fields: any may be null, and arguments may be an object."""
    if not isinstance(arguments, str):
        arguments = "" if arguments is None else encode(arguments).decode()
    return ToolCallFragment(
        index=None if index is None else int(index),
        id=str(id or ""),
        name=str(name or ""),
        arguments=arguments,
    )


def count(usage: Mapping[str, Any], name: str, detail: str = "") -> int:
    """A token counter, of which servers omit or null any."""
    value = usage.get(name)
    return int((value.get(detail) if value and detail else value) or 0)
