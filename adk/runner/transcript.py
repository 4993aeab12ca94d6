"""Reading all that was said in a conversation, and rewinding it."""

import os
from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple

from adk.errors import CheckpointNotFoundError, RunConflictError
from adk.report import without_unchecked
from adk.runner.conversation import Conversation
from adk.runner.turn import turn_so_far
from adk.stores.store import UNFINISHED, Store
from graphflow.errors import InvalidValueError
from graphflow.journal.framing import FORMAT, encode
from graphflow.journal.log import RunLog
from graphflow.journal.records import ConversationEntry
from graphflow.messages.message import Message
from graphflow.messages.private import without_private


class SaidInTurn(NamedTuple):
    """What one run has added to its conversation, or has so far."""

    checkpoint_id: str | None
    is_stopped: bool
    messages: list[Message]


async def read_transcript(store: Store, id: str) -> list[Message]:
    """All that has been said."""
    return [message for turn in await read_turns(store, id) for message in turn.messages]


async def read_turns(store: Store, id: str) -> list[SaidInTurn]:
    """The turns that have ended, and then those that are open."""
    logs: dict[str, RunLog] = {}
    # Runs are read before entries, so a turn that ends in between is in one or the other.
    for run in await store.find(statuses=UNFINISHED, conversation_id=id, order="oldest"):
        try:
            log = await RunLog.read(store, run.checkpoint_id)
        except CheckpointNotFoundError:
            continue
        logs[log.start["key"]] = log
    turns = []
    for turn in (await Conversation.read(store, id, whole=True)).turns:
        if not (turn.is_stopped and turn.run in logs):  # Or else it has been resumed.
            turns.append(SaidInTurn(turn.checkpoint_id, turn.is_stopped, _shown(turn.messages)))
            logs.pop(turn.run, None)
    for log in logs.values():
        turns.append(SaidInTurn(log.checkpoint_id, False, _shown(turn_so_far(log, is_over=False))))
    return turns


async def rewind(store: Store, id: str, to: str, now: datetime) -> list[Message]:
    """Drop the last message with the id `to` and all later ones, and return those."""
    conversation = await Conversation.read(store, id, whole=True)
    if busy := await store.find(statuses=UNFINISHED, conversation_id=id, limit=1):
        raise RunConflictError(
            f"Conversation {id!r} cannot be rewound while it has an unfinished run, "
            f"{busy[0].checkpoint_id!r}. Cancel that first, or pass if_paused='cancel'."
        )
    dropped: list[Message] = []
    for turn in reversed(conversation.turns):
        for count, message in reversed(list(enumerate(turn.messages))):
            dropped.append(message)
            if message.id != to:
                continue
            if message.role == "tool":
                raise InvalidValueError(
                    f"Message {to!r} is a tool's result, and its call would be left without one. "
                    "Rewind to the reply that made the call."
                )
            entry: ConversationEntry = {
                "format": FORMAT,
                "run": os.urandom(16).hex(),
                "messages": [],
                "rewind": (turn.index, count),
            }
            await store.add_entry(id, conversation.length, encode(entry), now)
            return _shown(reversed(dropped))
    raise no_such_message(to)


def no_such_message(id: str) -> InvalidValueError:
    """The error for a rewind to a message that is not there."""
    return InvalidValueError(
        f"The conversation has no message with the id {id!r:.80}. It may have been rewound already."
    )


def _shown(messages: Iterable[Message]) -> list[Message]:
    return [without_unchecked(message) for message in without_private(messages)]
