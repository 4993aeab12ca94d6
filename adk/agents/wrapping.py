"""Running a call through the handlers' wrappers."""

from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any, TypeVar

from graphflow.messages.message import Message
from graphflow.runtime.caller import Caller
from graphflow.runtime.context import Context
from graphflow.runtime.signals import Signal
from graphflow.runtime.step import Step

Request = TypeVar("Request")
Call = Callable[[Request], Awaitable[Message]]
Wrapper = Callable[[Context, Request, Call[Request]], Awaitable[Any]]


async def through(
    step: Step,
    wrappers: Sequence[Wrapper[Request]],
    innermost: Call[Request],
    request: Request,
    as_message: Callable[[Any], Message],
) -> Message:
    """Call the first wrapper, which calls the next. Each gets a Message from its `call`."""
    caller = Caller(step, strict=False)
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
