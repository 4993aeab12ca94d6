"""OpenAI's Chat Completions API, which most other servers offer too, each in its own dialect."""

import re
from collections.abc import Mapping

from graphflow.base.validate import Duration
from graphflow.messages.message import Attachment, Message
from graphflow.models.chat_model import NO_OPTIONS, ModelOptions, ModelRequest
from graphflow.providers.chat_completions_reader import MAX_CALL_ID, ChatCompletionsReader
from graphflow.providers.openai_hosted import web_search_options
from graphflow.providers.reader import (
    ReplyReader,
)
from graphflow.providers.remote_model import RemoteModel
from graphflow.providers.request import (
    ToolCallLabels,
    arguments_text,
    base64_data,
    file_name,
    inline_text,
    is_image,
    refuse_attachments,
    tool_definition,
    unsendable,
)
from graphflow.providers.schema_mode import for_chat_completions
from graphflow.providers.think_tag import THINK_TAG, with_think_tag
from graphflow.providers.transport.clients import HttpClient, SdkClient
from graphflow.providers.transport.config import OPENAI, ApiKey, Credential
from graphflow.providers.transport.endpoint import DEFAULT_TIMEOUT, JsonObject
from graphflow.providers.transport.openai import OpenAIEndpoint
from graphflow.values.schema_parts import Schema

_VALID_CALL_ID = re.compile(rf".{{1,{MAX_CALL_ID}}}")


class OpenAIChatModel(RemoteModel):
    """A model behind the Chat Completions API: OpenAI's, or any compatible server's."""

    provider = "openai"
    _vendor = OPENAI
    _endpoint_class = OpenAIEndpoint
    _path = "/chat/completions"

    def __init__(
        self,
        model: str,
        *,
        base_url: str | None = None,
        api_key: ApiKey | None = None,
        options: ModelOptions = NO_OPTIONS,
        timeout: Duration | None = DEFAULT_TIMEOUT,
        headers: Mapping[str, Credential] | None = None,
        client: SdkClient | None = None,
        http_client: HttpClient | None = None,
        reasoning_field: str | None = None,
        require_stream_end: bool = True,
    ) -> None:
        """Set the model up, without connecting.

        Args:
            model: The server's name for the model.
            base_url: The server. The default is `OPENAI_BASE_URL`, then OpenAI's API.
            api_key: The default is `OPENAI_API_KEY`. `""` sends no key.
                A function is called for each request.
            options: Settings for every call. A request's own options override them.
            timeout: How long the server may stay silent.
            headers: Further HTTP headers.
            client: The SDK's own async client, such as a cloud's, or a function that makes one.
            http_client: An `httpx2.AsyncClient`, or a function that makes one.
            reasoning_field: The field in which to send all earlier reasoning, or `""` to send
                none. By default a server gets back its own, under the name that it used.
            require_stream_end: False accepts a stream that closes with neither a finish reason
                nor a done marker, for servers that send neither.
        """
        super().__init__(
            model,
            base_url=base_url,
            api_key=api_key,
            options=options,
            timeout=timeout,
            headers=headers,
            client=client,
            http_client=http_client,
        )
        self._reasoning_field = reasoning_field
        self._require_stream_end = require_stream_end

    def constrain(self, request: ModelRequest, schema: Schema) -> ModelRequest | None:
        return for_chat_completions(self.name, self.options, request, schema)

    def _new_reader(self) -> ReplyReader:
        return ChatCompletionsReader()

    def _reasoning_fields(self, options: ModelOptions) -> JsonObject:
        return {"reasoning_effort": options.reasoning}

    def _request_body(
        self, request: ModelRequest, options: ModelOptions, *, stream: bool
    ) -> JsonObject:
        # OpenAI's reasoning models refuse `max_tokens`, and other servers may ignore its new name.
        is_openai = self._endpoint.config.is_hosted_by_vendor
        tools = [
            {"type": "function", "function": tool_definition(tool, "parameters")}
            for tool in request.tools
        ]
        has_tools = tools or (options.extra or {}).get("tools")
        search = web_search_options(options, self.name)
        return {
            "messages": self._messages(request),
            "tools": tools or None,
            "tool_choice": _tool_choice(options.tool_choice) if has_tools else None,
            "web_search_options": search,
            "temperature": options.temperature,
            "top_p": options.top_p,
            "max_completion_tokens" if is_openai else "max_tokens": options.max_tokens,
            "stop": options.stop or None,
            "seed": options.seed,
            "stream_options": {"include_usage": True} if stream else None,
        }

    def _messages(self, request: ModelRequest) -> list[JsonObject]:
        labels = ToolCallLabels(request.tools, _VALID_CALL_ID)
        sent: list[JsonObject] = []
        # A tool message holds only text. Its files go in a user message after the last result.
        result_files: list[JsonObject] = []
        for message in request.messages:
            if message.role == "tool":
                id = labels.result_id(message)
                sent.append({"role": "tool", "tool_call_id": id, "content": message.text})
                if message.attachments:
                    result_files += _content_parts(f"[{id}]", message.attachments)
                continue
            if result_files:
                sent.append({"role": "user", "content": result_files})
                result_files = []
            if message.attachments and message.role == "user":
                sent.append(
                    {"role": "user", "content": _content_parts(message.text, message.attachments)}
                )
                continue
            refuse_attachments(message)
            if message.role == "assistant":
                sent.append(self._assistant(message, labels))
            else:
                sent.append({"role": message.role, "content": message.text})
        if result_files:
            sent.append({"role": "user", "content": result_files})
        return sent

    def _assistant(self, message: Message, labels: ToolCallLabels) -> JsonObject:
        provider_data = message.provider_data.get(self._provider_key, {})
        sent: JsonObject = {"role": "assistant", "content": message.text}
        if message.tool_calls:
            sent["content"] = message.text or None
            sent["tool_calls"] = [
                {
                    "id": labels.call_id(call, trusted="long_ids" in provider_data),
                    "type": "function",
                    "function": {"name": labels.name(call), "arguments": arguments_text(call)},
                    **provider_data.get("calls", {}).get(call.id, {}),
                }
                for call in message.tool_calls
            ]
        field = self._reasoning_field
        if field is None:
            field = provider_data.get("reasoning_field")
        if field == THINK_TAG:
            sent["content"] = with_think_tag(message.text, message.reasoning)
        elif field:
            sent[field] = message.reasoning
        sent.update(provider_data.get("message", ()))
        return sent


def _tool_choice(choice: str | None) -> JsonObject | str | None:
    if choice in (None, "auto", "none", "required"):
        return choice
    return {"type": "function", "function": {"name": choice}}


def _content_parts(text: str, files: tuple[Attachment, ...]) -> list[JsonObject]:
    return [*([{"type": "text", "text": text}] if text else []), *map(_attachment_part, files)]


def _attachment_part(file: Attachment) -> JsonObject:
    if is_image(file):
        return {"type": "image_url", "image_url": {"url": file.url}}
    if text := inline_text(file):
        return {"type": "text", "text": text}
    if base64_data(file) is None:
        raise unsendable(
            file, "this API takes no links to files. Use a data: URL, or OpenAIResponsesModel"
        )
    name = file_name(file)
    return {"type": "file", "file": {"filename": name, "file_data": file.url}}
