"""The Context: what a node, tool or durable function can do within its run."""

import inspect
import logging
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from functools import cached_property, partial
from types import MappingProxyType
from typing import (
    Any,
    Concatenate,
    Generic,
    NoReturn,
    ParamSpec,
    Protocol,
    TypeAlias,
    TypeVar,
    Unpack,
    overload,
)

import typing_extensions
from typing_extensions import TypeForm

from graphflow.base.concurrency import maybe_await
from graphflow.base.validate import Duration, checked_id
from graphflow.errors import DefinitionError, UsageError
from graphflow.journal.address import PATCHED, escape
from graphflow.messages.message import Message
from graphflow.runtime.core.component import Component
from graphflow.runtime.core.objects import Input
from graphflow.runtime.core.step import Step, Work
from graphflow.runtime.observe import events
from graphflow.runtime.user_code.bindings import FUNCTIONS
from graphflow.runtime.user_code.bound_edits import BoundData, bound_data
from graphflow.runtime.user_code.guard import ReplayGuard
from graphflow.runtime.user_code.inputs import Inputs
from graphflow.runtime.user_code.loop_items import LoopItems
from graphflow.runtime.user_code.memory import RunMemory
from graphflow.runtime.works import format_1
from graphflow.runtime.works.call_limits import limits_for_call
from graphflow.runtime.works.cells import SESSION, UpdateWork, state_of
from graphflow.runtime.works.continuing import ContinueWork
from graphflow.runtime.works.fan_out import FanOutWork
from graphflow.runtime.works.interrupts import InterruptWork, TimedOut
from graphflow.runtime.works.policies import Policies, with_policies
from graphflow.runtime.works.timers import timer_for
from graphflow.values.copying import copy_data

# mypy gives up on overloads for an argument with Any in its type, unless that comes from an alias.
Undeclared: TypeAlias = Any
Deps = typing_extensions.TypeVar("Deps", covariant=True, default=Undeclared)
State = typing_extensions.TypeVar("State", covariant=True, default=Undeclared)
P = ParamSpec("P")
A = TypeVar("A")
B = TypeVar("B")
C = TypeVar("C")
T = TypeVar("T")
Arm = Callable[["Context[Any, Any]"], Awaitable[T]]


class WorkFactory(Protocol):
    """Makes steps of the functions that a Context is given.

    Those functions take a Context in turn, so the module that runs them builds on this one.
    """

    def for_step(self, name: str, fn: Callable[..., Any], *arguments: Any) -> Work[Any, Any]:
        """The work of `ctx.step`, whose input is `(args, kwargs)`."""

    def for_call(self, child: Any, *arguments: Any) -> Work[Any, Any]:
        """The work of a component, or of a function that takes at most one value."""

    def for_items(self, fn: Any) -> tuple[Work[Any, Any], BoundData | None]:
        """The work of all the items of `ctx.map`, and the data that they must leave as it is."""

    def for_arm(self, arm: Callable[..., Any]) -> Work[Any, Any]:
        """The work of an arm of `ctx.gather`."""


class Context(Generic[Deps, State]):
    """One step's handle on its run. Use it from one task at a time."""

    def __init__(self, guard: ReplayGuard, works: WorkFactory) -> None:
        self._guard, self._step, self._works = guard, guard.step, works

    @property
    def deps(self) -> Deps:
        """What the run was given as `deps=`: connections and clients. Never stored."""
        deps: Deps = self._step.run.deps
        return deps

    @property
    def state(self) -> State:
        """A read-only snapshot of the nearest state: as this step found it, plus its updates."""
        state: State = self._guard.snapshot(state_of(self._step))
        return state

    @property
    def session(self) -> Mapping[str, Any]:
        """A read-only snapshot of the values that the whole run shares."""
        return MappingProxyType(self._guard.snapshot(SESSION))

    @property
    def conversation(self) -> Sequence[Message]:
        """The messages that the run's conversation held when the run started."""
        return self._step.run.conversation

    @property
    def memory(self) -> RunMemory:
        """What is remembered about `user`, across runs. A run without a user cannot use it."""
        return RunMemory(self._guard, self._inputs)

    @property
    def checkpoint_id(self) -> str | None:
        """The run's id, or None in a bare `invoke`."""
        run = self._step.run
        return run.playback.checkpoint_id_at(self._step) if run.playback else run.checkpoint_id

    @property
    def user(self) -> str | None:
        """Whose run this is, as the caller of `run` or the server's auth hook said. Or None."""
        return self._step.run.user

    @property
    def address(self) -> str:
        """This step's place in the run."""
        return self._step.address

    @property
    def idempotency_key(self) -> str:
        """A key for outside services that stays the same each time this step runs."""
        return self._step.use_key()

    @cached_property
    def log(self) -> "logging.LoggerAdapter[logging.Logger]":
        """The logger `graphflow.run`, silent while this step replays what it has done before."""
        return _StepLogger(self._step)

    def option(self, option_type: type[T]) -> T | None:
        """The call option of this type that was given for this step or its nearest ancestor."""
        for option in reversed(self._step.scope.options):
            if isinstance(option, option_type):
                return option
        return None

    def patched(self, name: str) -> bool:
        """Whether to take a new code path: false in runs that got past here without it."""
        if name not in self._patches:
            marker = self._step.group(f"{PATCHED}-{escape(name)}")
            known = marker.replay.started is not None
            self._patches[name] = known or not self._step.replay.is_replaying
            if self._patches[name] and not known:
                marker.mark_started()
        return self._patches[name]

    async def emit(self, value: Any) -> None:
        """Send a `custom` event to whoever streams the run. Silent on replay."""
        if self._emit(value):
            await self._step.run.checkpoint()

    async def offload(self, id: str, text: str) -> None:
        """Keep a text outside the journal, until the conversation or else the run is deleted.

        This is no step, and may be repeated. So an id should always stand for the same text.
        """
        await self._step.run.items.offload(checked_id(id, "An offloaded text's id"), text)

    async def offloaded(self, id: str) -> str | None:
        """The text that a run of this run's user has offloaded, if it is still kept."""
        return await self._step.run.items.offloaded(id)

    # fmt: off
    @overload
    async def step(self, name: str, fn: Callable[Concatenate["Context[Any, Any]", P], Awaitable[T]], /, *args: P.args, **kwargs: P.kwargs) -> T: ...  # noqa: E501
    @overload
    async def step(self, name: str, fn: Callable[P, Awaitable[T]], /, *args: P.args, **kwargs: P.kwargs) -> T: ...  # noqa: E501
    @overload
    async def step(self, name: str, fn: Callable[Concatenate["Context[Any, Any]", P], T], /, *args: P.args, **kwargs: P.kwargs) -> T: ...  # noqa: E501
    @overload
    async def step(self, name: str, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T: ...  # noqa: E501
    # fmt: on
    async def step(self, name: str, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Run `fn` once, and store its result by its return annotation. Raises StepError."""
        _check_functions('ctx.step("name", fn, argument)', fn)
        given = self._inputs().of_call(fn, *args, **kwargs)
        work, value = self._works.for_step(name, fn, *args, *kwargs.values()), (args, kwargs)
        return await self._guard.start(escape(name), work, value, given, lambda: value)

    @overload
    async def call(
        self, child: Component[A, T], value: A, /, **policies: Unpack[Policies]
    ) -> T: ...
    @overload
    async def call(
        self, child: Callable[..., Awaitable[T]], value: Any = None, /, **policies: Unpack[Policies]
    ) -> T: ...
    @overload
    async def call(
        self, child: Callable[..., T], value: Any = None, /, **policies: Unpack[Policies]
    ) -> T: ...
    async def call(self, child: Any, value: Any = None, /, **policies: Unpack[Policies]) -> Any:
        """Run an agent, graph, model, tool or function, and return its output. Raises StepError."""
        work = self._works.for_call(child, value)
        limits = partial(limits_for_call, self._step, child, work)
        work = with_policies(work, policies, self._works.for_call, limits)
        given = self._inputs().of_call(child, value)
        name, own = escape(work.default_name), _own_copy(child, value)
        return await self._guard.start(name, work, own, given, lambda: value)

    @overload
    async def gather(self, a: Arm[A], b: Arm[B], /) -> tuple[A, B]: ...
    @overload
    async def gather(self, a: Arm[A], b: Arm[B], c: Arm[C], /) -> tuple[A, B, C]: ...
    @overload
    async def gather(self, *arms: Arm[T]) -> tuple[T, ...]: ...
    async def gather(self, *arms: Arm[Any]) -> tuple[Any, ...]:
        """Run the arms side by side, each with its own Context. Raises StepError."""
        _check_functions("ctx.gather(lambda ctx: ctx.call(a), lambda ctx: ctx.call(b))", *arms)
        works = [self._works.for_arm(arm) for arm in arms]
        inputs = self._inputs(fans_out=True)
        children = [
            (work, None, inputs.of_call(arm, work.name))
            for arm, work in zip(arms, works, strict=True)
        ]
        return tuple(await self._fan_out("gather", "arm", children))

    @overload
    async def map(
        self,
        name: str,
        fn: Component[Any, T] | Callable[..., Awaitable[T]],
        items: Iterable[Any],
        *,
        concurrency: int | None = 8,
    ) -> list[T]: ...
    @overload
    async def map(
        self, name: str, fn: Callable[..., T], items: Iterable[Any], *, concurrency: int | None = 8
    ) -> list[T]: ...
    async def map(
        self, name: str, fn: Any, items: Iterable[Any], *, concurrency: int | None = 8
    ) -> list[Any]:
        """Run `fn` on each item, each as its own step, and keep the order. Raises StepError."""
        if isinstance(items, set | frozenset):
            raise UsageError(
                "A set's order differs between processes, so a resume would reorder the results "
                f"of {name!r}. Give ctx.map sorted(items)."
            )
        work, bound = self._works.for_items(fn)
        items = list(items)
        inputs = self._inputs(fans_out=True).of_items(fn, items)

        def work_for(item: Any) -> Work[Any, Any]:
            return self._works.for_call(fn, item) if isinstance(item, FUNCTIONS) else work

        children = [
            (work_for(item), _own_copy(fn, item), given)
            for item, given in zip(items, inputs, strict=True)
        ]
        at_end = bound.conclude if bound else None
        return await self._fan_out(escape(name), "item", children, concurrency, at_end)

    @overload
    async def interrupt(self, info: Any, /, *, timeout: Duration | None = None) -> Any: ...
    @overload
    async def interrupt(
        self, info: Any, answer_type: TypeForm[T], /, *, timeout: Duration | None = None
    ) -> T: ...
    async def interrupt(
        self, info: Any, answer_type: Any = Any, /, *, timeout: Duration | None = None
    ) -> Any:
        """Pause the run, and on resume return the answer. Raises TimeoutError after `timeout`."""
        format_1.bind_open_question(self._step, info)
        work = InterruptWork("input", answer_type, timeout)
        given = self._inputs().of_question(info)
        answer = await self._guard.start("interrupt", work, info, given)
        if isinstance(answer, TimedOut):
            raise TimeoutError(f"The interrupt at {self.address!r} got no answer in time.")
        return answer

    @overload
    async def wait_for_event(self, name: str, /, *, timeout: Duration | None = None) -> Any: ...
    @overload
    async def wait_for_event(
        self, name: str, event_type: TypeForm[T], /, *, timeout: Duration | None = None
    ) -> T: ...
    async def wait_for_event(
        self, name: str, event_type: Any = Any, /, *, timeout: Duration | None = None
    ) -> Any:
        """Pause until `Runner.send_event` brings this. Raises TimeoutError after `timeout`."""
        work = InterruptWork("event", event_type, timeout)
        event = await self._guard.start(
            f"event:{escape(name)}", work, {"event": name}, self._inputs().blank(self._blank_digest)
        )
        if isinstance(event, TimedOut):
            raise TimeoutError(f"The event {name!r} did not come in time.")
        return event

    async def sleep(self, duration: Duration) -> None:
        """Pause the run for a time, during which it needs no process."""
        work, given = timer_for(duration), self._inputs().blank(self._blank_digest)
        await self._guard.start("sleep", work, self._may_have_a_time_limit, given)

    async def continue_as_new(self, value: Any = None, /) -> NoReturn:
        """Start the run's function afresh with this input, and drop its steps so far.

        The run keeps its id, user, labels, session, call options, unread events and usage.
        """
        await self._guard.start(ContinueWork.name, ContinueWork(), value)
        raise AssertionError("That step never returns.")

    async def update_state(self, change: Callable[[State], object]) -> None:
        """Apply `change` once, under the state's lock. It edits the state, or returns a new one."""
        _check_functions("ctx.update_state(lambda state: state.items.append(item))", change)
        work = UpdateWork(state_of(self._step))
        await self._update("update_state", work, change)

    async def update_session(self, change: Callable[[dict[str, Any]], object]) -> None:
        """Apply `change` once to the session, as `update_state` does to the state."""
        _check_functions("ctx.update_session(lambda session: session.update(key=value))", change)
        await self._update("update_session", UpdateWork(SESSION), change)

    def __guard__(self) -> ReplayGuard:
        """For Graphflow's own code, which runs works that a user cannot write."""
        return self._guard

    def _may_have_a_time_limit(self) -> bool:
        """Any context manager may set one, or hold a lock or a connection that a pause frees."""
        stack = self._guard.call_stack
        return stack.may_be_in_with_block() or stack.uses_any(["wait_for"])

    def _emit(self, value: Any) -> bool:
        feed = self._step.run.events
        if feed is None or self._step.replay.is_replaying:
            return False
        feed.emit(events.Emitted, self.address, value)
        return True

    async def _update(self, name: str, work: UpdateWork, change: Callable[[Any], object]) -> None:
        bound = bound_data(self._guard, change)

        async def watched(value: Any) -> object:
            assert bound is not None
            return await bound.watch(f"{self.address}/{name}", lambda: maybe_await(change(value)))

        given = self._inputs().of_call(change)
        await self._guard.start(name, work, watched if bound else change, given)

    async def _fan_out(
        self,
        name: str,
        child_name: str,
        children: Sequence[Any],
        concurrency: int | None = None,
        at_end: Callable[[str], None] | None = None,
    ) -> list[Any]:
        inputs = self._step.digest_of([given and given.digest for *_, given in children])
        # Counted, since one fan-out may fail where another with the same inputs does not.
        digest = self._step.digest_of([inputs, self._step.next_occurrence(f"{name}/{inputs}")])
        work = FanOutWork(child_name, digest, concurrency, at_end)
        results: list[Any] = await self._guard.start(
            name, work, children, Input(digest) if digest else None
        )
        return results

    def _inputs(self, *, fans_out: bool = False) -> Inputs:
        return Inputs(self._step, self._guard.call_stack, self._loop_items, fans_out=fans_out)

    @cached_property
    def _loop_items(self) -> LoopItems:
        return LoopItems(self._step)

    @cached_property
    def _blank_digest(self) -> str | None:
        return self._step.digest_of(None)

    @cached_property
    def _patches(self) -> dict[str, bool]:
        return {}


def _own_copy(child: Any, value: Any) -> Any:
    """Copy a component's input. A function copies its own, to tell later whether it was edited."""
    return copy_data(value) if isinstance(child, Component) else value


def _check_functions(usage: str, *given: object) -> None:
    if all(map(callable, given)):
        return
    for coroutine in filter(inspect.iscoroutine, given):
        coroutine.close()  # Or a warning that it was never awaited would point the wrong way.
    wrong = next(fn for fn in given if not callable(fn))
    hint = "Run it with ctx.call." if isinstance(wrong, Component) else f"Write {usage}."
    raise DefinitionError(
        f"{usage.partition('(')[0]} takes a function, which it calls itself, but got "
        f"{type(wrong).__name__}. {hint}"
    )


class _StepLogger(logging.LoggerAdapter):  # type: ignore[type-arg]
    def __init__(self, step: Step) -> None:
        extra = {"address": step.address, "checkpoint_id": step.run.checkpoint_id}
        super().__init__(logging.getLogger("graphflow.run"), extra)
        self._step = step

    def isEnabledFor(self, level: int) -> bool:
        silent = self._step.run.check or self._step.replay.is_replaying
        return not silent and super().isEnabledFor(level)

    def process(self, msg: Any, kwargs: Any) -> tuple[Any, Any]:
        return msg, {**kwargs, "extra": {**(self.extra or {}), **kwargs.get("extra", {})}}
