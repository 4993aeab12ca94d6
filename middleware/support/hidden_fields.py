"""Checking a typed answer without the fields that its type hides, and without losing them."""

from dataclasses import replace
from typing import Any

from graphflow import Message, ToolCall, to_display_json


def shown_text(message: Message) -> str:
    """A message's text as clients see it."""
    text: str = to_display_json(message)["text"] if message.metadata else message.text
    return text


def with_shown_calls(message: Message) -> list[tuple[ToolCall, ToolCall]]:
    """Each of a message's calls, and the same as clients see it."""
    if not message.metadata:  # That is where a message says what it hides.
        return [(call, call) for call in message.tool_calls]
    return [
        (call, replace(call, arguments=data["arguments"], unparsed=data["unparsed"]))
        for call, data in zip(
            message.tool_calls, to_display_json(message)["tool_calls"], strict=True
        )
    ]


def with_hidden_parts(edited: Any, shown: Any, whole: Any) -> Any:
    """An edit of the `shown` part of some JSON data, with the rest of the `whole` put back."""
    if edited == shown:
        return whole
    if all(isinstance(form, dict) for form in (edited, shown, whole)):
        return {key: part for key, part in whole.items() if key not in shown} | {
            key: with_hidden_parts(part, shown[key], whole[key]) if key in shown else part
            for key, part in edited.items()
        }
    if all(isinstance(form, list) for form in (edited, shown, whole)) and len(shown) == len(whole):
        # An item that has moved is known by its content, and one that was edited by its place.
        free, places = dict(enumerate(shown)), list[int | None]()
        for item in edited:
            places.append(at := next((at for at in free if free[at] == item), None))
            free.pop(-1 if at is None else at, None)
        if places.count(None) == len(free):
            rest = iter(free)
            places = [next(rest) if at is None else at for at in places]
        return [
            item if at is None else with_hidden_parts(item, shown[at], whole[at])
            for item, at in zip(edited, places, strict=True)
        ]
    return edited
