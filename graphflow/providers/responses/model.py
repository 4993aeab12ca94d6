"""The model, and the requests that it writes."""

import re
from collections.abc import Iterator

from graphflow.messages.message import Attachment, Message, ToolCall
from graphflow.models.chat_model import ModelOptions, ModelRequest
from graphflow.providers import attachments
from graphflow.providers.history import CallLabels, arguments_text, describe, in_order
from graphflow.providers.remote_model import RemoteModel
from graphflow.providers.reply import Json
from graphflow.providers.responses.reader import ResponsesReader
from graphflow.providers.transport.address import OPENAI

_VALID_ID = re.compile(r".{1,64}")


class OpenAIResponsesModel(RemoteModel):
    """A model behind the Responses API. The server stores nothing: each call sends the history.

    This API has no `stop` and no `seed`, so those options are left out.
    """

    provider = "openai"
    _vendor = OPENAI
    _path = "/responses"

    def _reader(self) -> ResponsesReader:
        return ResponsesReader()

    def _body(self, request: ModelRequest, options: ModelOptions, *, stream: bool) -> Json:
        labels = CallLabels(request.tools, _VALID_ID)
        # Strict mode, the default here, refuses mappings and makes optional parameters required.
        tools = [
            {"type": "function", **describe(tool, "parameters"), "strict": False}
            for tool in request.tools
        ]
        return {
            "input": [item for m in request.messages for item in self._items(m, labels)],
            "store": False,
            "tools": tools or None,
            "tool_choice": _tool_choice(options.tool_choice) if tools else None,
            "temperature": options.temperature,
            "top_p": options.top_p,
            "max_output_tokens": options.max_tokens,
        }

    def _items(self, message: Message, labels: CallLabels) -> Iterator[Json]:
        if message.role == "tool":
            id = labels.result_id(message)
            yield {"type": "function_call_output", "call_id": id, "output": _content(message)}
            return
        if message.role != "user":
            attachments.refuse_attachments(message)
        if message.role != "assistant":
            yield {"type": "message", "role": message.role, "content": _content(message)}
        elif message.text or message.tool_calls:  # Reasoning that led to nothing is refused.
            yield from self._assistant(message, labels)

    def _assistant(self, message: Message, labels: CallLabels) -> Iterator[Json]:
        layout = message.provider_data.get(self._maker, {}).get("layout", ())
        for part, entry in in_order(message, layout):
            if isinstance(part, str):
                phase = {"phase": entry["phase"]} if "phase" in entry else {}
                yield {"type": "message", "role": "assistant", "content": part, **phase}
            elif isinstance(part, ToolCall):
                yield {
                    "type": "function_call",
                    "call_id": labels.call_id(part),
                    "name": labels.name(part),
                    "arguments": arguments_text(part),
                }
            else:
                yield part


def _tool_choice(choice: str | None) -> Json | str | None:
    if choice in (None, "auto", "none", "required"):
        return choice
    return {"type": "function", "name": choice}


def _content(message: Message) -> str | list[Json]:
    if not message.attachments:
        return message.text
    text = [{"type": "input_text", "text": message.text}] if message.text else []
    return [*text, *map(_part, message.attachments)]


def _part(file: Attachment) -> Json:
    if attachments.is_image(file):
        return {"type": "input_image", "image_url": file.url, "detail": "auto"}
    if text := attachments.inline_text(file):
        return {"type": "input_text", "text": text}
    if attachments.base64_data(file) is None:
        return {"type": "input_file", "file_url": file.url}
    return {"type": "input_file", "filename": attachments.file_name(file), "file_data": file.url}
