"""What a model was sent, as JSON, and how that differs from the call before."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from adk.runner.conversation import context_reader
from adk.stores.store import Store
from adk.wire.text_changes import TextPieceJson, edits_between, text_changes
from graphflow.journal.log import RunLog
from graphflow.journal.requests import RecordedRequest, RecordedTool, RequestReader
from graphflow.messages.message import Message
from graphflow.values.delta import to_text
from graphflow.values.display import to_display_json


@dataclass(frozen=True)
class SettingChangeJson:
    """The model, or an option, before and now. An option that is not set is null."""

    name: str
    before: Any
    now: Any


@dataclass(frozen=True, kw_only=True)
class ChangesJson:
    """How a request differs from that of the step at `since`. What is the same is empty."""

    since: str
    settings: list[SettingChangeJson]
    instruction: list[TextPieceJson]
    added_tools: list[str]
    changed_tools: list[str]
    removed_tools: list[str]
    added_messages: list[int]
    """Their indexes among the request's messages."""
    removed_messages: list[Any]


@dataclass(frozen=True, kw_only=True)
class RequestJson:
    """A request as the model got it, after all handlers."""

    model: str
    provider: str
    instruction: str
    tools: list[RecordedTool]
    options: dict[str, Any]
    messages: list[Any]
    """All that follow the instruction."""
    changes: ChangesJson | None
    """None for a first call."""


async def read_request(
    store: Store, log: RunLog, position: int, *, is_attempt: bool
) -> RequestJson:
    """The request of the record at a position, compared with the step before it.

    An attempt's is compared with the call before it, which may be another attempt of its step.
    """
    records: Any = log.records
    reader = RequestReader(records, await context_reader(store, log))
    request, changes = reader.read(position), None
    messages = to_display_json(after_instruction(request))
    base = position
    while changes is None and (base := records[base]["request"].get("base")):
        since = step_of(records[base])
        if is_attempt or since != step_of(records[position]):
            changes = _changes(since, reader.read(base), request, messages)
    return RequestJson(
        model=request.model,
        provider=request.provider,
        instruction=request.instruction,
        tools=request.tools,
        options=request.options,
        messages=messages,
        changes=changes,
    )


def step_of(record: Any) -> str:
    """The address of the step that a record with a request is about."""
    address: str = record.get("step") or record["address"]
    return address


def after_instruction(request: RecordedRequest) -> list[Message]:
    """A request's messages, without the one that is its instruction."""
    return request.messages[1:] if request.instruction else request.messages


def _changes(
    since: str, old: RecordedRequest, new: RecordedRequest, messages: list[Any]
) -> ChangesJson:
    old_messages = to_display_json(after_instruction(old))
    edits = list(edits_between([*map(_key, old_messages)], [*map(_key, messages)]))
    old_tools, tools = ({tool.name: tool for tool in request.tools} for request in (old, new))
    before, now = _settings(old), _settings(new)
    return ChangesJson(
        since=since,
        settings=[
            SettingChangeJson(name, before.get(name), now.get(name))
            for name in before | now
            if before.get(name) != now.get(name)
        ],
        instruction=text_changes(old.instruction, new.instruction),
        added_tools=[name for name in tools if name not in old_tools],
        changed_tools=[name for name, tool in tools.items() if old_tools.get(name, tool) != tool],
        removed_tools=[name for name in old_tools if name not in tools],
        added_messages=[at for edit, span in edits if edit == "added" for at in span],
        removed_messages=[
            old_messages[at] for edit, span in edits if edit == "removed" for at in span
        ],
    )


def _settings(request: RecordedRequest) -> dict[str, Any]:
    return {"model": request.model, "provider": request.provider, **request.options}


def _key(message: Mapping[str, Any]) -> str:
    """Code that makes a message gives it a new id each time."""
    return to_text({**message, "id": ""})
