"""An agent's model call: one stored reply, from any number of attempts."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import anyio

from adk.agents.data import KEPT, RunData
from adk.agents.pairing import paired
from adk.agents.wrapping import Wrapper, through
from graphflow.errors import InvalidValueError
from graphflow.messages.history import History
from graphflow.messages.message import Message, new_id
from graphflow.models.chat_model import ChatModel, ModelAttempt, ModelRequest, ModelWork
from graphflow.runtime.core.step import Step, Work
from graphflow.runtime.observe import events
from graphflow.runtime.observe.callbacks import CallbackHandler, StepInfo
from graphflow.runtime.observe.feed import EventFeed
from graphflow.runtime.signals import Paused

_SAID = ":said"


class Reply(Work[ModelRequest, Message]):
    """Gets the replies of one run of an agent, one after another."""

    kind = "reply"
    observed = False
    output_type = Message
    shown: "Shown | None" = None

    def __init__(self, wrappers: Sequence[Wrapper[ModelRequest]], data: RunData) -> None:
        self._wrappers, self._data = wrappers, data
        self._standing: dict[ModelAttempt, tuple[Step, Message | None]] = {}
        """The attempts that listeners have not been told to discard, and their replies."""
        self._over: list[ModelAttempt] = []
        """Those of them that have ended, which the next attempt replaces."""
        self._unstored: list[Message] = []
        handlers = (getattr(each, "__self__", None) for each in wrappers)
        self._held = any(getattr(each, "holds_replies", False) for each in handlers)

    async def perform(self, step: Step, request: ModelRequest, /) -> Message:
        self._attempts, self._messages = 0, request.messages
        self._over, self._unstored = [], []
        try:
            if self._wrappers:
                ask, store = partial(self._ask, step), partial(self._store, step)
                reply = await through(step, self._wrappers, ask, request, as_reply, store)
                self._data.save(step)
            else:
                reply = await self._ask(step, request)
        except (Exception, Paused):
            self._discard(list(self._standing))
            raise
        if step.run.events is not None:
            self._announce(step, reply, step.run.events)
        self._standing.clear()
        return reply

    def cut_off(self) -> list[Message]:
        """What a model had said when the run was cancelled, if anything."""
        text = "".join(chunk.text for each in self._standing for chunk in each.chunks)
        return [Message.assistant(text, finish_reason="cancelled")] if text else []

    async def _ask(self, parent: Step, request: ModelRequest) -> Message:
        if parent.replay.pending and _has_a_stored_reply(parent):
            stored: Message = await parent.child(_SAID, KEPT).execute(None)
            return stored
        if self._over:
            self._discard(self._over)
            self._over = []
        if request.messages is not self._messages:
            request = replace(request, messages=paired(request.messages))
        self._attempts += 1
        work = Try(request.model, self._attempts, silent=self._held)
        step = parent.child("attempt", work)
        if self._held and (feed := step.run.events) is not None:
            step.replace_observer(feed, _Withholding(feed))
        self._standing[work.attempt] = step, None
        try:
            reply: Message = await step.execute(request)
        except Exception:
            self._discard([work.attempt])
            raise
        except anyio.get_cancelled_exc_class():  # Perhaps by a wrapper's timeout.
            self._over.append(work.attempt)
            raise
        self._standing[work.attempt] = step, reply
        self._over.append(work.attempt)
        self._unstored.append(reply)
        return reply

    def _store(self, parent: Step) -> None:
        """A wrapper's step may be about a reply, so a resume must get that reply and no new one."""
        for reply in self._unstored:
            step = parent.child(_SAID, KEPT)
            step.carry_usage(reply.usage)
            step.record_result(reply, parent.run.now())
        self._unstored = []
        self._data.save(parent, early=True)

    def _discard(self, attempts: list[ModelAttempt]) -> None:
        for attempt in attempts:
            attempt.discard(self._standing.pop(attempt)[0])

    def _announce(self, step: Step, reply: Message, feed: EventFeed) -> None:
        """Make the deltas that stand add up to the reply, even if a wrapper has changed it."""
        texts = {each: said and said.text for each, (_, said) in self._standing.items()}
        kept = next((each for each, text in texts.items() if text == reply.text), None)
        kept = None if self._held else kept
        self._discard([each for each in texts if each is not kept])
        self.shown = Shown(feed, step.address, reply, kept.id if kept else None)


class Shown:
    """Announces a reply, and its text unless an attempt has streamed that."""

    def __init__(
        self, feed: EventFeed, address: str, reply: Message, attempt_id: str | None
    ) -> None:
        self._feed, self._address, self._reply = feed, address, reply
        self._attempt_id = attempt_id or self._send(reply)
        feed.emit(events.ModelReplied, address, reply)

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


class Try(ModelWork):
    """One attempt at a reply. A `silent` one sends no deltas."""

    commit = "never"

    def __init__(self, model: ChatModel | None, number: int, *, silent: bool) -> None:
        if not isinstance(model, ChatModel):
            raise InvalidValueError(f"request.model must be a ChatModel, not {model!r}.")
        self.model, self.name = model, model.name
        self.attempt = ModelAttempt(silent=silent)
        self.details = {"provider": model.provider, "attempt": number}

    def perform(self, step: Step, request: ModelRequest, /) -> Any:
        return self.attempt.make(step, self.model, request)


class _Withholding(CallbackHandler):
    """Stands in for a run's feed, and reports a step without its output."""

    def __init__(self, feed: EventFeed) -> None:
        self._feed = feed

    def on_start(self, info: StepInfo, input: Any) -> None:
        self._feed.on_start(info, input)

    def on_end(self, info: StepInfo, output: Any, token: Any) -> None:
        self._feed.on_end(info, None, token)

    def on_error(self, info: StepInfo, error: BaseException, token: Any) -> None:
        self._feed.on_error(info, error, token)


def _has_a_stored_reply(step: Step) -> bool:
    ahead = step.replay.pending.items()
    return any(name.startswith(_SAID) and past.outcome for name, past in ahead)


def as_reply(reply: object) -> Message:
    """What a `wrap_model` hook returned, with an id."""
    if not isinstance(reply, Message):
        raise InvalidValueError(
            f"A wrap_model hook returned a {type(reply).__name__}, not a Message. "
            "Return `await call(request)`, or a Message.assistant(...)."
        )
    return reply if reply.id else replace(reply, id=new_id())
