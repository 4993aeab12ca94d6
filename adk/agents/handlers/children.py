"""Running an agent's `before_child_model` and `after_child_model` hooks in the agents beneath it.

The agent hands a `Watch` down through its tool calls. A child runs the hooks of every watch in its
scope as steps of its own, so they replay with it. What they put in `state.data` is the parent's.

Hooks cannot follow a child run into another pool. An agent there is refused unless it has handlers
of the same classes, or else a limit such as a `Budget` would not hold while it runs.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from adk.agents.handlers.data import HandlerData
from adk.agents.handlers.handler import DataKeys, Handler, by_stored_name, overriding
from adk.agents.handlers.hooks import HookRunner, HookWork
from adk.agents.handlers.state import AgentState
from graphflow.base.concurrency import maybe_await
from graphflow.errors import DefinitionError
from graphflow.journal.address import is_within
from graphflow.runtime.core.step import Step
from graphflow.runtime.signals import Abort
from graphflow.runtime.user_code.functions import new_context
from graphflow.runtime.user_code.guard import ReplayGuard
from graphflow.tools.errors import ToolError
from graphflow.values.classes import register_own_types
from graphflow.values.fast import quick_init

_PHASES = {"before_model": "before_child_model", "after_model": "after_child_model"}


def watchers_of(handlers: Sequence[Handler]) -> dict[str, dict[str, Handler]]:
    """For each phase of a child that some of the handlers hook into, those handlers by name."""
    found = {phase: by_stored_name(overriding(handlers, hook)) for phase, hook in _PHASES.items()}
    return {phase: named for phase, named in found.items() if named}


@quick_init
@dataclass(frozen=True, slots=True, eq=False)
class Watch:
    """One run of an agent that has such hooks."""

    agent: Step
    watchers: dict[str, dict[str, Handler]]
    data_keys: DataKeys | None
    runner: HookRunner
    data: HandlerData
    failures: dict[str, Exception] = field(default_factory=dict)
    """What its hooks have raised, by their addresses."""


@dataclass(frozen=True, slots=True)
class RemoteWatchers:
    """A child run's call option: the class names of the handlers that watch its step's parents."""

    handlers: list[str]

    @classmethod
    def above(cls, step: Step) -> "RemoteWatchers":
        """Those for the child run that does the work of `step`."""
        return cls(sorted({type(handler).__name__ for handler in _watchers_above(step)}))


register_own_types(RemoteWatchers=RemoteWatchers)


class UnwatchedAgentError(DefinitionError):
    """An agent in another pool lacks a handler that watches it from the parent run."""


def require_watchers(agent: Step, own: dict[str, dict[str, Handler]]) -> None:
    """End a child run whose agent would escape a handler of the parent run."""
    remote = [option for option in agent.scope.options if isinstance(option, RemoteWatchers)]
    if needed := {name for option in remote for name in option.handlers}:
        local = (*_handlers_in(own), *_watchers_above(agent))
        present = {cls.__name__ for handler in local for cls in type(handler).__mro__}
        if missing := min(needed - present, default=None):
            message = (
                f"The agent {agent.work.name!r} runs in another pool, where the {missing} of an "
                f"agent above it cannot reach. Give it a {missing} of its own, or do not place it."
            )
            raise Abort(UnwatchedAgentError(message))


def inherited_hooks(child: Step) -> dict[str, dict[str, HookWork]]:
    """The hooks that the agents above have for `child`, by phase and by their steps' names."""
    hooks: dict[str, dict[str, HookWork]] = {}
    for level, watch in enumerate(_watches(child), 1):
        for phase, named in watch.watchers.items():
            for name, handler in named.items():
                work = _ChildHookWork(handler, _PHASES[phase], watch)
                hooks.setdefault(phase, {})[f":parent{level}-{name}"] = work
    return hooks


def watcher_failure(call: Step) -> Exception | None:
    """What such a hook has raised beneath a tool call. It must not become the call's result."""
    failures = (failure for watch in _watches(call) for failure in watch.failures.items())
    return next((error for address, error in failures if is_within(address, call.address)), None)


def _watches(step: Step) -> list[Watch]:
    return [option for option in step.scope.options if isinstance(option, Watch)]


def _watchers_above(step: Step) -> list[Handler]:
    return [handler for watch in _watches(step) for handler in _handlers_in(watch.watchers)]


def _handlers_in(watchers: dict[str, dict[str, Handler]]) -> list[Handler]:
    return [handler for named in watchers.values() for handler in named.values()]


class _ChildHookWork(HookWork):
    def __init__(self, handler: Handler, method: str, watch: Watch) -> None:
        super().__init__(handler, method)
        self._hook, self._watch = getattr(handler, method), watch

    async def call(self, step: Step, draft: AgentState) -> None:
        watch = self._watch
        state = watch.runner.draft()
        state.usage = watch.agent.usage or state.usage
        step.extend_scope((), (watch.data_keys,))
        guard = ReplayGuard(step, strict=False)
        ctx = new_context(guard, is_sync=self._is_sync)
        try:
            await guard.supervise(maybe_await(self._hook(ctx, state, draft)))
        except Exception as error:
            if not isinstance(error, ToolError):
                watch.failures[step.address] = error
            raise
        watch.data.save(step)
