"""A model call that is no part of the agent's answer."""

from collections.abc import Sequence
from itertools import count

from adk.agents.handler import Handler, wrappers
from adk.agents.model_step import Try, as_reply
from adk.agents.wrapping import through
from graphflow.messages.message import Message
from graphflow.models.chat_model import ModelRequest
from graphflow.runtime.core.component import Component
from graphflow.runtime.core.step import Step, Work


class Aside(Work[ModelRequest, Message], Component[ModelRequest, Message]):
    """Asks through the handlers' `wrap_model`. Its tokens count, but its text is not streamed."""

    kind = "step"
    output_type = Message

    def __init__(self, name: str, handlers: Sequence[Handler]) -> None:
        self.name, self._wrappers = name, wrappers(handlers, "wrap_model")

    async def perform(self, step: Step, request: ModelRequest, /) -> Message:
        numbers = count(1)

        async def ask(request: ModelRequest) -> Message:
            work = Try(request.model, next(numbers), silent=True)
            reply: Message = await step.child("attempt", work).execute(request)
            return reply

        return await through(step, self._wrappers, ask, request, as_reply)

    def __work__(self) -> Work[ModelRequest, Message]:
        return self
