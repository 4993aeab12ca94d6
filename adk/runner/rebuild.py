"""From a stored run back to what the runtime needs, and to a result."""

from typing import Any

from adk.runner.conversation import PIECES, Conversation
from adk.runner.result import RunResult
from adk.runner.stored import StoredRun
from adk.runner.target import Target
from adk.stores.store import Status
from graphflow.errors import StepError, StoreError
from graphflow.journal.address import escape
from graphflow.messages.history import unsplice
from graphflow.messages.message import Message
from graphflow.messages.usage import Usage
from graphflow.runtime.inbox import Inbox
from graphflow.runtime.replay import load
from graphflow.runtime.root import root_step
from graphflow.runtime.run import Run
from graphflow.runtime.signals import outside_steps
from graphflow.runtime.step import Step
from graphflow.values.codec import Codec, codec_for

_MESSAGE = codec_for(Message)


def restore(run: Run, stored: StoredRun, conversation: Conversation, inbox: Inbox) -> None:
    """Give a new Run all that the journal says about the run as a whole."""
    run.checkpoint_id, run.key = stored.checkpoint_id, stored.start["key"]
    run.conversation_id, run.conversation = conversation.id, tuple(conversation.context)
    run.journal, run.inbox, run.questions, run.answers = stored.journal, inbox, {}, {}
    for record in stored.records:
        match record:
            case {"type": "update"}:
                run.updates.apply(record["cell"], record["delta"])
            case {"type": "trace"}:
                run.trace_context = record["context"]
            case {"type": "fork"}:
                run.key = record["key"]
                inbox.taken.clear()  # A fork has an inbox of its own.
            case {"letter": index}:
                inbox.taken.add(index)
    if len(stored.records) > 1:
        run.questions = {question["id"]: question for question in stored.past.open_questions()}


def first_step(run: Run, target: Target, stored: StoredRun, *aimed: Any) -> Step:
    """The root step, with its past. Raise CheckpointMismatchError if that clearly cannot go on."""
    step = root_step(run, target.work_for(stored.start), *aimed)
    if (past := stored.past.children.get(step.address)) is not None:
        step.take_up(past)
        if step.work.kind == "agent" and not run.checking:
            past.outcome = None  # It returned, but the run's end, with its messages, is missing.
        if past.outcome is None or run.checking:
            with outside_steps():
                step.work.verify(step.address, past)
    return step


def load_value(codec: Codec, data: Any, stored: StoredRun) -> Any:
    """Load a run's input or output, outside any step."""
    with outside_steps():
        return load(codec, data, escape(stored.start["target"]))


def known_messages(stored: StoredRun, conversation: Conversation) -> list[Message]:
    """The messages that a run's "end" record can refer to, since they are stored already."""
    said = (
        each if isinstance(each, Message) else load_value(_MESSAGE, each, stored)
        for each in stored.journal.said
    )
    return [*conversation.context, *said]


def stored_result(
    target: Target, stored: StoredRun, conversation: Conversation, status: Status
) -> RunResult[Any]:
    """A run's result, from its journal alone."""
    end, finished = stored.end, {}
    if status == "completed":
        if end.get("status") != status:
            raise StoreError(
                f"Run {stored.checkpoint_id!r} has lost its last record. Restore a backup."
            )
        work = target.work_for(stored.start)
        outcome = stored.past.children[escape(stored.start["target"])].outcome or {}
        pieces = load_value(PIECES, end["messages"], stored)
        finished = {
            "output": work.value_of(load_value(work.codec, outcome["value"], stored)),
            "messages": unsplice(known_messages(stored, conversation), pieces),
        }
    return RunResult(
        checkpoint_id=stored.checkpoint_id,
        status=status,
        interrupts=stored.interrupts if status not in ("queued", "running") else (),
        stop_reason=end["stop_reason"] if finished else status,
        usage=Usage(*end.get("usage", ())),
        error=StepError(*end["error"]) if status == "failed" and "error" in end else None,
        **finished,
    )
