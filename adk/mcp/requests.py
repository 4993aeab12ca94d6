"""Requests in the SDK's terms, on the event loop of their session."""

from typing import Any

import mcp_types as types
from mcp import Client
from mcp.shared.dispatcher import ProgressFnT
from mcp.shared.exceptions import MCPError, UrlElicitationRequiredError
from pydantic import TypeAdapter

from adk.mcp.data import Asked, Request
from adk.mcp.errors import ElicitationError

MAX_LISTED = 10_000

_READ: TypeAdapter[Any] = TypeAdapter(types.ReadResourceResult | types.InputRequiredResult)
_PROMPT: TypeAdapter[Any] = TypeAdapter(types.GetPromptResult | types.InputRequiredResult)


async def list_pages(client: Client, what: str) -> list[Any]:
    """All that a server lists, or else the first pages, with more than MAX_LISTED entries."""
    found: dict[str, Any] = {}
    key = {"resources": "uri", "resource_templates": "uri_template"}.get(what, "name")
    cursor: str | None = None
    asked = set()
    # None asks for the first page, and is also the last page's next cursor. So this ends after the
    # last page, and also if a server repeats a cursor.
    while cursor not in asked and len(found) <= MAX_LISTED:
        asked.add(cursor)
        try:
            page = await getattr(client, f"list_{what}")(cursor=cursor)
        except MCPError as error:
            if error.code != types.METHOD_NOT_FOUND or what == "tools":
                raise
            break
        found.update((getattr(entry, key), entry) for entry in getattr(page, what))
        cursor = page.next_cursor
    return list(found.values())


async def send(client: Client, server: str, request: Request, progress: ProgressFnT) -> Any:
    """The result of a request, or the `Asked` with which the server has ended it."""
    try:
        result = await _result_of(client, request, progress)
    except MCPError as error:
        if error.code != types.URL_ELICITATION_REQUIRED:
            raise
        if not (pages := UrlElicitationRequiredError.from_error(error.error).elicitations):
            raise
        return Asked("refused", {str(index): as_data(page) for index, page in enumerate(pages)})
    if not isinstance(result, types.InputRequiredResult):
        return result
    wanted = result.input_requests or {}
    if others := {part.method for part in wanted.values()} - {"elicitation/create"}:
        raise ElicitationError(server, f"this client does not answer {min(others)}")
    elicitations = {key: as_data(part.params) for key, part in wanted.items()}
    return Asked("returned", elicitations, result.request_state)


def as_data(elicitation: Any) -> dict[str, Any]:
    """What a person is to see of an elicitation. Its ids may differ each time that it is sent."""
    shown = {"message", "url", "requested_schema"}
    data: dict[str, Any] = elicitation.model_dump(mode="json", include=shown)
    return data


async def _result_of(client: Client, request: Request, progress: ProgressFnT) -> Any:
    responses = {key: types.ElicitResult(**fields) for key, fields in request.responses.items()}
    so_far: dict[str, Any] = {"input_responses": responses or None, "request_state": request.state}
    session, name, arguments = client.session, request.name, dict(request.arguments)
    if request.method == "resources/read":
        read = types.ReadResourceRequest(params=types.ReadResourceRequestParams(uri=name, **so_far))
        return await session.send_request(read, _READ, progress_callback=progress)
    if request.method == "prompts/get":
        params = types.GetPromptRequestParams(name=name, arguments=arguments, **so_far)
        get = types.GetPromptRequest(params=params)
        return await session.send_request(get, _PROMPT, progress_callback=progress)
    options = {"progress_callback": progress, "allow_input_required": True, **so_far}
    try:
        return await session.call_tool(name, arguments, **options)
    except MCPError as error:
        if error.code != types.HEADER_MISMATCH:
            raise
    # The tool wants arguments repeated in headers, which a new session learns from the listing.
    await list_pages(client, "tools")
    return await session.call_tool(name, arguments, **options)
