"""Running a tool that must not repeat: it starts again only if its outcome is known, or on request.

A crash can come after a tool has acted and before its result is committed, and nothing in the
journal could tell whether a payment went out. So the tool commits an ":attempt" marker before it
starts. The marker is closed if the tool raises ToolError, is cut off while it waits for its turn,
or pauses with no side effect outside its steps. After any other exception or pause, a cancel or a
crash, the outcome is unknown: an interrupt opens, and a person answers `Rerun` or `Completed`.

Whatever cut the tool off may want to go on without it, as a fallback does, or a parent agent whose
model would call again. So the run lists its unknown outcomes, and no step gets past one that lies
beneath it before that has an answer. See `Run.settle_outcomes`.
"""

from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from graphflow.base.concurrency import notes_of
from graphflow.errors import UsageError
from graphflow.journal.address import (
    ATTEMPT,
    UNKNOWN_OUTCOME,
    is_within,
    leaf_of,
    numbered,
)
from graphflow.journal.replay_tree import ReplayNode
from graphflow.runtime.core.step import Step, Work
from graphflow.runtime.signals import Abort, Paused
from graphflow.runtime.works.interrupts import InterruptWork
from graphflow.tools.answers import ApprovalRequest, Completed, Rerun
from graphflow.tools.errors import ToolError, UncertainToolError
from graphflow.tools.side_effects import AttemptWatch
from graphflow.tools.stored_outcomes import (
    markers_of,
    open_outcome,
    stored_effects,
    tool_name_at,
    unsettled_calls,
)
from graphflow.typecheck import type_adapter
from graphflow.values.classes import UnknownClassError
from graphflow.values.display import untagged
from graphflow.values.sent import Sent

_CANNOT_ASK = (
    "The tool {tool!r} must not repeat, and may have taken effect, so the run cannot go on. Under "
    "adk.Runner it would pause for someone to say what happened. Raise ToolError where a call is "
    "known to have had no effect."
)


def leaves_outcome_unknown(error: BaseException) -> bool:
    """Whether a tool may have acted before it raised this. A lost reply is a TimeoutError."""
    if isinstance(error, ToolError):
        return error.is_from_inner_tool or isinstance(error, TimeoutError | UncertainToolError)
    return not isinstance(error, Paused)


@dataclass(frozen=True, slots=True, kw_only=True)
class Call:
    """One call of a tool that must not repeat."""

    body: Work[Any, Any]
    arguments: dict[str, Any]
    request: ApprovalRequest
    """What the person sees who is asked about an unknown outcome."""
    masked_arguments: dict[str, Any]
    """The arguments as JSON data without any secret, which every attempt stores."""
    for_user: bool


async def run_at_most_once(step: Step, call: Call) -> Any:
    """Go through the stored attempts, in order, and then make a new one if that is safe."""
    # If the run stopped between the tool's child steps, a resume would repeat its own code.
    step.defer_stop()
    durability = step.run.durability
    if durability and durability.refuse_repeat and not step.replay.has(ATTEMPT):
        # A call that a crash cut off is known only by its address, as of a graph's node.
        for name in dict.fromkeys([call.request.tool, tool_name_at(step.address)]):
            await durability.refuse_repeat(name)
    while True:
        marker, failure = step.group(ATTEMPT), None
        if marker.replay.outcome is not None:
            continue  # That attempt had a known outcome, so another may follow.
        if marker.replay.started is None:
            await _commit_marker(step, marker, call)
            began = step.run.now()
            may_pause = durability and call.body.reaches_context
            watch = AttemptWatch(step, call.request.tool) if may_pause else None
            try:
                attempt = call.body.perform(step, call.arguments)
                result = await (watch.run(attempt) if watch else attempt)
            except BaseException as error:
                has_acted = watch and watch.paused_after_effect
                if step.is_queued or not (has_acted or leaves_outcome_unknown(error)):
                    marker.mark_done("attempt")
                    raise
                if not isinstance(error, Exception):
                    _UnknownOutcome.add(_interrupt_in(step, call), call.request).open()
                    raise
                _show_failure(step, began, failure := error)
            else:
                step.run.effects[step.address] = call.request.tool
                return result
        while True:
            interrupt = _interrupt_in(step, call)
            answer = await _answer_for(step, _UnknownOutcome.add(interrupt, call.request), failure)
            if isinstance(answer, Completed):
                step.run.effects[step.address] = call.request.tool
                # If it was given without the tool's type and does not fit, another is asked for.
                with suppress(ValueError):
                    return _validated_result(call.body.output_type, answer)
            # One `Rerun` allows one attempt, so a fork cannot spend its original's.
            elif interrupt.replay.node.forks_since == _next_marker(step).forks_since:
                break


def tools_that_acted(step: Step) -> list[str]:
    """The tools that must not repeat and that have taken effect, at or beneath a failed step.

    A model that heard only of the failure, as of a sub-agent's after its payment, would ask again.
    """
    live = (tool for at, tool in step.run.effects.items() if is_within(at, step.address))
    return sorted({*live, *stored_effects(step.address, step.replay.node)})


def was_cut_off_before_fork(step: Step) -> bool:
    """Whether the last attempt that a fork has copied is open, so that the next needs a `Rerun`."""
    copied = [marker for marker in markers_of(step.replay.node) if marker.forks_since]
    return bool(copied) and copied[-1].outcome is None


def list_unknown_outcomes(root: Step) -> None:
    """List the outcomes that earlier segments left unknown.

    A replay may not get as far as their tools, as when a step beside one fails first.
    """
    for address, tool in unsettled_calls(root.address, root.replay.node):
        outcome = open_outcome(address, tool)
        new = ReplayNode(order=len(tool.children))
        node = tool.children.setdefault(leaf_of(outcome.address), new)
        work = UntypedOutcomeWork(for_user=outcome.for_user)
        _UnknownOutcome.add(root.child_at(outcome.address, work, node), outcome.request)


class _UnknownOutcome:
    """An attempt that may have taken effect. The run lists it until it has an answer."""

    def __init__(self, interrupt: Step, request: ApprovalRequest) -> None:
        self._interrupt, self._request = interrupt, request

    @classmethod
    def add(cls, interrupt: Step, request: ApprovalRequest) -> "_UnknownOutcome":
        """Put one in the run's `unknown_outcomes`."""
        outcome = cls(interrupt, request)
        interrupt.keep_for_retry()  # Each step above it may ask, and it is to open only once.
        interrupt.run.unknown_outcomes[interrupt.address] = outcome.ask
        return outcome

    def open(self) -> None:
        """Open the interrupt now, since a cancel may end the run before any step asks."""
        interrupt, durability = self._interrupt, self._interrupt.run.durability
        if durability is not None and isinstance(interrupt.work, InterruptWork):
            interrupt.work.open(interrupt, durability, self._request)

    async def ask(self, failure: Exception | None) -> Rerun | Completed:
        """Return the answer, or pause. A run that cannot pause ends, with `failure` if any."""
        interrupt, run = self._interrupt, self._interrupt.run
        if run.durability is None:
            reason = _CANNOT_ASK.format(tool=self._request.tool)
            if failure is not None:
                notes_of(failure).append(reason)
            raise Abort(failure or UsageError(reason))
        answer: Rerun | Completed = await interrupt.execute(self._request)
        run.unknown_outcomes.pop(interrupt.address, None)
        if (asked := interrupt.replay.asked) is not None:
            run.durability.interrupts.pop(asked["id"], None)  # A retry has to enter the tool now.
        return answer


async def _answer_for(
    tool: Step, outcome: _UnknownOutcome, failure: Exception | None
) -> Rerun | Completed:
    """Ask together with the tools that this one has called, so that any may be answered first."""
    with suppress(Paused):
        return await outcome.ask(failure)
    await tool.run.settle_outcomes(tool.address)
    return await outcome.ask(failure)  # Its answer has come meanwhile.


async def _commit_marker(step: Step, marker: Step, call: Call) -> None:
    shown = step.shown_start(in_marker=True)
    if call.for_user:
        marker.mark_started(arguments=call.masked_arguments, for_user=True, **shown)
    else:
        marker.mark_started(arguments=call.masked_arguments, **shown)
    try:
        await step.commit()
    except BaseException:
        marker.mark_done("attempt")  # The tool has not begun.
        raise


def _show_failure(step: Step, began: int, error: Exception) -> None:
    """The step pauses instead of failing, but whoever answers needs to see the exception."""
    step.fail_span(error)
    if not step.attempts.are_recorded:  # As its policies would have seen to.
        step.attempts.add(began, error)


class UntypedOutcomeWork(InterruptWork):
    """Stands in until a replay comes to the tool. It keeps an object of any class as its data."""

    def __init__(self, *, for_user: bool) -> None:
        super().__init__("unknown_outcome", Rerun | Completed, for_user=for_user)

    def accept(self, sent: Sent) -> Any:
        try:
            return super().accept(sent)
        except UnknownClassError:
            return super().accept(Sent(untagged(sent.data)))


def _interrupt_in(step: Step, call: Call) -> Step:
    check = partial(_validated_result, call.body.output_type)
    work = InterruptWork("unknown_outcome", Rerun | Completed, check=check, for_user=call.for_user)
    work.inferred_types = [call.body.output_type]
    return step.child(UNKNOWN_OUTCOME, work)


def _next_marker(step: Step) -> ReplayNode:
    return step.replay.pending.get(numbered(ATTEMPT, step.count(ATTEMPT) + 1)) or ReplayNode()


def _validated_result(output_type: Any, answer: Rerun | Completed) -> Any:
    if isinstance(answer, Completed):
        return type_adapter(output_type).validate_python(answer.result)
    return None
