"""Replaying a stored run against today's code, with nothing new started and nothing written."""

from collections.abc import Sequence
from typing import Any

from adk.runner.conversation import Conversation
from adk.runner.replay import first_step, load_value
from adk.runner.target import Target
from graphflow.base.clock import Clock
from graphflow.errors import CheckpointMismatchError
from graphflow.journal.inbox import Inbox
from graphflow.journal.log import RunLog
from graphflow.journal.writer import Journal
from graphflow.runtime.core.run import Durability, ReplayCheck, Run
from graphflow.runtime.signals import Paused, unwrap_abort


async def check(
    target: Target, stored: RunLog, conversation: Conversation, deps: Any, clock: Clock, rerun: bool
) -> None:
    """Raise CheckpointMismatchError at the first step that differs."""
    journal, inbox = Journal(stored, _never_written), Inbox(_no_letters)
    durability = Durability(stored, journal, inbox, conversation=tuple(conversation.context))
    progress = ReplayCheck(rerun)
    step = first_step(Run(deps, clock, durability=durability, check=progress), target, stored)
    try:
        with unwrap_abort():
            await step.execute(load_value(target.inputs, stored.start["input"], stored))
    except Paused:
        if stored.is_completed:
            reason = "the code takes this step, but the run completed without it"
            raise CheckpointMismatchError(progress.stopped_at or step.address, reason) from None


async def _no_letters() -> list[bytes]:
    return []


async def _never_written(start: int, records: Sequence[bytes]) -> None:
    raise AssertionError("A check writes nothing.")
