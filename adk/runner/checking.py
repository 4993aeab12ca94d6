"""Replaying a stored run against today's code, with nothing new started and nothing written."""

from adk.runner.conversation import Conversation
from adk.runner.rebuild import first_step, load_value, restore
from adk.runner.stored import StoredRun
from adk.runner.target import Target
from graphflow.errors import CheckpointMismatchError
from graphflow.runtime.inbox import Inbox
from graphflow.runtime.run import Run
from graphflow.runtime.signals import Paused, outside_steps
from graphflow.runtime.step import Scope


async def check(run: Run, target: Target, stored: StoredRun, conversation: Conversation) -> None:
    """Raise CheckpointMismatchError at the first step that differs."""
    restore(run, stored, conversation, Inbox(_no_letters))
    step = first_step(run, target, stored)
    step.scope = Scope()  # A check is no run, so global handlers do not see it.
    try:
        with outside_steps():
            await step.execute(load_value(target.inputs, stored.start["input"], stored))
    except Paused:
        if stored.end.get("status") == "completed":
            reason = "the code takes this step, but the run completed without it"
            raise CheckpointMismatchError(run.checked_to or step.address, reason) from None


async def _no_letters() -> list[bytes]:
    return []
