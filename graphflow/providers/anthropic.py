"""Anthropic's Messages API: writing its requests and reading its replies."""

import re
from collections.abc import Iterator, Mapping
from importlib.util import find_spec

from graphflow.base.validate import Duration
from graphflow.errors import DefinitionError
from graphflow.messages.message import Attachment, Message, ToolCall
from graphflow.messages.usage import Usage
from graphflow.models.chat_model import NO_OPTIONS, ModelOptions, ModelRequest
from graphflow.providers.remote_model import RemoteModel
from graphflow.providers.reply import Json, ReplyReader, count, fragment
from graphflow.providers.request import (
    CallLabels,
    base64_data,
    describe,
    file_name,
    in_order,
    inline_text,
    is_image,
    media_type,
    refuse_attachments,
    unsendable,
)
from graphflow.providers.transport.config import ANTHROPIC, Secret
from graphflow.providers.transport.endpoint import DEFAULT_TIMEOUT

_VALID_ID = re.compile(r"[a-zA-Z0-9_-]{1,64}")
_DEFAULT_MAX_TOKENS = 8192
_LAST_VERSION_WITH_SAMPLING = "2023-06-01"
_NOTHING = {"type": "text", "text": "…"}
"""Stands in where the API demands text and the history has none."""
_FINISH_REASONS = {
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "refusal": "content_filter",
}


class AnthropicModel(RemoteModel):
    """A model behind Anthropic's Messages API. It needs the extra `anthropic`.

    This API has no `seed`, and its current version refuses `temperature` and `top_p`. They are
    left out, unless `headers={"anthropic-version": "2023-06-01"}` asks for the older version.
    """

    provider = "anthropic"
    _vendor = ANTHROPIC
    _path = "/v1/messages"

    def __init__(
        self,
        model: str,
        *,
        base_url: str | None = None,
        api_key: Secret | None = None,
        options: ModelOptions = NO_OPTIONS,
        timeout: Duration | None = DEFAULT_TIMEOUT,
        headers: Mapping[str, Secret] | None = None,
    ) -> None:
        """Set the model up, without connecting.

        Args:
            model: The server's name for the model.
            base_url: The server, without `/v1`. The default is `ANTHROPIC_BASE_URL`, then
                Anthropic's API.
            api_key: The default is `ANTHROPIC_API_KEY`. `""` sends no key.
            options: Settings for every call. A request's own options override them.
            timeout: How long the server may stay silent.
            headers: Further HTTP headers.
        """
        if find_spec("anthropic") is None:
            raise DefinitionError(
                "AnthropicModel needs the anthropic package. In a clone of Graphflow, run: "
                'pip install ".[anthropic]"'
            )
        super().__init__(
            model,
            base_url=base_url,
            api_key=api_key,
            options=options,
            timeout=timeout,
            headers=headers,
        )

    def _reader(self) -> ReplyReader:
        return AnthropicReader()

    def _body(self, request: ModelRequest, options: ModelOptions, *, stream: bool) -> Json:
        system, turns = self._conversation(request)
        tools = [describe(tool, "input_schema") for tool in request.tools]
        body = {
            "system": system or None,
            "messages": turns,
            "tools": tools or None,
            "tool_choice": _tool_choice(options.tool_choice) if tools else None,
            "max_tokens": _DEFAULT_MAX_TOKENS if options.max_tokens is None else options.max_tokens,
            "stop_sequences": options.stop or None,
        }
        if self._endpoint.address.headers.get("Anthropic-Version") == _LAST_VERSION_WITH_SAMPLING:
            return {**body, "temperature": options.temperature, "top_p": options.top_p}
        return body

    def _conversation(self, request: ModelRequest) -> tuple[list[Json], list[Json]]:
        """The opening system messages, and turns that alternate from the user to the user.

        Only some models take a later system message, so it stays in its place as user text.
        """
        labels = CallLabels(request.tools, _VALID_ID)
        system: list[Json] = []
        turns: list[Json] = [{"role": "user", "content": []}]
        for message in request.messages:
            blocks = list(self._blocks(message, labels))
            role = "assistant" if message.role == "assistant" else "user"
            if message.role == "system" and len(turns) == 1 and not turns[0]["content"]:
                system += blocks
            elif role == turns[-1]["role"]:
                turns[-1]["content"] += blocks
            elif blocks:
                turns.append({"role": role, "content": blocks})
        if turns[-1]["role"] == "assistant":  # It would be a prefill, which many models refuse.
            turns.append({"role": "user", "content": []})
        for turn in turns[::2]:
            results_first = sorted(turn["content"], key=lambda b: b["type"] != "tool_result")
            turn["content"] = results_first or [_NOTHING]
        return system, turns

    def _blocks(self, message: Message, labels: CallLabels) -> Iterator[Json]:
        if message.role in ("system", "assistant"):
            refuse_attachments(message)
        if message.role == "tool":
            yield {
                "type": "tool_result",
                "tool_use_id": labels.result_id(message),
                "content": _content(message) or [_NOTHING],
                "is_error": message.is_error,
            }
        elif message.role != "assistant":
            yield from _content(message)
        elif message.text.strip() or message.tool_calls:  # A turn may not end in thinking.
            layout = message.provider_data.get(self._maker, {}).get("layout", ())
            for part, _ in in_order(message, layout):
                if isinstance(part, str):
                    yield from _text(part)
                elif isinstance(part, ToolCall):
                    id, name = labels.call_id(part), labels.name(part)
                    yield {"type": "tool_use", "id": id, "name": name, "input": part.arguments}
                else:
                    yield part


def _tool_choice(choice: str | None) -> Json | None:
    if choice in ("auto", "none", "required"):
        return {"type": "any" if choice == "required" else choice}
    return {"type": "tool", "name": choice} if choice else None


def _text(text: str) -> list[Json]:
    """A blank block is refused."""
    return [{"type": "text", "text": text}] if text.strip() else []


def _content(message: Message) -> list[Json]:
    return [*_text(message.text), *map(_block, message.attachments)]


def _block(file: Attachment) -> Json:
    if text := inline_text(file):
        return {"type": "text", "text": text}
    kind, data = media_type(file), base64_data(file)
    source = (
        {"type": "url", "url": file.url}
        if data is None
        else {"type": "base64", "media_type": kind, "data": data}
    )
    if is_image(file):
        return {"type": "image", "source": source}
    if kind == "application/pdf":
        return {"type": "document", "source": source, "title": file_name(file)}
    raise unsendable(
        file, "this API takes images, PDFs, and text in a data: URL. Convert it to one of those"
    )


class AnthropicReader(ReplyReader):
    """One reply, which is a numbered list of blocks."""

    def __init__(self) -> None:
        super().__init__()
        self._layout: dict[int, Json] = {}
        self._counters: Json = {}

    def as_events(self, body: Json) -> Iterator[Json]:
        yield {"type": "message_start", "message": body}
        cut_short = _FINISH_REASONS.get(body.get("stop_reason") or "") == "length"
        for index, block in enumerate(body["content"]):
            if cut_short and block is body["content"][-1] and block["type"] == "tool_use":
                block = {**block, "input": None}  # The server has closed half an object for us.
            yield {"type": "content_block_start", "index": index, "content_block": block}
        yield {"type": "message_delta", "delta": body}

    def read(self, event: Json) -> Message | None:
        match event["type"]:
            case "content_block_delta":
                return self._continue_block(event["index"], event["delta"])
            case "content_block_start":
                return self._open_block(event["index"], event["content_block"])
            case "message_start":
                self.identify(event["message"])
                self._count(event["message"].get("usage"))
            case "message_delta":
                self._count(event.get("usage"))
                if reason := event["delta"].get("stop_reason"):
                    self.finished = True
                    self.finish_reason = _FINISH_REASONS.get(reason, "stop")
            case "message_stop":
                self.finished = self.over = True
        return None

    def last_chunk(self, maker: str) -> Message:
        # Thinking that has no signature was cut short, and would be refused.
        layout = [e for e in self._layout.values() if e.get("block", {}).get("signature") != ""]
        if any("block" in entry for entry in layout):
            self.kept["layout"] = layout
        return super().last_chunk(maker)

    def _open_block(self, index: int, block: Json) -> Message | None:
        match block["type"]:
            case "text":
                self._layout[index] = {"text": len(block["text"])}
                return self.chunk(block["text"])
            case "tool_use":
                self._layout[index] = {"call": True}
                # In a stream the input opens as an empty object, which is no part of the text.
                arguments = block.get("input") or ""
                call = fragment(index, id=block.get("id"), name=block["name"], arguments=arguments)
                return self.chunk(fragments=(call,))
            case "thinking":
                self._layout[index] = {"block": {"signature": "", **block}}
                return self.chunk(reasoning=block["thinking"])
            case "redacted_thinking":
                self._layout[index] = {"block": block}
        return None

    def _continue_block(self, index: int, delta: Json) -> Message | None:
        match delta["type"]:
            case "text_delta":
                self._layout.setdefault(index, {"text": 0})["text"] += len(delta["text"])
                return self.chunk(delta["text"])
            # The server's own tools stream their input too, and are not ours to run.
            case "input_json_delta" if "call" in self._layout.get(index, ()):
                if arguments := delta["partial_json"]:
                    return self.chunk(fragments=(fragment(index, arguments=arguments),))
            case "thinking_delta":
                self._layout[index]["block"]["thinking"] += delta["thinking"]
                return self.chunk(reasoning=delta["thinking"])
            case "signature_delta":
                self._layout[index]["block"]["signature"] = delta["signature"]
        return None

    def _count(self, usage: Json | None) -> None:
        if not usage:
            return
        counters = self._counters
        counters.update({name: value for name, value in usage.items() if value})
        cached = count(counters, "cache_read_input_tokens")
        # Here `input_tokens` is only the part that no cache had a hand in.
        fresh = count(counters, "input_tokens") + count(counters, "cache_creation_input_tokens")
        self.usage = Usage(
            fresh + cached,
            count(counters, "output_tokens"),
            cached,
            count(counters, "output_tokens_details", "thinking_tokens"),
        )
