"""OpenAI's Responses API, and the writing of its requests."""

import re
from collections.abc import Iterator

from graphflow.messages.hosted import has_hosted_parts
from graphflow.messages.message import Attachment, Message, ToolCall
from graphflow.models.chat_model import ModelOptions, ModelRequest
from graphflow.providers import openai_hosted as hosted
from graphflow.providers.reader import (
    ReplyReader,
)
from graphflow.providers.remote_model import RemoteModel
from graphflow.providers.request import (
    ToolCallLabels,
    arguments_text,
    base64_data,
    citations_of,
    file_name,
    in_original_order,
    inline_text,
    is_image,
    offers_tools,
    refuse_attachments,
    tool_definition,
)
from graphflow.providers.responses_reader import ResponsesReader
from graphflow.providers.schema_mode import for_responses
from graphflow.providers.transport.config import OPENAI
from graphflow.providers.transport.endpoint import JsonObject
from graphflow.providers.transport.openai import OpenAIEndpoint
from graphflow.values.schema_parts import Schema

_VALID_CALL_ID = re.compile(r".{1,64}")


class OpenAIResponsesModel(RemoteModel):
    """A model behind the Responses API. The server stores nothing: each call sends the history.

    This API has no `stop` and no `seed`, so those options are left out.
    """

    provider = "openai"
    _vendor = OPENAI
    _endpoint_class = OpenAIEndpoint
    _path = "/responses"

    def constrain(self, request: ModelRequest, schema: Schema) -> ModelRequest | None:
        return for_responses(self.name, self.options, request, schema)

    def _new_reader(self) -> ReplyReader:
        return ResponsesReader()

    def _reasoning_fields(self, options: ModelOptions) -> JsonObject:
        return {"reasoning": {"effort": options.reasoning}}

    def _request_body(
        self, request: ModelRequest, options: ModelOptions, *, stream: bool
    ) -> JsonObject:
        labels = ToolCallLabels(request.tools, _VALID_CALL_ID)
        # Strict mode, the default here, refuses mappings and makes optional parameters required.
        tools = [
            {"type": "function", **tool_definition(tool, "parameters"), "strict": False}
            for tool in request.tools
        ]
        hosted_tools = options.hosted_tools or ()
        tools += map(hosted.hosted_definition, hosted_tools)
        return {
            **hosted.hosted_fields(hosted_tools),
            "input": [
                item for message in request.messages for item in self._items(message, labels)
            ],
            "store": False,
            "tools": tools or None,
            "tool_choice": _tool_choice(options) if offers_tools(request, options) else None,
            "temperature": options.temperature,
            "top_p": options.top_p,
            "max_output_tokens": options.max_tokens,
        }

    def _items(self, message: Message, labels: ToolCallLabels) -> Iterator[JsonObject]:
        if message.role == "tool":
            id = labels.result_id(message)
            yield {"type": "function_call_output", "call_id": id, "output": _content(message)}
            return
        if message.role != "user":
            refuse_attachments(message)
        if message.role != "assistant":
            yield {"type": "message", "role": message.role, "content": _content(message)}
        # The API refuses a turn of only reasoning.
        elif message.text or message.tool_calls or has_hosted_parts(message):
            yield from self._assistant(message, labels)

    def _assistant(self, message: Message, labels: ToolCallLabels) -> Iterator[JsonObject]:
        for part, entry in in_original_order(message, self._provider_key):
            if isinstance(part, str):
                phase = {"phase": entry["phase"]} if "phase" in entry else {}
                if annotations := citations_of(message, part, entry):
                    part = [{"type": "output_text", "text": part, "annotations": annotations}]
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


def _tool_choice(options: ModelOptions) -> JsonObject | str | None:
    if (choice := options.tool_choice) in (None, "auto", "none", "required"):
        return choice
    if tool := next((tool for tool in options.hosted_tools or () if tool.name == choice), None):
        only = [{"type": hosted.hosted_definition(tool)["type"]}]
        return {"type": "allowed_tools", "mode": "required", "tools": only}
    return {"type": "function", "name": choice}


def _content(message: Message) -> str | list[JsonObject]:
    if not message.attachments:
        return message.text
    text = [{"type": "input_text", "text": message.text}] if message.text else []
    return [*text, *map(_attachment_part, message.attachments)]


def _attachment_part(file: Attachment) -> JsonObject:
    if is_image(file):
        return {"type": "input_image", "image_url": file.url, "detail": "auto"}
    if text := inline_text(file):
        return {"type": "input_text", "text": text}
    if base64_data(file) is None:
        return {"type": "input_file", "file_url": file.url}
    return {"type": "input_file", "filename": file_name(file), "file_data": file.url}
