"""Reading replies of the Responses API."""

from collections.abc import Iterable

from graphflow.messages.message import Message
from graphflow.messages.usage import Usage
from graphflow.providers.reply import Json, ReplyReader, ReportedError, count, fragment


class ResponsesReader(ReplyReader):
    """One reply. Deltas pass on at once, and the last event supplies what was never streamed."""

    def __init__(self) -> None:
        super().__init__()
        self._items: list[Json] = []
        self._calls_opened = 0
        self._call_at: dict[int | None, int] = {}
        self._streamed: set[str | int] = set()
        """Which of "text", "reasoning" and the calls, by number, came in deltas."""

    def as_events(self, body: Json) -> Iterable[Json]:
        if not isinstance(body["output"], list):
            raise TypeError("no output")
        return [{"type": "response.completed", "response": body}]

    def read(self, event: Json) -> Message | None:
        match event["type"]:
            case "response.output_text.delta" | "response.refusal.delta":
                self._streamed.add("text")
                return self.chunk(event["delta"])
            case "response.reasoning_summary_text.delta" | "response.reasoning_text.delta":
                self._streamed.add("reasoning")
                return self.chunk(reasoning=event["delta"])
            case "response.output_item.added" if event["item"]["type"] == "function_call":
                item = event["item"]
                number = self._call_at[event.get("output_index")] = self._calls_opened
                self._calls_opened += 1
                opening = fragment(number, id=item.get("call_id"), name=item.get("name"))
                return self.chunk(fragments=(opening,))
            case "response.function_call_arguments.delta" if event["delta"]:
                number = self._call_at.get(event.get("output_index"), self._calls_opened - 1)
                if number >= 0:
                    self._streamed.add(number)
                    return self.chunk(fragments=(fragment(number, arguments=event["delta"]),))
            case "response.output_item.done":
                self._items.append(event["item"])
            case "response.completed" | "response.incomplete" | "response.failed":
                return self._finish(event["response"], event["type"].removeprefix("response."))
            case "error":
                raise ReportedError(event)
        return None

    def _finish(self, response: Json, ending: str) -> Message | None:
        status = response.get("status") or ending
        if status not in ("completed", "incomplete"):
            raise ReportedError(response.get("error") or f"the response's status is {status!r}")
        self.finished = self.over = True
        self.identify(response)
        if usage := response.get("usage"):
            self.usage = Usage(
                count(usage, "input_tokens"),
                count(usage, "output_tokens"),
                count(usage, "input_tokens_details", "cached_tokens"),
                count(usage, "output_tokens_details", "reasoning_tokens"),
            )
        items = max(self._items, response.get("output") or [], key=len)
        reason = (response.get("incomplete_details") or {}).get("reason")
        if reason == "content_filter" or any(map(_is_refusal, items)):
            self.finish_reason = "content_filter"
        elif status == "incomplete":
            self.finish_reason = "length"
        layout = [entry for item in items if (entry := _layout_entry(item))]
        if any("block" in entry or "phase" in entry for entry in layout):
            self.kept["layout"] = layout
        return self._unstreamed(items)

    def _unstreamed(self, items: list[Json]) -> Message | None:
        def missing(what: str, kind: str) -> str:
            texts = [_text(item) for item in items if item["type"] == kind]
            return "" if what in self._streamed else "".join(texts)

        calls = [item for item in items if item["type"] == "function_call"]
        fragments = tuple(
            fragment(n, id=call.get("call_id"), name=call["name"], arguments=call.get("arguments"))
            for n, call in enumerate(calls)
            if n not in self._streamed
        )
        return self.chunk(missing("text", "message"), missing("reasoning", "reasoning"), fragments)


def _text(item: Json) -> str:
    parts = [*(item.get("summary") or ()), *(item.get("content") or ())]
    return "".join([part.get("text") or part.get("refusal") or "" for part in parts])


def _is_refusal(item: Json) -> bool:
    return item["type"] == "message" and any(
        part.get("type") == "refusal" for part in item.get("content") or ()
    )


def _layout_entry(item: Json) -> Json | None:
    match item["type"]:
        case "message":
            phase = {"phase": item["phase"]} if item.get("phase") else {}
            return {"text": len(_text(item)), **phase}
        case "function_call":
            return {"call": True}
        # With neither, it is only a reference to something that the server did not store.
        case "reasoning" if item.get("encrypted_content") or item.get("content"):
            fields = ("type", "id", "summary", "content", "encrypted_content")
            return {"block": {key: item[key] for key in fields if item.get(key) is not None}}
    return None
