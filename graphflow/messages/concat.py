"""Joining the chunks of a streamed message."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

from pydantic_core import from_json

from graphflow.errors import InvalidValueError
from graphflow.messages.message import Message, Role, ToolCall, ToolCallFragment, new_id
from graphflow.messages.usage import Usage

Text = TypeVar("Text", bound=str)


def concat_messages(chunks: Sequence[Message]) -> Message:
    """Join chunks into the message that they spell, which has an id and whole tool calls.

    Text and reasoning join. Roles, names and tool call ids must agree. Each usage counter takes
    its maximum and the last finish reason wins. In `metadata` and `provider_data`, mappings merge,
    lists join, and of other values the last wins.
    """
    finish_reason = next((c.finish_reason for c in reversed(chunks) if c.finish_reason), "")
    calls = [call for chunk in chunks for call in chunk.tool_calls]
    if fragments := [fragment for chunk in chunks for fragment in chunk.tool_call_fragments]:
        calls += _assemble(fragments, cut_short=finish_reason == "length")
    roles: set[Role] = {chunk.role for chunk in chunks}
    return Message(
        _agreed("role", roles) or "assistant",
        "".join([chunk.text for chunk in chunks]),
        id=next((chunk.id for chunk in chunks if chunk.id), None) or new_id(),
        name=_agreed("name", {chunk.name for chunk in chunks}) or "",
        attachments=tuple([item for chunk in chunks for item in chunk.attachments]),
        tool_calls=_with_distinct_ids(calls),
        tool_call_id=_agreed("tool_call_id", {chunk.tool_call_id for chunk in chunks}) or "",
        is_error=any(chunk.is_error for chunk in chunks),
        reasoning="".join([chunk.reasoning for chunk in chunks]),
        finish_reason=finish_reason,
        usage=_highest([chunk.usage for chunk in chunks if chunk.usage]),
        metadata=_merged([chunk.metadata for chunk in chunks if chunk.metadata]),
        provider_data=_merged([chunk.provider_data for chunk in chunks if chunk.provider_data]),
    )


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
    """Containers in `target` are always our own copies, so growing them harms no chunk."""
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
class _Draft:
    """A tool call whose fragments are still arriving."""

    index: int | None
    id: str = ""
    name: str = ""
    pieces: list[str] = field(default_factory=list)

    def is_followed_by(self, fragment: ToolCallFragment) -> bool:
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
        text = "".join(self.pieces)
        try:
            value = from_json(text.encode()) if text.strip() else None
            json.dumps(value, allow_nan=False)  # NaN and 1e999 could be neither stored nor sent.
        except ValueError:
            value = text
        if value is None or isinstance(value, dict):
            return ToolCall(self.name, value or {}, id=self.id)
        return ToolCall(self.name, id=self.id, unparsed=text)


def _assemble(fragments: Iterable[ToolCallFragment], *, cut_short: bool) -> list[ToolCall]:
    """Servers omit, reuse and misnumber indexes, so an index is a key and never a position."""
    drafts: list[_Draft] = []
    by_id: dict[tuple[int | None, str], _Draft] = {}
    latest: dict[int | None, _Draft] = {}
    for fragment in fragments:
        index = fragment.index
        draft = by_id.get((index, fragment.id)) or latest.get(index)
        if draft is None or draft.is_followed_by(fragment):
            drafts.append(draft := _Draft(index))
        latest[index] = latest[None] = draft
        if fragment.id:
            draft.id = fragment.id
            by_id[index, draft.id] = by_id[None, draft.id] = draft
        draft.name = draft.name or fragment.name
        if fragment.arguments:
            draft.pieces.append(fragment.arguments)
    if cut_short and not "".join(drafts[-1].pieces).strip():
        # Cut before its arguments began, it must not pass for a call that has none.
        drafts[-1].pieces = ["…"]
    drafts.sort(key=lambda draft: -1 if draft.index is None else draft.index)
    return [draft.finish() for draft in drafts]


def _with_distinct_ids(calls: Iterable[ToolCall]) -> tuple[ToolCall, ...]:
    distinct: dict[str, ToolCall] = {}
    for call in calls:
        if not call.id or call.id in distinct:
            call = replace(call, id=new_id())
        distinct[call.id] = call
    return tuple(distinct.values())
