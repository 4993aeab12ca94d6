"""Reading Chat Completions replies, in the dialects of the many servers that send them."""

from collections.abc import Iterable

from graphflow.messages.message import Message, ToolCallFragment, new_id
from graphflow.messages.usage import Usage
from graphflow.providers.reply import Json, ReplyReader, ReportedError, count, fragment

LONGEST_ID = 40
"""OpenAI's limit for a call's id."""

_FINISH_REASONS = {
    "length": "length",
    "max_tokens": "length",
    "model_length": "length",
    "content_filter": "content_filter",
    "safety": "content_filter",
}
_FAILURES = ("error", "abort", "insufficient_system_resource")


class ChatReader(ReplyReader):
    """One reply of the Chat Completions API."""

    def __init__(self) -> None:
        super().__init__()
        self._open_ids: dict[int | None, str] = {}

    def as_events(self, body: Json) -> Iterable[Json]:
        choice = body["choices"][0]
        message = choice.get("message") or {}
        if not (message or choice.get("finish_reason")):
            raise ValueError("no message")
        calls = [{**call, "index": n} for n, call in enumerate(message.get("tool_calls") or ())]
        return [{**body, "choices": [{**choice, "delta": {**message, "tool_calls": calls}}]}]

    def read_done_marker(self) -> None:
        self.finished = self.over = True

    def read(self, event: Json) -> Message | None:
        if len(self.metadata) < 2:
            self.identify(event)
        if usage := event.get("usage"):
            self.usage = Usage(
                count(usage, "prompt_tokens"),
                count(usage, "completion_tokens"),
                count(usage, "prompt_tokens_details", "cached_tokens"),
                count(usage, "completion_tokens_details", "reasoning_tokens"),
            )
        for choice in event.get("choices") or ():
            if not choice.get("index"):
                if reason := choice.get("finish_reason"):
                    self._finish(reason.lower(), choice)
                return self._read_delta(choice.get("delta") or {})
        return None

    def _finish(self, reason: str, choice: Json) -> None:
        if reason in _FAILURES:
            raise ReportedError(choice.get("error") or f"the reply ended with {reason!r}")
        self.finished = True
        self.finish_reason = _FINISH_REASONS.get(reason, self.finish_reason)

    def _read_delta(self, delta: Json) -> Message | None:
        text, reasoning = delta.get("content") or "", ""
        if isinstance(text, list):
            text, reasoning = _split_parts(text)
        elif text and len(delta) == 1:  # Nearly every event, so it skips the look-ups below.
            return self.chunk(text)
        if refusal := delta.get("refusal"):
            text += refusal
            self.finish_reason = "content_filter"
        for field in ("reasoning_content", "reasoning"):
            if isinstance(delta.get(field), str) and not reasoning:
                reasoning = delta[field]
                if reasoning or "reasoning_field" not in self.kept:
                    self.kept["reasoning_field"] = field
        for detail in delta.get("reasoning_details") or ():
            self._keep_detail(detail)
        if extra := delta.get("extra_content"):
            self.kept.setdefault("message", {})["extra_content"] = extra
        calls = delta.get("tool_calls") or ()
        return self.chunk(text, reasoning, tuple(map(self._read_call, calls)))

    def _read_call(self, call: Json) -> ToolCallFragment:
        index, id, function = call.get("index"), call.get("id"), call.get("function") or {}
        id = str(id or "")
        if id or function.get("name"):
            self._open_ids[index] = id
        if len(id) > LONGEST_ID:  # This server made it, and may have packed a signature in it.
            self.kept["long_ids"] = True
        if extra := call.get("extra_content"):  # Gemini's signature, which is filed by call id.
            id = self._open_ids[index] = self._open_ids.get(index) or new_id()
            self.kept.setdefault("calls", {})[id] = {"extra_content": extra}
        arguments = function.get("arguments")
        return fragment(index, id=id, name=function.get("name"), arguments=arguments)

    def _keep_detail(self, detail: Json) -> None:
        """OpenRouter streams each signed block in pieces, and wants it back whole."""
        details = self.kept.setdefault("message", {}).setdefault("reasoning_details", [])
        last = details[-1] if details else {}
        field = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(detail["type"])
        if field and all(last.get(key) == detail.get(key) for key in ("type", "index")):
            joined = (last.get(field) or "") + (detail.get(field) or "")
            last.update({key: value for key, value in detail.items() if value}, **{field: joined})
        else:
            details.append(detail)


def _split_parts(parts: list[Json]) -> tuple[str, str]:
    """The text and the reasoning of content that comes as a list, as Mistral's does."""
    thoughts = [piece for part in parts for piece in part.get("thinking") or ()]
    return (
        "".join([part.get("text") or "" for part in parts]),
        "".join([piece.get("text") or "" for piece in thoughts]),
    )
