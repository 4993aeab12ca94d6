"""From a stored run back to what the runtime needs, and to a result."""

from typing import Any

from adk.runner.conversation import PIECES, Conversation
from adk.runner.result import RunResult
from adk.runner.target import Target
from adk.stores.store import Status, Store
from graphflow.errors import StoreError
from graphflow.journal.log import RunLog
from graphflow.messages.history import unsplice
from graphflow.messages.message import Message
from graphflow.runtime.core.replay import load
from graphflow.runtime.core.root import root_step
from graphflow.runtime.core.run import Run
from graphflow.runtime.core.step import Placement, Step
from graphflow.runtime.signals import unwrap_abort
from graphflow.values.codec import Codec, codec_for

_MESSAGE = codec_for(Message)


def first_step(
    run: Run, target: Target, stored: RunLog, *aimed: Any, placement: Placement | None = None
) -> Step:
    """The root step, ready to replay. Raise CheckpointMismatchError if it clearly cannot go on."""
    work, node = target.work_for(stored.start), stored.replay_tree()
    if node is not None:
        if work.kind == "agent" and node.outcome is not None and run.check is None:
            node.reopen()  # It returned, but the run's end, with its messages, is missing.
        if node.outcome is None or run.check is not None:
            with unwrap_abort():
                work.verify(stored.root_address, node)
    return root_step(run, work, *aimed, stored=node, placement=placement)


def load_value(codec: Codec, data: Any, stored: RunLog) -> Any:
    """Load a run's input or output, outside any step."""
    with unwrap_abort():
        return load(codec, data, stored.root_address)


MESSAGE_KINDS = ("reply", "result")
"""The steps whose results a run's "end" record can refer to, in place of storing them again."""


def known_messages(stored: RunLog, conversation: Conversation) -> list[Message]:
    """The messages that were stored by the time that the run was read."""
    done = (record for record in stored.records if record["type"] == "done")
    said = (record["value"] for record in done if record["kind"] in MESSAGE_KINDS)
    return [*conversation.context, *(load_value(_MESSAGE, data, stored) for data in said)]


def stored_result(
    target: Target, stored: RunLog, conversation: Conversation, status: Status
) -> RunResult[Any]:
    """A run's result, from its journal alone."""
    output, messages = None, None
    if status == "completed":
        if not (stored.end and stored.is_completed and (done := stored.output)):
            raise StoreError(
                f"Run {stored.checkpoint_id!r} has lost its last record. Restore a backup."
            )
        work = target.work_for(stored.start)
        pieces = load_value(PIECES, stored.end["messages"], stored)
        output = work.value_of(load_value(work.codec, done["value"], stored))
        messages = unsplice(known_messages(stored, conversation), pieces)
    return RunResult(
        checkpoint_id=stored.checkpoint_id,
        status=status,
        output=output,
        interrupts=stored.interrupts(status),
        stop_reason=stored.stop_reason(status),
        usage=stored.usage,
        messages=() if messages is None else messages,
        error=stored.error(status),
    )


async def result_of(store: Store, target: Target, log: RunLog, status: Status) -> RunResult[Any]:
    """The result of a run whose journal has been read already. `status` is the store's."""
    return stored_result(target, log, await Conversation.of(store, log), status)
