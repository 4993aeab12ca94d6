"""Running a model or tool call inside the handlers' `wrap_` hooks, called wrappers here."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from functools import partial
from typing import Any, TypeVar

from adk.agents.handlers.handler import Handler, overriding
from graphflow.messages.message import Message
from graphflow.runtime.core.step import Step
from graphflow.runtime.user_code.context import Context
from graphflow.runtime.user_code.functions import new_context
from graphflow.runtime.user_code.guard import ReplayGuard

Request = TypeVar("Request")
Call = Callable[[Request], Awaitable[Message]]
Wrapper = Callable[[Context, Request, Call[Request]], Awaitable[Any]]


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
