"""Running the handlers' state hooks, each as a step."""

import copy
from collections import Counter
from collections.abc import Sequence
from typing import Any

from adk.agents.changes import Changes, apply, changes_between
from adk.agents.data import RunData
from adk.agents.handler import Handler, overriding
from adk.agents.state import AgentState
from graphflow.base.concurrency import maybe_await
from graphflow.errors import UsageError
from graphflow.journal.address import escape, numbered
from graphflow.messages.history import History
from graphflow.runtime.core.step import Step, Work
from graphflow.runtime.user_code.context import Context
from graphflow.runtime.user_code.functions import new_context
from graphflow.runtime.user_code.guard import ReplayGuard
from graphflow.tools.tool import Tool, by_name
from graphflow.values.codec import Codec

_ATTRIBUTES = {*AgentState.__annotations__}

PHASES = {
    "before_agent": "before_agent",
    "before_model": "before_model_rewrite_state",
    "after_model": "after_model_rewrite_state",
    "after_agent": "after_agent",
}
"""Each phase's name in addresses, and its hook."""


class Workspace:
    """What the steps of one run of an agent share."""

    def __init__(self, state: AgentState, data: RunData, outputs: Codec) -> None:
        self.state, self.data, self.outputs = state, data, outputs
        self.known: dict[str, Tool] = {each.name: each for each in state.tools}
        """Every tool that the state has held so far."""
        self.unsaved = False
        """A hook has changed something since the last commit."""
        self.drafted: History | None = None
        """The history as the last hook that ran left it."""
        state._stopwatch = data.elapsed

    def draft(self) -> AgentState:
        """A copy of the state, so that a hook that fails or pauses has changed nothing."""
        draft = object.__new__(AgentState)
        vars(draft).update(vars(self.state), tools=self.state.tools.copy())
        return draft


class Hook(Work[Workspace, Changes | None]):
    """One hook of one handler. A handler that a deploy has removed is None."""

    kind = "hook"
    commit = "later"
    output_type = Changes | None

    def __init__(self, handler: Handler | None, method: str) -> None:
        self.name = f"{type(handler).__name__}.{method}"
        self.method = getattr(handler, method, None)

    async def perform(self, step: Step, workspace: Workspace, /) -> Changes | None:
        draft = workspace.draft()
        await self.call(step, draft)
        self._refuse_lost_changes(workspace.state, draft)
        changes = changes_between(workspace.state, draft, workspace.known, workspace.outputs)
        workspace.drafted = draft.messages
        workspace.unsaved |= workspace.data.save(step) or bool(changes)
        return changes or None

    async def call(self, step: Step, draft: AgentState) -> None:
        """Let the hook change `draft`."""
        caller = ReplayGuard(step, strict=False)
        await caller.supervise(self._call(new_context(caller), draft))

    def _refuse_lost_changes(self, state: AgentState, draft: AgentState) -> None:
        if not _ATTRIBUTES.issuperset(vars(draft)) or draft.data is not state.data:
            name = min(vars(draft).keys() - _ATTRIBUTES, default="data")
            fix = "Keep a run's own values in state.data[key]."
        elif draft.output is not state.output and not draft.stop_reason:
            name, fix = "output", "To end the agent, call state.finish(output, stop_reason=...)."
        else:
            return
        raise UsageError(f"{self.name} assigned state.{name}, which would be lost. {fix}")

    async def _call(self, ctx: Context, draft: AgentState) -> None:
        result: Any = await maybe_await(self.method and self.method(ctx, draft))
        if result is not None and result is not draft:
            raise UsageError(
                f"{self.name} returned a {type(result).__name__}, which would be lost. "
                "A hook assigns to `state`, and returns nothing."
            )


_REMOVED = Hook(None, "")


def hooks_of(handlers: Sequence[Handler], method: str) -> dict[str, Hook]:
    """One phase's hooks, by the names of their steps."""
    seen: Counter[str] = Counter()
    hooks = {}
    for handler in overriding(handlers, method):
        name = escape(type(handler).__name__)
        seen[name] += 1
        hooks[numbered(name, seen[name])] = Hook(handler, method)
    return hooks


async def run_phase(
    group: Step, hooks: dict[str, Hook], workspace: Workspace, *, passed: bool
) -> None:
    """Apply what the journal holds, whatever the handlers are now, and run the other hooks.

    If the run has `passed` this phase before, none is left.
    """
    state, begun = workspace.state, group.replay.pending
    ending = bool(state.stop_reason)
    for name in list({**begun, **hooks}):
        finished = name in begun and begun[name].outcome is not None
        if not finished and (passed or name not in hooks):
            continue
        step = group.child(name, hooks.get(name, _REMOVED))
        if group.parent is not None and group.parent.usage is not None:
            state.usage = group.parent.usage
        if changes := await step.execute(workspace):
            if finished and "brings_tools" in changes and name in hooks:
                await _fetch_tools(step, hooks[name], workspace)
            drafted = None if finished else workspace.drafted
            apply(changes, state, workspace.known, workspace.outputs, drafted)
            if state.stop_reason and not ending:
                break
    if workspace.unsaved:
        workspace.unsaved = False
        await group.commit()
    workspace.data.used.clear()


async def _fetch_tools(step: Step, hook: Hook, workspace: Workspace) -> None:
    """Tools are code, which no journal holds. Run the hook again on a copy, and keep only them."""
    scratch = workspace.draft()
    scratch.data = copy.deepcopy(dict(workspace.data))
    await hook.call(step, scratch)
    workspace.known |= by_name(scratch.tools)
