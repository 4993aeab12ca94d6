"""A conversation as staff work with it: turn by turn, each with its run."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from adk.errors import CheckpointNotFoundError, ConversationNotFoundError
from adk.runner.feedback import without_rating
from adk.runner.options import IfPaused
from adk.runner.transcript import SaidInTurn, read_turns
from adk.server.service.service import Service
from adk.server.service.view import ConversationSummaryJson, FoundRun, View
from adk.stores.cursors import parse_cursor
from adk.stores.store import ConversationInfo
from adk.wire.runs import ErrorJson, InterruptJson, RunSummaryJson, summary_of
from graphflow.values.display import to_display_json

SENT_BY = "sent_by"
"""The label of a turn that staff have sent. Its value is their name, or else "staff"."""


@dataclass(kw_only=True)
class TurnJson:
    """What one run has added to a conversation. `run` is null if that is no longer known."""

    position: int
    stopped: bool
    messages: list[dict[str, Any]]
    run: RunSummaryJson | None = None
    interrupts: list[InterruptJson] = field(default_factory=list)
    error: ErrorJson | None = None


@dataclass
class TurnPageJson:
    """Some of a conversation's turns, the newest first."""

    conversation: ConversationSummaryJson
    turns: list[TurnJson]
    next_cursor: str | None


class Turns:
    """The turns of the conversations that a staff member's view has."""

    def __init__(self, service: Service, view: View) -> None:
        self._service, self._view, self._store = service, view, service.client.store

    async def page(self, id: str, limit: int, cursor: str | None) -> TurnPageJson:
        """The last `limit` turns before the position that the cursor names."""
        # Read first, so that the turns are never older than the `updated_at` that they come with.
        conversation = await self._conversation(id)
        said = await read_turns(self._store, id)
        positions = range(len(said))[: None if cursor is None else parse_cursor(cursor)][-limit:]
        return TurnPageJson(
            self._view.conversation_summary(conversation),
            [await self._turn(id, position, said[position]) for position in reversed(positions)],
            str(positions.start) if positions and positions.start else None,
        )

    async def add(
        self, id: str, input: Any, target_name: str | None, if_paused: IfPaused
    ) -> FoundRun:
        """Start a turn for the conversation's user, with the labels of its latest run."""
        conversation = await self._conversation(id)
        served = self._view.conversation_summary(conversation).targets
        labels: Mapping[str, str] = {}
        usual = served[0] if len(served) == 1 else None
        if latest := await self._store.find(conversation_id=id, target=served, limit=1):
            usual, labels = latest[0].target, latest[0].labels
        target = self._view.target(target_name or usual)
        run_id, _ = await self._service.start(
            target,
            target.input_from(input),
            conversation_id=id,
            if_paused=if_paused,
            user=conversation.user,
            labels={**without_rating(labels), SENT_BY: self._view.caller.name or "staff"},
        )
        return FoundRun(target, run_id)

    async def _conversation(self, id: str) -> ConversationInfo:
        found = await self._store.conversations(
            conversation_id=await self._view.find_conversation(id)
        )
        if not found:
            raise ConversationNotFoundError(id)
        return found[0]

    async def _turn(self, conversation_id: str, position: int, said: SaidInTurn) -> TurnJson:
        messages = to_display_json(said.messages)
        turn = TurnJson(position=position, stopped=said.is_stopped, messages=messages)
        if said.checkpoint_id is None:
            return turn
        with suppress(CheckpointNotFoundError):  # A conversation outlasts its runs.
            info = await self._store.info(said.checkpoint_id)
            target = self._service.targets.get(info.target)
            if target is not None and info.conversation_id == conversation_id:
                turn.run = summary_of(info)
                if info.status != "completed":
                    run = await self._service.run(target, said.checkpoint_id)
                    turn.interrupts, turn.error = run.interrupts, run.error
        return turn
