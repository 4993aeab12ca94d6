"""Running the handlers' hooks.

A hook that gets the agent's state runs as a step. It works on a copy of the state, and its step's
result is the difference, as `Changes`. The real state changes only by applying that result, whether
it is new or replayed. So a replay cannot differ from the live run, and a hook that fails or pauses
has changed nothing.

The `wrap_` hooks, called wrappers here, run around a model or tool call.
"""

import copy
import inspect
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from typing_extensions import TypedDict

from adk.agents.handlers.data import HandlerData
from adk.agents.handlers.handler import Handler, by_stored_name, overriding
from adk.agents.handlers.state import AgentState
from adk.redactions import record_redactions
from graphflow.base.concurrency import maybe_await
from graphflow.errors import UsageError
from graphflow.messages.history import History, Splice, as_messages, splice, unsplice
from graphflow.messages.hosted import for_other_text
from graphflow.messages.message import Message
from graphflow.runtime.core.step import Step, Work
from graphflow.runtime.user_code.context import Context
from graphflow.runtime.user_code.functions import new_context
from graphflow.runtime.user_code.guard import ReplayGuard
from graphflow.tools.tool import tools_by_name
from graphflow.values.codec import Codec

_ATTRIBUTES = {*AgentState.__annotations__}

PHASES = {
    "before_agent": "before_agent",
    "before_model": "before_model_rewrite_state",
    "after_model": "after_model_rewrite_state",
    "after_agent": "after_agent",
}
"""Each phase's name in addresses, and its hook."""


Request = TypeVar("Request")
Call = Callable[[Request], Awaitable[Message]]
Wrapper = Callable[[Context, Request, Call[Request]], Awaitable[Any]]


class Changes(TypedDict, total=False):
    """What a hook did to the state, as it is stored.

    It is relative where possible, so that a deploy's new instruction and tools still take effect.
    """

    added: list[Message]
    messages: Splice
    condensed: bool
    instruction: str
    instruction_added: str
    tools: list[str]
    hidden: list[str]
    brings_tools: bool
    """Some of the tools exist only once the hook has run."""
    output: Any
    stop_reason: str


class HookWork(Work["HookRunner", Changes | None]):
    """One hook of one handler. The handler is None if a deploy has removed it."""

    kind = "hook"
    commit = "later"
    output_type = Changes | None

    def __init__(self, handler: Handler | None, method: str) -> None:
        self.name = f"{type(handler).__name__}.{method}"
        self.method = getattr(handler, method, None)
        self._is_sync = not inspect.iscoroutinefunction(self.method)

    async def perform(self, step: Step, runner: "HookRunner", /) -> Changes | None:
        draft = runner.draft()
        try:
            await self.call(step, draft)
        finally:  # A team or a conversation may go on past a hook that raises at a refused input.
            if redactions := draft.redactions:
                record_redactions(step, redactions)
        self._refuse_lost_changes(runner.state, draft)
        return runner.accept(step, draft)

    async def call(self, step: Step, draft: AgentState) -> None:
        """Let the hook change `draft`."""
        guard = ReplayGuard(step, strict=False)
        await guard.supervise(self._call(new_context(guard, is_sync=self._is_sync), draft))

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
        called: Any = self.method and self.method(ctx, draft)
        result: Any = await (maybe_await(called) if self._is_sync else called)
        if result is not None and result is not draft:
            raise UsageError(
                f"{self.name} returned a {type(result).__name__}, which would be lost. "
                "A hook assigns to `state`, and returns nothing."
            )


_REMOVED = HookWork(None, "")


def hooks_of(handlers: Sequence[Handler], method: str) -> dict[str, HookWork]:
    """One phase's hooks, by the names of their steps."""
    named = by_stored_name(overriding(handlers, method))
    return {name: HookWork(handler, method) for name, handler in named.items()}


class HookRunner:
    """Runs the state hooks for one run of an agent, and applies their changes to `state`."""

    def __init__(self, state: AgentState, data: HandlerData, output_codec: Codec) -> None:
        self.state, self._data, self._output_codec = state, data, output_codec
        self._known_tools = {tool.name: tool for tool in state.tools}
        """Every tool that the state has held so far. Changes refer to tools by name."""
        self._needs_commit = False
        self._drafted: History | None = None
        """The history as the last hook that ran left it."""

    async def run_phase(self, group: Step, hooks: dict[str, HookWork], *, passed: bool) -> None:
        """Replay the hooks that have finished, even those since removed, and run the others.

        If the stored run had `passed` this phase, hooks that a deploy has added do not run.
        """
        state, was_ending = self.state, bool(self.state.stop_reason)
        for name in list({**group.replay.pending, **hooks}):
            finished = group.replay.has_finished(name)
            if not finished and (passed or name not in hooks):
                continue
            step = group.child(name, hooks.get(name, _REMOVED))
            if group.parent is not None and group.parent.usage is not None:
                state.usage = group.parent.usage
            if changes := await step.execute(self):
                if finished and "brings_tools" in changes and name in hooks:
                    await self._recreate_tools(step, hooks[name])
                self._apply(changes, None if finished else self._drafted)
                if state.stop_reason and not was_ending:
                    break
        if self._needs_commit:
            self._needs_commit = False
            await group.commit()
        self._data.mark_saved()

    def draft(self) -> AgentState:
        """A copy of the state for a hook to change."""
        draft = object.__new__(AgentState)
        vars(draft).update(vars(self.state), tools=self.state.tools.copy())
        return draft

    def accept(self, step: Step, draft: AgentState) -> Changes | None:
        """Save the data of a hook that has returned, and describe its other changes."""
        changes = self._changes_in(draft)
        self._drafted = draft.messages
        self._needs_commit |= self._data.save(step) or bool(changes)
        return changes or None

    def _changes_in(self, new: AgentState) -> Changes:
        old, changes = self.state, Changes()
        if new.messages is not old.messages:
            added = new.messages.added_since(old.messages)
            if added:
                changes["added"] = as_messages(added)
            elif added is None:
                pieces = splice(old.messages, new.messages)
                if pieces != [(0, len(old.messages))]:
                    changes["messages"] = [_respanned(piece, old.messages) for piece in pieces]
        if new.condensed != old.condensed:
            changes["condensed"] = True
        if new.instruction != old.instruction:
            if new.instruction.startswith(old.instruction):
                changes["instruction_added"] = new.instruction[len(old.instruction) :]
            else:
                changes["instruction"] = new.instruction
        if new.tools != old.tools:
            offered = tools_by_name(new.tools)
            changes["tools"] = list(offered)
            changes["hidden"] = [tool.name for tool in old.tools if tool.name not in offered]
            if any(self._known_tools.get(name) is not tool for name, tool in offered.items()):
                changes["brings_tools"] = True
                self._known_tools |= offered
        if new.stop_reason and (new.stop_reason != old.stop_reason or new.output is not old.output):
            changes["output"] = self._output_codec.dump(new.output, "the agent's output")
            changes["stop_reason"] = new.stop_reason
        return changes

    def _apply(self, changes: Changes, drafted: History | None) -> None:
        state = self.state
        if "added" in changes:
            # A live hook has appended already, and appending twice would copy the whole history.
            state.messages = drafted or state.messages + changes["added"]
        if "messages" in changes:
            state.messages = unsplice(list(state.messages), changes["messages"])
        if "condensed" in changes:
            state.condense(state.messages)
        state.instruction = changes.get("instruction", state.instruction)
        state.instruction += changes.get("instruction_added", "")
        if "tools" in changes:
            known, mentioned = self._known_tools, {*changes["tools"], *changes["hidden"]}
            unmentioned = [tool for tool in state.tools if tool.name not in mentioned]
            state.tools = [known[name] for name in changes["tools"] if name in known] + unmentioned
        if "stop_reason" in changes:
            output = self._output_codec.load(changes["output"])
            state.finish(output, stop_reason=changes["stop_reason"])

    async def _recreate_tools(self, step: Step, hook: HookWork) -> None:
        """Tools cannot be stored, so run a finished hook again, and keep only its tools."""
        scratch = self.draft()
        scratch.data = copy.deepcopy(dict(self._data))
        await hook.call(step, scratch)
        self._known_tools |= tools_by_name(scratch.tools)


def _respanned(piece: Message | tuple[int, int], before: History) -> Message | tuple[int, int]:
    """A message whose text a hook has rewritten must not keep the spans of its old text."""
    if not isinstance(piece, Message) or not piece.citations:
        return piece
    texts = {old.text for old in before if piece.citations[0] in old.citations}
    if not texts or piece.text in texts:
        return piece
    return replace(piece, citations=for_other_text(piece.citations, piece.text))


def wrappers_of(handlers: Iterable[Handler], hook: str) -> list[Wrapper[Any]]:
    """The handlers' methods for this hook, the outermost first."""
    ordered: list[Handler] = []
    for handler in overriding(handlers, hook):
        enclosed = (at for at, other in enumerate(ordered) if isinstance(other, handler.encloses))
        ordered.insert(next(enclosed, len(ordered)), handler)
    return [getattr(handler, hook) for handler in ordered]


async def run_wrappers(
    step: Step,
    wrappers: Sequence[Wrapper[Request]],
    innermost: Call[Request],
    request: Request,
    as_message: Callable[[Any], Message],
    before_step: Callable[[], None] | None = None,
) -> Message:
    """Call the first wrapper, which calls the next. Each gets a Message from its `call`.

    `before_step` is called whenever a wrapper is about to start a step through its Context.
    """
    guard = ReplayGuard(step, strict=False, before_step=before_step)
    ctx = new_context(guard)

    async def call(depth: int, request: Request) -> Message:
        if depth < len(wrappers):
            return as_message(await wrappers[depth](ctx, request, partial(call, depth + 1)))
        return await guard.call_through(partial(innermost, request))

    return await guard.supervise(call(0, request))
