"""Messages in both directions, and bringing a client's into line with the stored conversation.

Only the user's messages are sure to have the same ids on both sides: a reply is streamed under the
id of an attempt. So the two are compared turn by turn, and a turn begins with a user's message.
"""

import mimetypes
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import count
from typing import TypeVar
from urllib.parse import urlsplit

from ag_ui import core as ui

from adk.server.errors import ApiError
from adk.server.http.body import OMITTED, too_large
from graphflow.messages.answers import shown_message
from graphflow.messages.message import Attachment, Citation, Message, ToolCall
from graphflow.values.delta import to_text
from graphflow.values.display import to_display_json

AnyMessage = TypeVar("AnyMessage", Message, ui.Message)
Content = str | list[ui.ContentPart]
_MediaPart = ui.ImagePart | ui.AudioPart | ui.VideoPart | ui.DocumentPart
_PARTS: dict[str, type[_MediaPart]] = {
    "image": ui.ImagePart,
    "audio": ui.AudioPart,
    "video": ui.VideoPart,
}


def text_of(content: Content) -> str:
    """The text in what a client has sent."""
    if isinstance(content, str):
        return content
    return "\n".join(part.text for part in content if isinstance(part, ui.TextPart))


def attachments_of(content: Content) -> tuple[Attachment, ...]:
    """The images and files in what a client has sent."""
    return tuple(map(_attachment, _media_in(content)))


def unused_id(wanted: str, taken: set[str]) -> str:
    """Take an id that is free. Some models give the same one to a call in every reply."""
    numbered = (f"{wanted}~{number}" for number in count(len(taken)))
    id = wanted if wanted and wanted not in taken else next(n for n in numbered if n not in taken)
    taken.add(id)
    return id


def calls_in(messages: Iterable[ui.Message]) -> list[ui.ToolCall]:
    """The tool calls in a client's messages."""
    replies = (message for message in messages if isinstance(message, ui.AssistantMessage))
    return [call for reply in replies for call in reply.tool_calls or ()]


def function_of(call: ToolCall) -> ui.FunctionCall:
    """A call's name and arguments, as a client holds them."""
    arguments = call.unparsed or to_text(to_display_json(call.arguments))
    return ui.FunctionCall(name=call.name, arguments=arguments)


def citing(citations: Sequence[Citation]) -> ui.Metadata | None:
    """The metadata of a reply with these citations."""
    return {"citations": to_display_json(list(citations))} if citations else None


def reasoning_id(reply_id: str) -> str:
    """The id of the message that holds a reply's reasoning."""
    return f"{reply_id}-reasoning"


def reconciled(sent: Sequence[ui.Message], stored: Sequence[Message]) -> list[ui.Message]:
    """The messages that a client should hold.

    It keeps each turn in which it lacks nothing, since that has more than is stored, such as what
    subagents said. It also keeps the turns that the conversation does not have.
    """
    own, known = _turns(sent), {message.id for message in stored}
    places = {turn[0].id: at for at, turn in enumerate(own) if at}
    # A conversation that began in format 1 may have other ids for a graph's or function's inputs.
    by_text: dict[str, list[int]] = {}
    for at, turn in reversed(list(enumerate(own))):
        if turn and isinstance(turn[0], ui.UserMessage) and turn[0].id not in known:
            by_text.setdefault(text_of(turn[0].content), []).append(at)
    call_ids = {call.id for call in calls_in(sent)}
    result: list[ui.Message] = []
    done = 0
    for number, said in enumerate(_turns([*map(shown_message, stored)])):
        place = places.get(said[0].id) if number else 0
        if place is None and by_text.get(said[0].text):
            place = by_text[said[0].text].pop()
        held: list[ui.Message] = []
        if place is not None and place >= done:
            result += [message for turn in own[done:place] for message in turn]
            held, done = own[place], place + 1
        if (number and not held) or _lacks(held, said):
            call_ids -= {call.id for call in calls_in(held)}
            result += [message for message in held if message.role in ("system", "developer")]
            result += _rendered(said, call_ids, number)
        else:
            result += held
    result += [message for turn in own[done:] for message in turn]
    return list({message.id: message for message in result}.values())


def restored(messages: Sequence[ui.Message], stored: Sequence[Message]) -> list[ui.Message]:
    """A client's messages, with the stored attachments in place of those dropped from the body."""
    by_id = {message.id: message for message in stored if message.role == "user"}
    result: list[ui.Message] = []
    for message in messages:
        if isinstance(message, ui.UserMessage | ui.ToolMessage) and any(
            part.source.value == OMITTED for part in _media_in(message.content)
        ):
            said = by_id.get(message.id)
            content = _content(said) if said else text_of(message.content)
            message = message.model_copy(update={"content": content})
        result.append(message)
    return result


def _turns(messages: Sequence[AnyMessage]) -> list[list[AnyMessage]]:
    """What comes before the user's first message, and then each turn."""
    turns: list[list[AnyMessage]] = [[]]
    for message in messages:
        if message.role == "user":
            turns.append([])
        turns[-1].append(message)
    return turns


def _lacks(held: Sequence[ui.Message], said: Sequence[Message]) -> bool:
    has = Counter(("call", call.function.name) for call in calls_in(held))
    for message in held:
        if isinstance(message, ui.AssistantMessage | ui.ToolMessage):
            has[message.role, text_of(message.content or "")] += 1
    needs = Counter(("call", call.name) for message in said for call in message.tool_calls)
    for stored in said:
        if stored.role == "tool" or (stored.role == "assistant" and stored.text):
            needs[stored.role, stored.text] += 1
    return bool(needs - has)


def _rendered(turn: Sequence[Message], call_ids: set[str], number: int) -> Iterator[ui.Message]:
    unanswered: dict[str, list[str]] = {}
    for index, message in enumerate(turn):
        id = message.id or f"stored-{number}-{index}"
        if message.role == "user":
            yield ui.UserMessage(id=id, content=_content(message))
        elif message.role == "tool" and unanswered.get(message.tool_call_id):
            call_id = unanswered[message.tool_call_id].pop(0)
            yield ui.ToolMessage(id=id, content=message.text, tool_call_id=call_id)
        elif message.role == "assistant":
            if message.reasoning:
                yield ui.ReasoningMessage(id=reasoning_id(id), content=message.reasoning)
            calls = []
            for call in message.tool_calls:
                calls.append(
                    ui.ToolCall(id=unused_id(call.id, call_ids), function=function_of(call))
                )
                unanswered.setdefault(call.id, []).append(calls[-1].id)
            if message.text or calls:
                yield ui.AssistantMessage(
                    id=id,
                    content=message.text or None,
                    tool_calls=calls or None,
                    metadata=citing(message.citations),
                )


def _content(message: Message) -> Content:
    if not message.attachments:
        return message.text
    parts: list[ui.ContentPart] = [ui.TextPart(text=message.text)] if message.text else []
    for attachment in message.attachments:
        url, media_type = attachment.url, attachment.media_type
        source: ui.DataSource | ui.UrlSource = ui.UrlSource(value=url, mime_type=media_type)
        if url.startswith(prefix := f"data:{media_type};base64,"):
            source = ui.DataSource(value=url.removeprefix(prefix), mime_type=media_type)
        parts.append(_PARTS.get(media_type.partition("/")[0], ui.DocumentPart)(source=source))
    return parts


def _media_in(content: Content) -> list[_MediaPart]:
    return [] if isinstance(content, str) else [p for p in content if isinstance(p, _MediaPart)]


def _attachment(part: _MediaPart) -> Attachment:
    source = part.source
    if source.value == OMITTED:
        raise too_large("The new attachments are too large")
    if isinstance(source, ui.DataSource):
        url = f"data:{source.mime_type};base64,{source.value}"
        return Attachment(url, media_type=source.mime_type)
    if isinstance(source, ui.UrlSource) and (media_type := source.mime_type or _guess(part)):
        return Attachment(source.value, media_type=media_type)
    message = "Send an attachment as data or as a URL, and give a document its mimeType."
    raise ApiError(422, "UnsupportedAttachment", message)


def _guess(part: _MediaPart) -> str | None:
    """A URL's media type. For an image that it fetches, a provider needs no more than "image/*"."""
    url = part.source.value
    try:
        guess, _ = mimetypes.guess_type(url if url.startswith("data:") else urlsplit(url).path)
    except ValueError:  # It is no URL.
        return None
    if part.type == "document" or (guess or "").startswith(f"{part.type}/"):
        return guess
    return f"{part.type}/*"
