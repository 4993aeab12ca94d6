"""Running a call through the handlers' wrappers."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

from graphflow.messages.message import Message
from graphflow.runtime.caller import Caller
from graphflow.runtime.context import Context
from graphflow.runtime.signals import Signal
from graphflow.runtime.step import Step
from graphflow.runtime.work import Work

Request = TypeVar("Request")
Call = Callable[[Request], Awaitable[Message]]
Wrapper = Callable[[Context, Request, Call[Request]], Awaitable[Any]]


class _Wrappers(Caller):
    before_step: Callable[[], None] | None = None

    async def start(
        self, name: str, work: Work[Any, Any], value: Any, notes: Mapping[str, Any] | None = None
    ) -> Any:
        if self.before_step is not None:
            self.before_step()
        return await super().start(name, work, value, notes)


async def through(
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
    caller = _Wrappers(step, strict=False)
    caller.before_step = before_step
    ctx: Context = Context(caller)

    async def call(depth: int, request: Request) -> Message:
        if depth < len(wrappers):
            return as_message(await wrappers[depth](ctx, request, partial(call, depth + 1)))
        if caller.signal is not None:
            raise caller.signal
        try:
            return await innermost(request)
        except Signal as signal:
            caller.signal = signal
            raise

    return await caller.supervise(call(0, request))
