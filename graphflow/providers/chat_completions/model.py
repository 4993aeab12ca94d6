"""The model, and the requests that it writes."""

import re
from collections.abc import Mapping

from graphflow.base.validate import Duration
from graphflow.messages.message import Attachment, Message
from graphflow.models.chat_model import NO_OPTIONS, ModelOptions, ModelRequest
from graphflow.providers import attachments
from graphflow.providers.chat_completions.reader import LONGEST_ID, ChatReader
from graphflow.providers.history import CallLabels, arguments_text, describe
from graphflow.providers.remote_model import RemoteModel
from graphflow.providers.reply import Json
from graphflow.providers.transport.address import OPENAI, Secret
from graphflow.providers.transport.endpoint import DEFAULT_TIMEOUT

_VALID_ID = re.compile(rf".{{1,{LONGEST_ID}}}")


class OpenAIChatModel(RemoteModel):
    """A model behind the Chat Completions API: OpenAI's, or any compatible server's."""

    provider = "openai"
    _vendor = OPENAI
    _path = "/chat/completions"

    def __init__(
        self,
        model: str,
        *,
        base_url: str | None = None,
        api_key: Secret | None = None,
        options: ModelOptions = NO_OPTIONS,
        timeout: Duration | None = DEFAULT_TIMEOUT,
        headers: Mapping[str, Secret] | None = None,
        reasoning_field: str | None = None,
        require_stream_end: bool = True,
    ) -> None:
        """Set the model up, without connecting.

        Args:
            model: The server's name for the model.
            base_url: The server. The default is `OPENAI_BASE_URL`, then OpenAI's API.
            api_key: The default is `OPENAI_API_KEY`. `""` sends no key.
            options: Settings for every call. A request's own options override them.
            timeout: How long the server may stay silent.
            headers: Further HTTP headers.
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
        )
        self._reasoning_field = reasoning_field
        self._require_stream_end = require_stream_end

    def _reader(self) -> ChatReader:
        return ChatReader()

    def _body(self, request: ModelRequest, options: ModelOptions, *, stream: bool) -> Json:
        # OpenAI's reasoning models refuse the old name, and other servers may ignore the new.
        is_openai = self._endpoint.address.host.endswith((".openai.com", ".openai.azure.com"))
        tools = [{"type": "function", "function": describe(t, "parameters")} for t in request.tools]
        return {
            "messages": self._messages(request),
            "tools": tools or None,
            "tool_choice": _tool_choice(options.tool_choice) if tools else None,
            "temperature": options.temperature,
            "top_p": options.top_p,
            "max_completion_tokens" if is_openai else "max_tokens": options.max_tokens,
            "stop": options.stop or None,
            "seed": options.seed,
            "stream_options": {"include_usage": True} if stream else None,
        }

    def _messages(self, request: ModelRequest) -> list[Json]:
        labels = CallLabels(request.tools, _VALID_ID)
        sent: list[Json] = []
        # A result holds only text, so its files wait for a user message after the last result.
        waiting: list[Json] = []
        for message in request.messages:
            if message.role == "tool":
                id = labels.result_id(message)
                sent.append({"role": "tool", "tool_call_id": id, "content": message.text})
                if message.attachments:
                    waiting += _parts(f"[{id}]", message.attachments)
                continue
            if waiting:
                sent.append({"role": "user", "content": waiting})
                waiting = []
            if message.attachments and message.role == "user":
                sent.append({"role": "user", "content": _parts(message.text, message.attachments)})
                continue
            attachments.refuse_attachments(message)
            if message.role == "assistant":
                sent.append(self._assistant(message, labels))
            else:
                sent.append({"role": message.role, "content": message.text})
        if waiting:
            sent.append({"role": "user", "content": waiting})
        return sent

    def _assistant(self, message: Message, labels: CallLabels) -> Json:
        kept = message.provider_data.get(self._maker, {})
        sent: Json = {"role": "assistant", "content": message.text}
        if message.tool_calls:
            sent["content"] = message.text or None
            sent["tool_calls"] = [
                {
                    "id": labels.call_id(call, trusted="long_ids" in kept),
                    "type": "function",
                    "function": {"name": labels.name(call), "arguments": arguments_text(call)},
                    **kept.get("calls", {}).get(call.id, {}),
                }
                for call in message.tool_calls
            ]
        field = self._reasoning_field
        if field := kept.get("reasoning_field") if field is None else field:
            sent[field] = message.reasoning
        sent.update(kept.get("message", ()))
        return sent


def _tool_choice(choice: str | None) -> Json | str | None:
    if choice in (None, "auto", "none", "required"):
        return choice
    return {"type": "function", "function": {"name": choice}}


def _parts(text: str, files: tuple[Attachment, ...]) -> list[Json]:
    return [*([{"type": "text", "text": text}] if text else []), *map(_part, files)]


def _part(file: Attachment) -> Json:
    if attachments.is_image(file):
        return {"type": "image_url", "image_url": {"url": file.url}}
    if text := attachments.inline_text(file):
        return {"type": "text", "text": text}
    if attachments.base64_data(file) is None:
        raise attachments.unsendable(
            file, "this API takes no links to files. Use a data: URL, or OpenAIResponsesModel"
        )
    name = attachments.file_name(file)
    return {"type": "file", "file": {"filename": name, "file_data": file.url}}
