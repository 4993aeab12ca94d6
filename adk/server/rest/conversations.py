"""Routes that list, read, continue, rewind and erase conversations."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query
from pydantic import BaseModel

from adk.server.http.dependencies import PathPart, StaffService, ViewDep
from adk.server.rest.listings import CommonFilter, Paging
from adk.server.service.turns import TurnPageJson, Turns
from adk.server.service.view import ConversationPageJson
from adk.wire.runs import RunJson
from graphflow.values.display import to_display_json

router = APIRouter()


class NewTurnJson(BaseModel, extra="forbid"):
    """A turn's input. Its target is by default that of the conversation's latest run."""

    input: Any = None
    target: str | None = None
    if_paused: Literal["raise", "cancel"] = "raise"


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


@router.get("/conversations/{conversation_id}/turns")
async def list_turns(
    service: StaffService,
    view: ViewDep,
    conversation_id: PathPart,
    query: Annotated[Paging, Query()],
) -> TurnPageJson:
    """A page of a conversation's turns, each with its run and its messages."""
    return await Turns(service, view).page(conversation_id, query.limit, query.cursor)


@router.post("/conversations/{conversation_id}/turns", status_code=201)
async def add_turn(
    service: StaffService, view: ViewDep, conversation_id: PathPart, turn: NewTurnJson
) -> RunJson:
    """Go on with a conversation. The run is its user's, who can follow it and answer it."""
    turns = Turns(service, view)
    return await view.run(await turns.add(conversation_id, turn.input, turn.target, turn.if_paused))


@router.post("/conversations/{conversation_id}/rewind")
async def rewind(view: ViewDep, conversation_id: PathPart, body: RewindJson) -> ConversationJson:
    """Drop a message and all later ones, to edit or regenerate. Return those that are left."""
    await view.rewind(conversation_id, body.to, body.if_paused)
    return await list_messages(view, conversation_id)


@router.delete("/conversations/{conversation_id}", status_code=204)
async def delete_conversation(view: ViewDep, conversation_id: PathPart) -> None:
    """Stop a conversation's runs and erase it, if it exists."""
    await view.delete_conversation(conversation_id)
