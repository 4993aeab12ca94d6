"""From what an AG-UI client sends to a run's input."""

from collections.abc import Sequence
from typing import Any

from ag_ui import core as ui

from adk.server.errors import ApiError
from adk.server.service.target import ServedTarget
from graphflow.messages.message import Attachment, Message


async def input_of(target: ServedTarget, request: ui.RunAgentInput) -> Any:
    """An agent gets the messages that its thread lacks, and other targets one value."""
    if target.kind == "agent":
        return _new_messages(request.messages, await target.runner.messages(request.thread_id))
    if isinstance(request.forwarded_props, dict) and "input" in request.forwarded_props:
        return target.input_from(request.forwarded_props["input"])
    return target.input_from(_new_messages(request.messages, ())[-1].text)


def session_of(request: ui.RunAgentInput) -> dict[str, Any] | None:
    """The client's state and context, under a key that marks them as the client's."""
    context = [item.model_dump(mode="json") for item in request.context or ()]
    given = {"state": request.state, "context": context}
    return {"ag_ui": given} if request.state or context else None


def _new_messages(sent: Sequence[ui.Message], stored: Sequence[Message]) -> list[Message]:
    """The messages to add. Once a conversation is stored, a client may add only a user's."""
    known = {message.id for message in stored}
    start = max((at + 1 for at, message in enumerate(sent) if message.id in known), default=0)
    new = []
    for message in sent[start:]:
        if isinstance(message, ui.UserMessage):
            new.append(_user_message(message))
        elif isinstance(message, ui.AssistantMessage) and message.content and not stored:
            new.append(Message.assistant(message.content, id=message.id))
    if not new or new[-1].role != "user":
        reason = "The messages end with no new one from the user. Add one, with an id of its own."
        raise ApiError(422, "NoNewMessage", reason)
    return new


def _user_message(sent: ui.UserMessage) -> Message:
    if isinstance(sent.content, str):
        return Message.user(sent.content, id=sent.id)
    text = "\n".join(part.text for part in sent.content if isinstance(part, ui.TextPart))
    media = [part.source for part in sent.content if not isinstance(part, ui.TextPart)]
    return Message.user(text, attachments=map(_attachment, media), id=sent.id)


def _attachment(source: ui.DataSource | ui.UrlSource | ui.FileSource) -> Attachment:
    if isinstance(source, ui.DataSource):
        url = f"data:{source.mime_type};base64,{source.value}"
        return Attachment(url, media_type=source.mime_type)
    if isinstance(source, ui.UrlSource) and source.mime_type:
        return Attachment(source.value, media_type=source.mime_type)
    message = "Send an attachment as data, or as a URL with its mimeType."
    raise ApiError(422, "UnsupportedAttachment", message)
