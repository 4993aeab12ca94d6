"""Running a call through the handlers' wrappers."""

from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any, TypeVar

from graphflow.messages.message import Message
from graphflow.runtime.core.step import Step
from graphflow.runtime.user_code.context import Context
from graphflow.runtime.user_code.functions import new_context
from graphflow.runtime.user_code.guard import ReplayGuard

Request = TypeVar("Request")
Call = Callable[[Request], Awaitable[Message]]
Wrapper = Callable[[Context, Request, Call[Request]], Awaitable[Any]]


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
    guard = ReplayGuard(step, strict=False, before_step=before_step)
    ctx = new_context(guard)

    async def call(depth: int, request: Request) -> Message:
        if depth < len(wrappers):
            return as_message(await wrappers[depth](ctx, request, partial(call, depth + 1)))
        return await guard.call_through(partial(innermost, request))

    return await guard.supervise(call(0, request))
