"""One call of a model, as a step."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import replace
from typing import Any

from graphflow.errors import InvalidValueError
from graphflow.messages.chunks import concat_messages
from graphflow.messages.history import as_messages
from graphflow.messages.message import Message, new_id
from graphflow.models.chat_model import NO_OPTIONS, ChatModel, ModelOptions, ModelRequest, Prompt
from graphflow.runtime.core.step import Step, Work
from graphflow.runtime.observe import events
from graphflow.runtime.works.forwarding import forward_chunks


def options_at(step: Step, options: ModelOptions = NO_OPTIONS) -> ModelOptions:
    """`options`, overridden by the call options that are aimed at the step."""
    for aimed in step.scope.options:
        if isinstance(aimed, ModelOptions):
            options |= aimed
    return options


class Attempt:
    """One request to one model. Its chunks are events that carry its id, unless it is silent."""

    def __init__(self, *, silent: bool = False) -> None:
        self.id, self._silent = new_id(), silent
        self.chunks: list[Message] = []

    async def make(self, step: Step, model: ChatModel, request: ModelRequest) -> Message:
        """Ask the model. The reply is streamed if anything is there to read it."""
        if self._silent or (step.run.events is None and step.sink is None):
            reply = await model.generate(request)
        else:
            await forward_chunks(step, self._read(step, model, request), keep=False)
            reply = concat_messages(self.chunks)
        if not isinstance(reply, Message):
            raise InvalidValueError(
                f"The model {model.name!r} replied with a {type(reply).__name__}, not a Message."
            )
        if reply.usage is not None:
            step.spend(reply.usage)
        return reply if reply.id else replace(reply, id=self.id)

    def discard(self, step: Step) -> None:
        """Tell the run's listeners to forget what this attempt said."""
        if step.run.events is not None and not self._silent:
            step.run.events.emit(events.AttemptDiscarded, step.address, self.id)

    async def _read(
        self, step: Step, model: ChatModel, request: ModelRequest
    ) -> AsyncGenerator[Message, None]:
        feed, address = step.run.events, step.address
        async with aclosing(model.stream(request)) as chunks:
            async for chunk in chunks:
                self.chunks.append(chunk)
                if feed is not None:
                    if chunk.reasoning:
                        feed.emit(events.ReasoningDelta, address, chunk.reasoning, self.id)
                    if chunk.text:
                        feed.emit(events.TextDelta, address, chunk.text, self.id)
                yield chunk


class ModelWork(Work[Any, Message]):
    """How a model's steps look to observers."""

    kind = "model"
    output_type = Message

    def __init__(self, model: ChatModel) -> None:
        self.model, self.name = model, model.name
        self.details = {"provider": model.provider}


class ModelNode(ModelWork):
    """A model as a node, or as the child of `ctx.call`."""

    input_type = Prompt | ModelRequest
    streams = True

    async def perform(self, step: Step, prompt: Prompt | ModelRequest, /) -> Message:
        request = prompt if isinstance(prompt, ModelRequest) else ModelRequest(as_messages(prompt))
        if step.scope.options:
            request = replace(request, options=options_at(step, request.options))
        attempt = Attempt()
        try:
            return await attempt.make(step, self.model, request)
        except Exception:
            attempt.discard(step)
            raise
