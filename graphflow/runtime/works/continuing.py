"""The step with which a durable function starts afresh."""

from typing import Any, NoReturn

from graphflow.errors import UsageError
from graphflow.runtime.core.step import Step, Work
from graphflow.runtime.signals import Abort, Continued


class ContinueWork(Work[Any, Any]):
    """Unwinds the function, and leaves the rest to the run's owner.

    It is a step so that a replay, a check and a request to stop treat it as they do any other.
    """

    kind = "step"
    name = "continue_as_new"
    commit = "never"
    observed = False
    reaches_context = False

    async def perform(self, step: Step, value: Any, /) -> NoReturn:
        assert step.parent is not None
        if reason := _why_not(step.parent):
            raise Abort(
                UsageError(f"Step {step.parent.address!r} cannot continue as new: {reason}")
            )
        raise Continued(value)


def _why_not(caller: Step) -> str | None:
    durability = caller.run.durability
    if durability is None:
        return "a bare invoke() or stream() stores no run. Run the function with adk.Runner."
    if caller.parent is not None or durability.is_child or caller.work.kind != "function":
        return (
            "only the function that the Runner was given can. Return the value to that function, "
            "and call ctx.continue_as_new there."
        )
    if caller.work.streams:
        return "its result is made of all its chunks. Send them with ctx.emit, and return a value."
    if durability.conversation_id is not None:
        return "a turn of a conversation needs its input. Start the run without conversation_id=."
    return None
