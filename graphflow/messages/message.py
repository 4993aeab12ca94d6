"""Messages and their parts."""

import os
import random
from base64 import b64encode
from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal, Self

from pydantic import SerializerFunctionWrapHandler, model_serializer

from graphflow.errors import InvalidValueError
from graphflow.messages.usage import Usage
from graphflow.values.classes import register_own_types
from graphflow.values.copying import never_copy
from graphflow.values.direct import store_directly
from graphflow.values.fast import quick_init

Role = Literal["system", "user", "assistant", "tool"]

_ids = random.Random()  # Our own, so that a user's seed cannot make ids repeat.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_ids.seed)


def new_id() -> str:
    """Make an id for a message or a tool call."""
    return _ids.getrandbits(64).to_bytes(8).hex()


class _Sparse:
    """Leaves empty fields out of the stored form, since most fields of a message are empty."""

    __slots__ = ()

    @model_serializer(mode="wrap")
    def _without_empty_fields(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {key: value for key, value in serialize(self).items() if value}


@quick_init
@dataclass(frozen=True, slots=True)
class ToolCall(_Sparse):
    """A model's request to run a tool.

    If what the model wrote is no JSON object, `arguments` is empty and `unparsed` holds the text.
    """

    name: str = ""
    arguments: Mapping[str, Any] = field(default_factory=dict)
    _: KW_ONLY
    id: str = field(default_factory=new_id)
    unparsed: str = ""

    def __step_input__(self) -> object:
        return self.name, self.arguments, self.unparsed


@dataclass(frozen=True, slots=True, kw_only=True)
class ToolCallFragment:
    """A piece of a tool call in a stream. Joining the chunks turns the pieces into calls."""

    index: int | None = None
    id: str = ""
    name: str = ""
    arguments: str = ""


@dataclass(frozen=True, slots=True)
class Attachment(_Sparse):
    """An image or a file, given by an `https:` or a `data:` URL."""

    url: str
    _: KW_ONLY
    media_type: str
    name: str = ""

    def __post_init__(self) -> None:
        if not isinstance(self.url, str) or self.url.find(":") < 2:  # C:\a.png has no scheme.
            raise InvalidValueError(
                "An Attachment takes an https: or a data: URL. For a file of your own, write "
                "Attachment.from_bytes(Path(...).read_bytes(), media_type=...)."
            )

    @classmethod
    def from_bytes(cls, content: bytes, *, media_type: str, name: str = "") -> Self:
        """An attachment that holds its content, in a `data:` URL."""
        url = f"data:{media_type};base64,{b64encode(content).decode()}"
        return cls(url, media_type=media_type, name=name)


@dataclass(frozen=True, slots=True, kw_only=True)
class Source(_Sparse):
    """A web page, or a file that the vendor holds. Its fields are text from outside."""

    url: str = ""
    title: str = ""
    file_id: str = ""
    quote: str = ""
    """The passage that was found or cited, if the vendor gives it."""

    @property
    def label(self) -> str:
        """Its title and where it is, to show to a person."""
        place = self.url or self.file_id
        return f"{self.title} ({place})" if self.title and place else self.title or place


@dataclass(frozen=True, slots=True, kw_only=True)
class Citation(Source):
    """A source for `message.text[start:end]`. In a chunk too, these count in the whole reply."""

    start: int = 0
    end: int = 0


@dataclass(frozen=True, slots=True, kw_only=True)
class HostedResult(_Sparse):
    """What came of a call of a hosted tool, which is in the same reply or an earlier one."""

    call_id: str = ""
    name: str = ""
    text: str = ""
    """What code printed, or the error."""
    sources: tuple[Source, ...] = ()
    """The pages and files that were found or made."""
    attachments: tuple[Attachment, ...] = ()
    is_error: bool = False


INSTRUCTION_ID = "instruction"
"""The id of the message that holds an agent's instruction, which is configuration and no input."""


@quick_init
@dataclass(frozen=True, slots=True)
class Message(_Sparse):
    """One immutable message, or one chunk of a streamed message. Equality ignores `id`."""

    role: Role
    text: str = ""
    _: KW_ONLY
    id: str = field(default="", compare=False)
    name: str = ""
    attachments: tuple[Attachment, ...] = ()
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_fragments: tuple[ToolCallFragment, ...] = ()
    tool_call_id: str = ""
    is_error: bool = False
    reasoning: str = ""
    hosted_calls: tuple[ToolCall, ...] = ()
    """The calls of tools that the vendor runs. Unlike `tool_calls`, they need no answer."""
    hosted_results: tuple[HostedResult, ...] = ()
    citations: tuple[Citation, ...] = ()
    finish_reason: str = ""
    usage: Usage | None = None
    metadata: Mapping[str, Any] = field(default_factory=dict)
    provider_data: Mapping[str, Any] = field(default_factory=dict)
    """What a provider needs sent back, such as a signature. Only that provider reads it."""

    def __step_input__(self) -> object:
        if self.id == INSTRUCTION_ID:
            return None
        # Ids are left out, since code that makes a message gets new ones each time it runs.
        return (
            self.role,
            self.text,
            self.name,
            self.attachments,
            self.tool_calls,
            self.is_error,
            self.metadata,
        )

    @classmethod
    def system(cls, text: str, **fields: Any) -> Self:
        """An instruction to the model."""
        return cls._new("system", text, fields)

    @classmethod
    def user(cls, text: str, *, attachments: Iterable[Attachment] = (), **fields: Any) -> Self:
        """What a person says."""
        fields["attachments"] = tuple(attachments)
        return cls._new("user", text, fields)

    @classmethod
    def assistant(
        cls, text: str = "", *, tool_calls: Iterable[ToolCall] = (), **fields: Any
    ) -> Self:
        """What a model says."""
        fields["tool_calls"] = tuple(tool_calls)
        return cls._new("assistant", text, fields)

    @classmethod
    def tool(
        cls, text: str, tool_call_id: str, *, attachments: Iterable[Attachment] = (), **fields: Any
    ) -> Self:
        """The result of the tool call with the given id."""
        fields.update(tool_call_id=tool_call_id, attachments=tuple(attachments))
        return cls._new("tool", text, fields)

    @classmethod
    def _new(cls, role: Role, text: str, fields: dict[str, Any]) -> Self:
        if not isinstance(text, str):
            raise InvalidValueError(
                f"A message's text is a str, not {type(text).__name__}. Write data as JSON text, "
                "and put images and files in attachments=."
            )
        fields["id"] = fields.get("id") or new_id()
        return cls(role, text, **fields)


never_copy(Message, ToolCall, Attachment, Usage, Source, Citation, HostedResult)
register_own_types(Message=Message, Attachment=Attachment, Usage=Usage)
register_own_types(ToolCall=ToolCall, ToolCallFragment=ToolCallFragment)
register_own_types(Source=Source, Citation=Citation, HostedResult=HostedResult)
store_directly(Usage, ToolCall, Attachment, Source, Citation, HostedResult, Message)
