"""Routes that list, read, rewind and erase conversations."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query
from pydantic import BaseModel

from adk.server.http.dependencies import PathPart, ViewDep
from adk.server.rest.listings import CommonFilter
from adk.server.service.view import ConversationPageJson
from graphflow.values.display import to_display_json

router = APIRouter()


class RewindJson(BaseModel, extra="forbid"):
    """The id of the first message to drop, and what to do if a run is unfinished."""

    to: str
    if_paused: Literal["raise", "cancel"] = "raise"


@dataclass
class ConversationJson:
    """All that was said in a conversation."""

    messages: list[dict[str, Any]]


@router.get("/conversations")
async def list_conversations(
    view: ViewDep, query: Annotated[CommonFilter, Query()]
) -> ConversationPageJson:
    """A page of conversations. Follow `next_cursor` until it is null."""
    return await view.conversations(**query.model_dump())


@router.get("/conversations/{conversation_id}/messages")
async def list_messages(view: ViewDep, conversation_id: PathPart) -> ConversationJson:
    """A conversation's messages, oldest first. One that is new has none."""
    return ConversationJson(to_display_json(await view.messages(conversation_id)))


@router.post("/conversations/{conversation_id}/rewind")
async def rewind(view: ViewDep, conversation_id: PathPart, body: RewindJson) -> ConversationJson:
    """Drop a message and all later ones, to edit or regenerate. Return those that are left."""
    await view.rewind(conversation_id, body.to, body.if_paused)
    return await list_messages(view, conversation_id)


@router.delete("/conversations/{conversation_id}", status_code=204)
async def delete_conversation(view: ViewDep, conversation_id: PathPart) -> None:
    """Stop a conversation's runs and erase it, if it exists."""
    await view.delete_conversation(conversation_id)
