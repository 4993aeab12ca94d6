"""Reading replies of the Messages API."""

from collections.abc import Iterator

from graphflow.messages.message import Message
from graphflow.messages.usage import Usage
from graphflow.providers.reply import Json, ReplyReader, count, fragment

_FINISH_REASONS = {
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "refusal": "content_filter",
}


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
