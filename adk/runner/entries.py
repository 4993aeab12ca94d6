"""The entries that runs add to their conversations: when they complete, and when they stop."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from adk.errors import RunConflictError
from adk.report import Report
from adk.runner.conversation import SPLICE_CODEC, Conversation, decode_entries
from adk.runner.turn import children_of, turn_so_far
from adk.stores.store import UNFINISHED, Store
from adk.turn_records import MESSAGES_CODEC
from graphflow.base.language import Phrase
from graphflow.journal.cells import CellHistory
from graphflow.journal.framing import FORMAT
from graphflow.journal.log import RunLog
from graphflow.journal.records import STOPPED, ConversationEntry, EndFields
from graphflow.messages.history import splice
from graphflow.messages.message import Message, new_id
from graphflow.models.errors import BadRequestError, ContextTooLongError

_MIN_TURNS_BETWEEN_SNAPSHOTS = 16
_MAX_REFUSED_TEXT = 2000  # characters
_REFUSALS = (BadRequestError.__name__, ContextTooLongError.__name__)

FILES_REFUSED = Phrase(
    "[This message had attachments, which could not be sent to you.]",
    "[此消息带有附件，但无法发送给你。]",
)
TEXT_REFUSED = Phrase(
    "[The rest of this message could not be sent to you.]",
    "[此消息的其余部分无法发送给你。]",
)


class OvertakenError(RunConflictError):
    """A stopped turn is no longer the last of its conversation. Trying again cannot help."""


def completed_entry(
    log: RunLog, conversation: Conversation, report: Report, cells: CellHistory
) -> ConversationEntry:
    """The entry of a run that started from `conversation`, and has completed."""
    entry = _entry(log, conversation, report.own, cells)
    if report.condensed:
        # Now and then the entry is a snapshot, with the whole history, so that a reader can start
        # there. That is rare enough for snapshots to take no more room than the turns between them.
        since = conversation.length - conversation.last_snapshot
        history = [*report.private, *report.messages]
        is_snapshot = since >= max(_MIN_TURNS_BETWEEN_SNAPSHOTS, len(history) // 2)
        known = [] if is_snapshot else [*conversation.context, *report.own]
        entry["after"] = conversation.length
        entry["context"] = SPLICE_CODEC.dump(splice(known, history), "the messages")
        if is_snapshot:
            entry["found"] = conversation.cells
    return entry


async def stopped_entry(
    store: Store, log: RunLog, conversation: Conversation, end: EndFields
) -> ConversationEntry:
    """The entry of a run that was cancelled or has failed."""
    messages = turn_so_far(log, is_over=True, children=await children_of(store, log))
    cells = log.restore(conversation.cells).cells
    entry: ConversationEntry = {**_entry(log, conversation, messages, cells), "stopped": True}
    is_refused = "error" in end and end["error"][0] in _REFUSALS
    if is_refused and (kept := _with_unanswered_cut(messages)) != messages:
        # Sent again, the same messages would fail every later turn. The transcript has them whole.
        context = splice(conversation.context, [*conversation.context, *kept])
        entry["after"] = conversation.length
        entry["context"] = SPLICE_CODEC.dump(context, "the messages")
    return entry


def _with_unanswered_cut(messages: list[Message]) -> list[Message]:
    """The messages, without the attachments and long texts that no reply has followed."""
    replies = (at for at, message in enumerate(messages) if message.role == "assistant")
    answered = max(replies, default=-1) + 1
    return [*messages[:answered], *map(_cut, messages[answered:])]


def _cut(message: Message) -> Message:
    text = message.text
    if len(text) > _MAX_REFUSED_TEXT:
        text = f"{text[:_MAX_REFUSED_TEXT]}\n\n{TEXT_REFUSED()}"
    if message.attachments:
        text = f"{text}\n\n{FILES_REFUSED()}".lstrip()
    return replace(message, text=text, attachments=())


def _entry(
    log: RunLog, conversation: Conversation, said: Sequence[Message], cells: CellHistory
) -> ConversationEntry:
    # A rewind names a message by its id.
    messages = [message if message.id else replace(message, id=new_id()) for message in said]
    entry: ConversationEntry = {
        "format": FORMAT,
        "run": log.start["key"],
        "checkpoint_id": log.checkpoint_id,
        "messages": MESSAGES_CODEC.dump(messages, "the messages"),
    }
    if changes := cells.lasting_changes():
        entry["after"], entry["cells"] = conversation.length, changes
    return entry


async def own_entries(store: Store, log: RunLog) -> tuple[list[int], int]:
    """The indexes of the entries that a run's stops have left, and how many others follow."""
    id, joined = log.start.get("conversation"), log.joined
    has_stopped = any(
        record["type"] == "end" and record["status"] in STOPPED for record in log.records
    )
    if id is None or joined is None or not has_stopped:
        return [], 0
    start = joined["entries"]
    entries = decode_entries(id, start, await store.conversation(id, start))
    own = [at for at, entry in enumerate(entries, start) if entry.get("run") == log.start["key"]]
    return own, start + len(entries) - own[-1] - 1 if own else 0


async def refuse_overtaken(store: Store, log: RunLog) -> None:
    """Raise unless a stopped turn is still its conversation's last. The caller owns its run.

    So a turn that begins after this check finds the conversation busy.
    """
    id = log.start["conversation"]
    # Runs are read before entries, so a turn that ends in between is in one or the other.
    newest = await store.find(statuses=UNFINISHED, conversation_id=id, limit=1)
    own, following = await own_entries(store, log)
    if own and (following or newest[0].checkpoint_id != log.checkpoint_id):
        raise OvertakenError(
            f"Run {log.checkpoint_id!r} cannot be resumed, because the conversation {id!r} has "
            "gone on or been rewound since it stopped. Send a new message, or fork the run."
        )


def plain_report(earlier: Sequence[Message], given: Any, output: Any, input_id: str) -> Report:
    """A graph's or function's report: its input and output, where they are text or messages."""
    own = plain_messages(given, "user", input_id) + plain_messages(output, "assistant", new_id())
    return Report(messages=[*earlier, *own], own=own)


def plain_messages(value: Any, role: Any, id: str) -> list[Message]:
    """The messages in a value: none, unless it is text or consists of messages."""
    if isinstance(value, str):
        return [Message(role, value, id=id)]
    values = value if isinstance(value, list | tuple) else [value]
    return list(values) if all(isinstance(item, Message) for item in values) else []
