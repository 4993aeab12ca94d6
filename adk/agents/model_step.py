"""An agent's model call: one stored reply, from any number of attempts."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from adk.agents.data import RunData
from adk.agents.pairing import paired
from adk.agents.wrapping import Wrapper, through
from graphflow.errors import InvalidValueError
from graphflow.messages.concat import concat_messages
from graphflow.messages.history import History
from graphflow.messages.message import Message, new_id
from graphflow.models.call import Attempt, ModelWork
from graphflow.models.chat_model import ChatModel, ModelRequest
from graphflow.runtime import events
from graphflow.runtime.run import EventFeed
from graphflow.runtime.step import Step
from graphflow.runtime.work import Work


class Reply(Work[ModelRequest, Message]):
    """Gets the replies of one run of an agent, one after another."""

    kind = "reply"
    observed = False
    output_type = Message
    shown: "Shown | None" = None

    def __init__(self, wrappers: Sequence[Wrapper[ModelRequest]], data: RunData) -> None:
        self._wrappers, self._data = wrappers, data
        self._standing: dict[Attempt, tuple[Step, Message | None]] = {}
        """The attempts that listeners have not been told to discard, and their replies."""

    async def perform(self, step: Step, request: ModelRequest, /) -> Message:
        self._attempts, self._messages = 0, request.messages
        try:
            if self._wrappers:
                ask = partial(self._ask, step)
                reply = await through(step, self._wrappers, ask, request, _as_reply)
                self._data.save(step)
            else:
                reply = await self._ask(step, request)
        except Exception:
            self._discard(list(self._standing))
            raise
        if step.run.events is not None:
            self._announce(step, reply, step.run.events)
        self._standing.clear()
        return reply

    def cut_off(self) -> list[Message]:
        """What a model had said when the run was cancelled, if anything."""
        chunks = [Message("assistant", c.text) for each in self._standing for c in each.chunks]
        partial = replace(concat_messages(chunks), finish_reason="cancelled")
        return [partial] if partial.text else []

    async def _ask(self, parent: Step, request: ModelRequest) -> Message:
        if not isinstance(model := request.model, ChatModel):
            raise InvalidValueError(f"request.model must be a ChatModel, not {model!r}.")
        if self._standing:
            self._discard([each for each, (_, reply) in self._standing.items() if reply])
        if request.messages is not self._messages:
            request = replace(request, messages=paired(request.messages))
        self._attempts += 1
        work = _Try(model, self._attempts)
        step = parent.child("attempt", work)
        self._standing[work.attempt] = step, None
        try:
            reply: Message = await step.execute(request)
        except Exception:
            self._discard([work.attempt])
            raise
        self._standing[work.attempt] = step, reply
        return reply

    def _discard(self, attempts: list[Attempt]) -> None:
        for attempt in attempts:
            attempt.discard(self._standing.pop(attempt)[0])

    def _announce(self, step: Step, reply: Message, feed: EventFeed) -> None:
        """Make the deltas that stand add up to the reply, even if a wrapper has changed it."""
        texts = {each: said and said.text for each, (_, said) in self._standing.items()}
        kept = next((each for each, text in texts.items() if text == reply.text), None)
        self._discard([each for each in texts if each is not kept])
        self.shown = Shown(feed, step.address, reply, kept.id if kept else None)
        feed.emit(events.ModelReplied, step.address, reply)


class Shown:
    """The latest reply, as the run's listeners have seen it."""

    def __init__(
        self, feed: EventFeed, address: str, reply: Message, attempt_id: str | None
    ) -> None:
        self._feed, self._address, self._reply = feed, address, reply
        self._attempt_id = attempt_id or self._send(reply)

    def correct(self, before: History, after: History) -> None:
        """If hooks have changed or dropped the reply, take it back and send what stands instead."""
        if after.added_since(before) is not None or any(each is self._reply for each in after):
            return
        self._feed.emit(events.AttemptDiscarded, self._address, self._attempt_id)
        if after and after[-1].role == "assistant":
            self._reply = after[-1]
            self._attempt_id = self._send(self._reply)

    def _send(self, reply: Message) -> str:
        attempt_id = new_id()
        if reply.text:
            self._feed.emit(events.TextDelta, self._address, reply.text, attempt_id)
        return attempt_id


class _Try(ModelWork):
    commit = "never"

    def __init__(self, model: ChatModel, number: int) -> None:
        self.model, self.name, self.attempt = model, model.name, Attempt()
        self.details = {"provider": model.provider, "attempt": number}

    def perform(self, step: Step, request: ModelRequest, /) -> Any:
        return self.attempt.make(step, self.model, request)


def _as_reply(reply: object) -> Message:
    if not isinstance(reply, Message):
        raise InvalidValueError(
            f"A wrap_model hook returned a {type(reply).__name__}, not a Message. "
            "Return `await call(request)`, or a Message.assistant(...)."
        )
    return reply if reply.id else replace(reply, id=new_id())
