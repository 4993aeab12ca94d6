"""The Context: what a node, tool or durable function can do within its run."""

import inspect
import logging
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from functools import cache, cached_property, partial
from types import MappingProxyType
from typing import Any, Concatenate, Generic, ParamSpec, TypeAlias, TypeVar, Unpack, overload

import typing_extensions
from typing_extensions import TypeForm

from graphflow.base.validate import Duration
from graphflow.errors import DefinitionError, UsageError
from graphflow.journal.address import escape
from graphflow.journal.fingerprint import fingerprint
from graphflow.messages.message import Message
from graphflow.runtime import events
from graphflow.runtime.caller import Caller
from graphflow.runtime.cells import SESSION
from graphflow.runtime.fan_out import Gather
from graphflow.runtime.functions import Function, Spread, as_work
from graphflow.runtime.policy import Limits, Policies, guard
from graphflow.runtime.state import Update, state_of
from graphflow.runtime.step import Step
from graphflow.runtime.waits import TimeIsUp, Wait
from graphflow.runtime.work import Component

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


class Context(Generic[Deps, State]):
    """One step's handle on its run. Use it from one task at a time."""

    def __init__(self, caller: Caller) -> None:
        self._caller = caller
        self._step = caller.step

    @property
    def deps(self) -> Deps:
        """What the run was given as `deps=`: connections and clients. Never stored."""
        deps: Deps = self._step.run.deps
        return deps

    @property
    def state(self) -> State:
        """A read-only snapshot of the nearest state: as this step found it, plus its updates."""
        state: State = self._caller.snapshot(state_of(self._step))
        return state

    @property
    def session(self) -> Mapping[str, Any]:
        """A read-only snapshot of the values that the whole run shares."""
        return MappingProxyType(self._caller.snapshot(SESSION))

    @property
    def conversation(self) -> Sequence[Message]:
        """The messages that the run's conversation held when the run started."""
        return self._step.run.conversation

    @property
    def checkpoint_id(self) -> str | None:
        """The run's id, or None in a bare `invoke`."""
        return self._step.run.checkpoint_id

    @property
    def address(self) -> str:
        """This step's place in the run."""
        return self._step.address

    @property
    def idempotency_key(self) -> str:
        """A key for outside services that stays the same each time this step runs."""
        return self._step.key

    @cached_property
    def log(self) -> "logging.LoggerAdapter[logging.Logger]":
        """The logger `graphflow.run`, silent while this step replays what it has done before."""
        return _StepLogger(self._step)

    def option(self, option_type: type[T]) -> T | None:
        """The call option of this type that is aimed most closely at this step, if any."""
        options = reversed(self._step.scope.options)
        return next((each for each in options if isinstance(each, option_type)), None)

    def patched(self, name: str) -> bool:
        """Whether to take a new code path: false in runs that got past here without it."""
        if name not in self._patches:
            marker = self._step.child(f":patched-{escape(name)}", Gather())
            known = marker.past is not None and marker.past.started is not None
            self._patches[name] = known or not _is_replaying(self._step)
            if self._patches[name] and not known:
                marker.write("started")
        return self._patches[name]

    async def emit(self, value: Any) -> None:
        """Send a `custom` event to whoever streams the run. Silent on replay."""
        run = self._step.run
        if run.events is not None and not _is_replaying(self._step):
            run.events.emit(events.Emitted, self.address, value)
            await run.breathe()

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
        work = Spread(fn, "step")
        work.name = name
        given = (args, kwargs)
        return await self._caller.start(escape(name), work, given, {"given": fingerprint(given)})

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
        work = as_work(child, "function")
        identity = (getattr(child, "__module__", ""), getattr(child, "__qualname__", work.name))
        work = guard(
            work, policies, partial(as_work, kind="function"), partial(_shared_limits, identity)
        )
        name = escape(work.default_name)
        return await self._caller.start(name, work, value, {"given": fingerprint(value)})

    @overload
    async def gather(self, a: Arm[A], b: Arm[B], /) -> tuple[A, B]: ...
    @overload
    async def gather(self, a: Arm[A], b: Arm[B], c: Arm[C], /) -> tuple[A, B, C]: ...
    @overload
    async def gather(self, *arms: Arm[T]) -> tuple[T, ...]: ...
    async def gather(self, *arms: Arm[Any]) -> tuple[Any, ...]:
        """Run the arms side by side, each with its own Context. Raises StepError."""
        _check_functions("ctx.gather(lambda ctx: ctx.call(a), lambda ctx: ctx.call(b))", *arms)
        jobs = [("arm", Function(arm, "function", inline=True, context=True), None) for arm in arms]
        return tuple(await self._caller.start("gather", Gather(), jobs))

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
                "A set's order differs between processes, so a resume would mix up the results "
                f"of {name!r}. Give ctx.map sorted(items)."
            )
        work = as_work(fn, "function")
        jobs = [("item", work, item) for item in items]
        results: list[Any] = await self._caller.start(escape(name), Gather(concurrency), jobs)
        return results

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
        answer = await self._caller.start("interrupt", Wait("input", answer_type, timeout), info)
        if isinstance(answer, TimeIsUp):
            raise TimeoutError(f"The question at {self.address!r} got no answer in time.")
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
        wait = Wait("event", event_type, timeout)
        event = await self._caller.start(f"event:{escape(name)}", wait, {"event": name})
        if isinstance(event, TimeIsUp):
            raise TimeoutError(f"The event {name!r} did not come in time.")
        return event

    async def sleep(self, duration: Duration) -> None:
        """Pause the run for a time, during which it needs no process."""
        await self._caller.start("sleep", Wait("timer", timeout=duration), None)

    async def update_state(self, change: Callable[[State], object]) -> None:
        """Apply `change` once, under the state's lock. It edits the state, or returns a new one."""
        _check_functions("ctx.update_state(lambda state: state.items.append(item))", change)
        await self._caller.start("update_state", Update(state_of(self._step)), change)

    async def update_session(self, change: Callable[[dict[str, Any]], object]) -> None:
        """Apply `change` once to the session, as `update_state` does to the state."""
        _check_functions("ctx.update_session(lambda session: session.update(key=value))", change)
        await self._caller.start("update_session", Update(SESSION), change)

    @cached_property
    def _patches(self) -> dict[str, bool]:
        return {}


def _check_functions(usage: str, *given: object) -> None:
    if all(map(callable, given)):
        return
    for each in filter(inspect.iscoroutine, given):
        each.close()  # Or a warning that it was never awaited would point the wrong way.
    wrong = next(each for each in given if not callable(each))
    hint = "Run it with ctx.call." if isinstance(wrong, Component) else f"Write {usage}."
    raise DefinitionError(
        f"{usage.partition('(')[0]} takes a function, which it calls itself, but got "
        f"{type(wrong).__name__}. {hint}"
    )


@cache
def _shared_limits(identity: object, concurrency: int | None, rate_limit: float | None) -> Limits:
    return Limits(concurrency, rate_limit)


def _is_replaying(step: Step) -> bool:
    if step.past is not None and step.past.outcome is not None:  # A check enters finished steps.
        return True
    return any(not name.startswith(":") for name in step.unreached or ())


class _StepLogger(logging.LoggerAdapter):  # type: ignore[type-arg]
    def __init__(self, step: Step) -> None:
        extra = {"address": step.address, "checkpoint_id": step.run.checkpoint_id}
        super().__init__(logging.getLogger("graphflow.run"), extra)
        self._step = step

    def isEnabledFor(self, level: int) -> bool:
        silent = self._step.run.checking or _is_replaying(self._step)
        return not silent and super().isEnabledFor(level)

    def process(self, msg: Any, kwargs: Any) -> tuple[Any, Any]:
        return msg, {**kwargs, "extra": {**(self.extra or {}), **kwargs.get("extra", {})}}
