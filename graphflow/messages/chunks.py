"""Joining the chunks of a stream into one value: text, bytes, lists, dicts and messages."""

import json
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Generic, TypeVar

from pydantic_core import from_json
from typing_extensions import TypedDict

from graphflow.errors import InvalidValueError
from graphflow.messages.message import Message, Role, ToolCall, ToolCallFragment, new_id
from graphflow.messages.usage import Usage
from graphflow.typecheck import class_of, extra_items, fields_of, members, union
from graphflow.values.classes import is_open
from graphflow.values.parts import SCALARS

T = TypeVar("T")
Text = TypeVar("Text", bound=str)
Concat = Callable[[list[Any]], Any]

RECORDS_HINT = (
    "Take records as an AsyncIterator, or yield each in a list to get a list of them. If the dicts "
    "are pieces of one, add their node with concat=concat_dicts."
)


@dataclass(frozen=True)
class Chunks(Generic[T]):
    """The result of a stream whose chunks do not join."""

    chunks: list[T]


class UnjoinableError(InvalidValueError):
    """A stream's chunks cannot be joined into one value."""


def concat(chunks: list[Any], chunk_type: Any = Any, output_keys: Collection[str] = ()) -> Any:
    """Join strings, bytes, lists and messages, and dicts that are parts of one.

    Dicts that share a key may as well be records, and joining those would invent one. So only the
    `output_keys`, under which a graph has put the chunks of a stream, may come more than once.
    """
    classes = set(map(type, chunks)) or {class_of(members(chunk_type)[0]) or object}
    for cls, join in CONCATS.items():
        if all(issubclass(chunk_class, cls) for chunk_class in classes):
            return join(chunks)
    if all(issubclass(cls, dict) for cls in classes) and (
        chunks or not has_required_key(chunk_type)
    ):
        return _concat_parts(chunks, output_keys)
    if len(chunks) == 1:
        return chunks[0]
    found = " and ".join(sorted(cls.__name__ for cls in classes)) if chunks else "no"
    raise UnjoinableError(
        f"A stream of {found} chunks cannot be joined into one value. "
        "Add its node with concat=, or take the stream as an AsyncIterator."
    )


def can_concat(chunk_type: Any) -> bool:
    """Whether chunks of this type may join without a `concat=` function."""
    alternatives = members(chunk_type)
    return any(map(is_open, alternatives)) or (
        len(alternatives) == 1 and class_of(alternatives[0]) in (*CONCATS, dict)
    )


def has_required_key(chunk_type: Any) -> bool:
    """Whether this is a TypedDict with a required key, so that each chunk is a record."""
    fields = fields_of(chunk_type) if class_of(chunk_type) is dict else None
    return any(field.required for field in (fields or {}).values())


def chunk_type_of(whole: Any) -> Any:
    """The type of the chunks of a graph's output. One of a TypedDict may lack any key."""
    return union(_with_optional_keys(member, ()) for member in members(whole))


def _with_optional_keys(tp: Any, enclosing: tuple[Any, ...]) -> Any:
    if not has_required_key(tp) or tp in enclosing:
        return tp
    keys = {
        key: _with_optional_keys(field.type, (*enclosing, tp))
        for key, field in (fields_of(tp) or {}).items()
    }
    others = {} if (extra := extra_items(tp)) is None else {"extra_items": extra}
    make: Any = TypedDict
    return make(tp.__name__, keys, total=False, **others)


def _concat_parts(chunks: list[dict[Any, Any]], output_keys: Collection[str]) -> dict[Any, Any]:
    joined: dict[Any, Any] = {}
    for key, values in _values_by_key(chunks).items():
        if len(values) > 1 and key not in output_keys:
            raise UnjoinableError(
                f"A stream of dicts is needed as one value, but several have the key {key!r:.80}, "
                f"so they may be records. {RECORDS_HINT}"
            )
        joined[key] = values[0] if len(values) == 1 else concat(values, Any, output_keys)
    return joined


def concat_dicts(chunks: Sequence[Mapping[Any, Any]]) -> Any:
    """Join dicts that are pieces of one, by key. Give it to a node as `concat=concat_dicts`.

    The values under a key join as chunks do. Of numbers and booleans, the last one wins.
    """
    return {key: _concat_entry(values) for key, values in _values_by_key(chunks).items()}


def _values_by_key(chunks: Iterable[Mapping[Any, Any]]) -> dict[Any, list[Any]]:
    by_key: dict[Any, list[Any]] = {}
    for chunk in chunks:
        for key, value in chunk.items():
            by_key.setdefault(key, []).append(value)
    return by_key


def _concat_entry(values: list[Any]) -> Any:
    values = [value for value in values if value is not None] or [None]
    if len(values) == 1 or all(type(value) in SCALARS - {str} for value in values):
        return values[-1]
    are_dicts = all(isinstance(value, dict) for value in values)
    return concat_dicts(values) if are_dicts else concat(values)


def concat_messages(chunks: Sequence[Message]) -> Message:
    """Join chunks into one message, which has an id and whole tool calls.

    Text and reasoning join. Roles, names and tool call ids must agree. Each usage counter takes
    its maximum and the last finish reason wins. In `metadata` and `provider_data`, mappings merge,
    lists join, and of other values the last wins.
    """
    roles: set[Role] = {chunk.role for chunk in chunks}
    text = "".join([chunk.text for chunk in chunks])
    id = next((chunk.id for chunk in chunks if chunk.id), None) or new_id()
    chunks = _with_more_than_text(chunks)
    finish_reason = next((c.finish_reason for c in reversed(chunks) if c.finish_reason), "")
    calls = [call for chunk in chunks for call in chunk.tool_calls]
    if fragments := [fragment for chunk in chunks for fragment in chunk.tool_call_fragments]:
        cut_short = finish_reason in ("length", "content_filter", "incomplete")
        calls += _assemble_calls(fragments, cut_short=cut_short)
    return Message(
        _agreed("role", roles) or "assistant",
        text,
        id=id,
        name=_agreed("name", {chunk.name for chunk in chunks}) or "",
        attachments=tuple([item for chunk in chunks for item in chunk.attachments]),
        tool_calls=_with_distinct_ids(calls),
        tool_call_id=_agreed("tool_call_id", {chunk.tool_call_id for chunk in chunks}) or "",
        is_error=any(chunk.is_error for chunk in chunks),
        reasoning="".join([chunk.reasoning for chunk in chunks]),
        hosted_calls=tuple([call for chunk in chunks for call in chunk.hosted_calls]),
        hosted_results=tuple([result for chunk in chunks for result in chunk.hosted_results]),
        citations=tuple([citation for chunk in chunks for citation in chunk.citations]),
        finish_reason=finish_reason,
        usage=_highest([chunk.usage for chunk in chunks if chunk.usage]),
        metadata=_merged([chunk.metadata for chunk in chunks if chunk.metadata]),
        provider_data=_merged([chunk.provider_data for chunk in chunks if chunk.provider_data]),
    )


def _with_more_than_text(chunks: Sequence[Message]) -> list[Message]:
    """Few chunks have any other field, and one pass finds them sooner than a pass for each."""
    return [
        chunk
        for chunk in chunks
        if chunk.name
        or chunk.attachments
        or chunk.tool_calls
        or chunk.tool_call_fragments
        or chunk.tool_call_id
        or chunk.is_error
        or chunk.reasoning
        or chunk.hosted_calls
        or chunk.hosted_results
        or chunk.citations
        or chunk.finish_reason
        or chunk.usage
        or chunk.metadata
        or chunk.provider_data
    ]


def _agreed(what: str, values: set[Text]) -> Text | None:
    given = sorted(filter(None, values))
    if len(given) > 1:
        raise InvalidValueError(
            f"Chunks of one message must have the same {what}, but these have {given[0]!r} and "
            f"{given[1]!r}. To stream several messages, yield lists of messages."
        )
    return given[0] if given else None


def _highest(usages: Sequence[Usage]) -> Usage | None:
    if len(usages) < 2:
        return usages[0] if usages else None
    return Usage(*(max(getattr(u, name) for u in usages) for name in Usage.__dataclass_fields__))


def _merged(mappings: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    merged: dict[str, Any] = {}
    for mapping in mappings:
        _merge_into(merged, mapping)
    return merged


def _merge_into(target: dict[str, Any], source: Mapping[str, Any]) -> None:
    """Merge in place. Containers in `target` are always copies, so no chunk is changed."""
    for key, value in source.items():
        if type(value) is dict:
            if type(target.get(key)) is not dict:
                target[key] = {}
            _merge_into(target[key], value)
        elif type(value) is list:
            if type(target.get(key)) is not list:
                target[key] = []
            target[key] += value
        else:
            target[key] = value


@dataclass(slots=True)
class PartialCall:
    """A tool call whose fragments are still arriving."""

    index: int | None
    number: int
    """How many calls began before it."""
    id: str = ""
    name: str = ""
    pieces: list[str] = field(default_factory=list)
    sent: int = 0
    """How many of the pieces have gone out as events."""

    def is_ended_by(self, fragment: ToolCallFragment) -> bool:
        """Whether the fragment opens another call, though it came under this one's index."""
        if fragment.id and self.id:
            return fragment.id != self.id
        if not (fragment.name and self.name):
            return False
        # With no ids to go by, a repeated name means nothing until the arguments are complete.
        return fragment.name != self.name or (
            fragment.arguments.startswith("{")
            and bool(self.pieces)
            and self.pieces[-1].rstrip().endswith("}")
            and not self.finish().unparsed
        )

    def finish(self) -> ToolCall:
        return call_from_text(self.name, "".join(self.pieces), self.id)


def call_from_text(name: str, text: str, id: str = "") -> ToolCall:
    """A call whose arguments are this JSON. Text that is no object is kept as `unparsed`."""
    try:
        value = from_json(text.encode()) if text.strip() else None
        if isinstance(value, str) and value.lstrip().startswith("{"):  # It was encoded twice.
            value = from_json(value.encode())
        json.dumps(value, allow_nan=False)  # NaN and 1e999 could be neither stored nor sent.
    except ValueError:
        value = text
    if value is None or isinstance(value, dict):
        return ToolCall(name, value or {}, id=id)
    return ToolCall(name, id=id, unparsed=text)


class CallAssembler:
    """Groups fragments into tool calls.

    Servers omit, reuse and misnumber indexes, so an index is used as a key, never as a position. A
    fragment continues the call with its id, or else the latest call under its index.
    """

    def __init__(self) -> None:
        self.calls: list[PartialCall] = []
        self._by_id: dict[tuple[int | None, str], PartialCall] = {}
        self._latest: dict[int | None, PartialCall] = {}

    def add(self, fragment: ToolCallFragment) -> PartialCall:
        """Add a fragment to its call, and return that."""
        index = fragment.index
        call = self._by_id.get((index, fragment.id)) or self._latest.get(index)
        if call is None or call.is_ended_by(fragment):
            self.calls.append(call := PartialCall(index, len(self.calls)))
        self._latest[index] = self._latest[None] = call
        if fragment.id:
            call.id = fragment.id
            self._by_id[index, call.id] = self._by_id[None, call.id] = call
        call.name = call.name or fragment.name
        if fragment.arguments:
            call.pieces.append(fragment.arguments)
        return call


def _assemble_calls(fragments: Iterable[ToolCallFragment], *, cut_short: bool) -> list[ToolCall]:
    assembler = CallAssembler()
    for fragment in fragments:
        assembler.add(fragment)
    calls = assembler.calls
    if cut_short and not "".join(calls[-1].pieces).strip():
        # The token limit struck before the arguments began. Unparsable text keeps the call from
        # running as one that has no arguments.
        calls[-1].pieces = ["…"]
    calls.sort(key=lambda call: -1 if call.index is None else call.index)
    return [call.finish() for call in calls]


def _with_distinct_ids(calls: Iterable[ToolCall]) -> tuple[ToolCall, ...]:
    distinct: dict[str, ToolCall] = {}
    for call in calls:
        if not call.id or call.id in distinct:
            call = replace(call, id=new_id())
        distinct[call.id] = call
    return tuple(distinct.values())


CONCATS: dict[type, Concat] = {
    str: "".join,
    bytes: b"".join,
    list: lambda chunks: [item for chunk in chunks for item in chunk],
    Message: concat_messages,
}
