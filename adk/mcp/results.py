"""An MCP tool's result as a Message that every provider accepts."""

import json
from base64 import b64decode
from contextlib import suppress
from typing import Any

import mcp_types as types

from adk.mcp.secrets import ServerSecrets
from graphflow.base.language import Phrase
from graphflow.base.text_files import decode_text
from graphflow.messages.message import Attachment, Message
from graphflow.tools.errors import UncertainToolError

MAX_RESULT_SIZE = 16 * 1024 * 1024
"""In characters. A journal record can hold this many, even of those that take the most bytes."""

# An attachment of another type would stay in the history, and providers refuse such requests.
_SUPPORTED_MEDIA_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp", "application/pdf")

_WRAPPERS = {"result", "content", "text", "output", "data", "value"}
"""Structured content has to be an object, so servers put other values under a key such as these."""
_SHORT_TEXT = 80

_REPEATED = Phrase("[given separately in this result]", "[已在本结果中单独给出]")
_LEFT_OUT = Phrase(
    "[The tool also returned {media_type} data, which cannot be shown.]",
    "[工具还返回了 {media_type} 数据，但无法显示。]",
)
_FAILED = Phrase("the tool failed, and gave no reason.", "工具执行失败，且未说明原因。")
_TOO_LARGE = Phrase(
    "the tool ran, but its result is over the limit of {limit} MiB. Ask for less.",
    "工具已执行，但结果超过了 {limit} MiB 的上限。请缩小请求范围。",
)


def as_message(result: types.CallToolResult, secrets: ServerSecrets) -> Message:
    """The result's text and files.

    A result that reports an error is raised. Many servers report any exception in that way, such as
    a read timeout after a payment has gone out, so it does not show that the call had no effect.
    """
    parts = [part_of(block) for block in result.content]
    texts = [part for part in parts if isinstance(part, str)]
    files = [part for part in parts if isinstance(part, Attachment)]
    structured = result.structured_content
    as_json = "" if structured is None else json.dumps(structured, ensure_ascii=False)
    size = len(as_json) + sum(map(len, texts)) + sum(len(file.url) for file in files)
    if size > MAX_RESULT_SIZE:
        raise UncertainToolError(_TOO_LARGE(limit=MAX_RESULT_SIZE >> 20))
    if structured is not None:
        blocks = [
            b.model_dump(mode="json", by_alias=True, exclude_none=True) for b in result.content
        ]
        if not _repeats_content(structured, texts, blocks):
            rest = _without_repeats(structured, _long_contents(blocks), files)
            texts.append(json.dumps(rest, ensure_ascii=False))
        elif structured in map(_json_or_text, texts):  # The text is its JSON, pictures and all.
            rest = _without_repeats(structured, _long_contents(blocks) - set(texts), files)
            texts = texts if rest == structured else [json.dumps(rest, ensure_ascii=False)]
    if result.is_error:
        raise UncertainToolError(secrets.redact_error("\n".join(texts)) or _FAILED())
    metadata = {} if structured is None else {"structured_content": secrets.redact_data(structured)}
    text = secrets.redact_data("\n".join(texts))
    return Message("tool", text, attachments=tuple(files), metadata=metadata)


def part_of(block: types.ContentBlock) -> str | Attachment:
    """A block as text, or as a file that providers accept."""
    if isinstance(block, types.TextContent):
        return block.text
    if isinstance(block, types.ImageContent | types.AudioContent):
        return _file(block.data, block.mime_type)
    if isinstance(block, types.ResourceLink):
        shown = {"type", "uri", "name", "description", "mime_type"}
        return block.model_dump_json(include=shown, exclude_none=True)
    resource = block.resource
    if isinstance(resource, types.TextResourceContents):
        return f"{resource.uri}:\n{resource.text}"
    return _file(resource.blob, resource.mime_type or "application/octet-stream")


def bare_media_type(declared: str) -> str:
    """A media type in lower case, without parameters such as its charset."""
    return declared.partition(";")[0].strip().lower()


def decode_blob(data: str, media_type: str) -> str | bytes:
    """Base64 data as text if it has a type of text, and else as bytes. Raises ValueError."""
    content = b64decode("".join(data.split()), validate=True)
    is_text = media_type.startswith("text/") or media_type == "application/json"
    return decode_text(content).text if is_text else content


def _file(data: str, declared_type: str) -> str | Attachment:
    media_type = bare_media_type(declared_type)
    with suppress(ValueError):
        if isinstance(content := decode_blob(data, media_type), str):
            return content
        if media_type in _SUPPORTED_MEDIA_TYPES and content:
            return Attachment.from_bytes(content, media_type=media_type)
    return _LEFT_OUT(media_type=media_type[:100])


def _repeats_content(structured: Any, texts: list[str], blocks: list[dict[str, Any]]) -> bool:
    """Most servers repeat their content as structured content, and a model need not pay twice."""
    # The official SDK sends each item of a list as a text of its own.
    lists: list[list[Any]] = [texts, list(map(_json_or_text, texts)), blocks]
    forms = [*filter(None, lists), *(items[0] for items in lists if len(items) == 1)]
    if isinstance(structured, dict) and len(structured) == 1 and structured.keys() <= _WRAPPERS:
        return structured in forms or next(iter(structured.values())) in forms
    return structured in forms


def _without_repeats(data: Any, sent: set[str], files: list[Attachment]) -> Any:
    """Structured content with a note for each part that was `sent`. Its pictures go to `files`."""
    match data:
        case str() if data in sent:
            return _REPEATED()
        case {"type": "image" | "audio", "data": str(content), "mimeType": str(media_type)} if (
            content not in sent
        ):
            if isinstance(file := _file(content, media_type), Attachment):
                files.append(file)
            return {**data, "data": _REPEATED() if isinstance(file, Attachment) else file}
        case dict():
            return {key: _without_repeats(part, sent, files) for key, part in data.items()}
        case list():
            return [_without_repeats(item, sent, files) for item in data]
    return data


def _long_contents(blocks: list[dict[str, Any]]) -> set[str]:
    """The blocks' base64 data, and those of their texts that are worth replacing with a note."""
    bodies = [block.get("resource", block) for block in blocks]
    encoded = {body[key] for body in bodies for key in ("data", "blob") if body.get(key)}
    return encoded | {body["text"] for body in bodies if len(body.get("text", "")) > _SHORT_TEXT}


def _json_or_text(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text
