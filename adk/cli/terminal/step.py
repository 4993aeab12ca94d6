"""One step in full, as text for a person."""

from collections.abc import Iterator
from textwrap import indent
from typing import Any

from adk.cli.terminal.screen import as_text, to_json
from adk.wire.requests import ChangesJson, RequestJson
from adk.wire.steps import StepJson
from graphflow.messages.as_data import describe_message, is_message

_MARKS = {"kept": "{}", "removed": "[-{}-]", "added": "{{+{}+}}"}


def sections_of(step: StepJson) -> Iterator[str]:
    """What the step was given, and what came of it. Each part has a heading."""
    if step.request is not None:
        yield from _request_sections(step.request)
    elif step.input is not None:
        yield _section("INPUT, MADE FROM" if step.input_is_partial else "INPUT", _value(step.input))
    if step.status == "completed":
        yield _section("OUTPUT", _value(step.output))
    if step.error is not None:
        yield _section("FELL BACK AFTER" if step.fell_back else "ERROR", str(step.error))


def _request_sections(request: RequestJson) -> Iterator[str]:
    yield _section("MODEL", f"{request.model} ({request.provider})")
    if request.changes is not None:
        lines = "\n".join(_changes(request.changes)) or "Nothing."
        yield _section(f"CHANGED SINCE {request.changes.since}", lines)
    if request.options:
        options = (f"{name}: {to_json(value)}" for name, value in request.options.items())
        yield _section("OPTIONS", "\n".join(options))
    if request.instruction:
        yield _section("INSTRUCTION", request.instruction)
    for tool in request.tools:
        yield _section(f"TOOL {tool.name}", f"{tool.description}\n{to_json(tool.parameters)}")
    added = set(request.changes.added_messages if request.changes else ())
    for index, message in enumerate(request.messages):
        who = " ".join(filter(None, (message["role"], message["name"])))
        yield _section(f"MESSAGE {index + 1}, {who}{' (new)' * (index in added)}", _value(message))


def _changes(changes: ChangesJson) -> Iterator[str]:
    for setting in changes.settings:
        yield f"{setting.name}: {to_json(setting.before)} -> {to_json(setting.now)}"
    if changes.instruction:
        pieces = (_MARKS[piece.edit].format(piece.text) for piece in changes.instruction)
        yield f"instruction: {''.join(pieces)}"
    tools = changes.added_tools, changes.changed_tools, changes.removed_tools
    for verb, names in zip(("added", "changed", "removed"), tools, strict=True):
        if names:
            yield f"tools {verb}: {', '.join(names)}"
    for verb, messages in ("added", changes.added_messages), ("removed", changes.removed_messages):
        if messages:
            yield f"messages {verb}: {len(messages)}"


def _value(value: Any) -> str:
    """A message's text, attachments and calls, and any other value whole."""
    return describe_message(value) if is_message(value) else as_text(value, 2)


def _section(heading: str, text: str) -> str:
    return f"{heading}\n{indent(text, '  ')}"
