"""An agent's model call: one stored reply, from any number of attempts.

Each time that a `wrap_model` hook calls the model is an attempt. Attempts stream their text, but
their replies are not stored. So clients are told to discard every attempt that does not become
the reply.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, cast

import anyio

from adk.agents.citations import citations_of_results
from adk.agents.handlers.data import STORED_MESSAGE, HandlerData
from adk.agents.handlers.hooks import Wrapper, run_wrappers
from adk.agents.history import paired
from graphflow.errors import InvalidValueError
from graphflow.journal.address import unnumbered
from graphflow.journal.request_writer import RequestSeries
from graphflow.messages.answers import shown_by, shown_message
from graphflow.messages.history import History
from graphflow.messages.hosted import for_other_text
from graphflow.messages.message import Message, new_id
from graphflow.models.answer_tool import AnswerTool
from graphflow.models.chat_model import (
    ChatModel,
    ModelAttempt,
    ModelRequest,
    ModelWork,
    as_sent,
    details_of,
)
from graphflow.models.errors import InvalidReplyError
from graphflow.runtime.core.replay import Replay
from graphflow.runtime.core.step import Step, Work
from graphflow.runtime.observe import events
from graphflow.runtime.observe.feed import EventFeed
from graphflow.runtime.signals import Paused
from graphflow.values.codec import codec_for

if TYPE_CHECKING:
    from graphflow.models.typed_reply import TypedReply

_INVALID_REPLY_RETRIES = 2
_SAID = ":said"
"""The step that stores an attempt's reply, once a `wrap_model` hook has acted on it."""


class ModelStepWork(Work[ModelRequest, Message]):
    """Gets one reply for each step. A run of an agent uses one such work for all its turns.

    Args:
        text_ends_run: No code acts on a reply without tool calls, so the write that ends the run
            commits it too.
    """

    kind = "reply"
    observed = False
    output_type = Message
    codec = codec_for(Message)  # Shared, since each run makes a new work.
    streamed: "StreamedReply | None" = None

    def __init__(
        self,
        wrappers: Sequence[Wrapper[ModelRequest]],
        data: HandlerData,
        answer: AnswerTool | None,
        *,
        holds_replies: bool,
        text_ends_run: bool,
    ) -> None:
        self._wrappers, self._data, self._holds_replies = wrappers, data, holds_replies
        self._answer, self._text_ends_run = answer, text_ends_run
        self._typed: TypedReply | None = None
        """That of the last reply, whose partial value clients still have."""
        self._live: dict[ModelAttempt, tuple[Step, Message | None]] = {}
        """The attempts that clients have not been told to discard, and their replies."""
        self._ended: list[ModelAttempt] = []
        """Those of them that have ended, which the next attempt replaces."""
        self._unstored: list[Message] = []
        self._cited_texts: set[str] = set()
        """The texts that models have given with citations, before any hook has changed them."""
        self._series = RequestSeries()

    async def perform(self, step: Step, request: ModelRequest, /) -> Message:
        self._attempts, self._messages = 0, request.messages
        self._ended, self._unstored = [], []
        try:
            if self._wrappers:
                ask, store = partial(self._ask, step), partial(self._store, step)
                reply = await run_wrappers(step, self._wrappers, ask, request, as_reply, store)
                if reply.citations and reply.text not in self._cited_texts:
                    reply = replace(reply, citations=for_other_text(reply.citations, reply.text))
                reply = self._hiding_answer(reply)
                self._data.save(step)
            else:
                reply = await self._ask(step, request)
        except (Exception, Paused):
            self._discard(list(self._live))
            raise
        if step.run.events is not None:
            self._announce(step, reply, step.run.events)
        self._live.clear()
        is_last = self._text_ends_run and reply.role == "assistant" and not reply.tool_calls
        self.commit = "later" if is_last else "now"
        return reply

    def settle_answer(self, accepted: str | None) -> None:
        """Take back the last reply's partial value, unless this JSON, the output's, is the same."""
        if self._typed is not None:
            self._typed.keep_only_if(accepted)
            self._typed = None

    def partial_reply(self) -> Message | None:
        """The text that the model had streamed when the run was cancelled, if any."""
        text = "".join(text for attempt in self._live for text in attempt.texts)
        return Message.assistant(text, finish_reason="cancelled") if text else None

    async def _ask(self, parent: Step, request: ModelRequest) -> Message:
        if parent.replay.pending and _has_stored_reply(parent.replay):
            parent.attempts.mark_recorded()
            stored: Message = await parent.child(_SAID, STORED_MESSAGE).execute(None)
            return self._noted(stored)
        # No history can show the model a reply that the server discarded, so it is asked anew.
        for _ in range(_INVALID_REPLY_RETRIES):
            try:
                return await self._attempt(parent, request)
            except InvalidReplyError:
                continue
        return await self._attempt(parent, request)

    async def _attempt(self, parent: Step, request: ModelRequest) -> Message:
        if self._ended:
            self._discard(self._ended)
            self._ended = []
        if request.messages is not self._messages:
            request = replace(request, messages=paired(request.messages))
        self._attempts += 1
        typed = None
        if self._answer is not None and parent.parent is not None:
            from graphflow.models.typed_reply import TypedReply

            typed = TypedReply(parent.parent, self._answer.output, self._answer)
        work = AttemptWork(request.model, self._attempts, typed, silent=self._holds_replies)
        step = parent.child("attempt", work)
        self._live[work.attempt] = step, None
        try:
            if self._wrappers or self._attempts > 1:
                reply = await make_attempt(parent, step, request, self._series)
            else:  # The only attempt needs no record besides its parent's.
                sent = as_sent(request.model, request, self._series)
                parent.note_request(work.attempt.track(sent))
                reply = await step.execute(request)
        except Exception as error:
            self._discard([work.attempt])
            is_unrecorded = not parent.attempts.are_recorded
            if isinstance(error, InvalidReplyError) and is_unrecorded and parent.began is not None:
                parent.attempts.add(parent.began, error, step.usage, parent.take_request())
            raise
        except anyio.get_cancelled_exc_class():  # Perhaps by a wrapper's timeout.
            self._ended.append(work.attempt)
            raise
        if reply.text and not reply.tool_calls:
            reply = self._with_sources(step, work.attempt, request, reply)
        self._live[work.attempt] = step, reply
        self._ended.append(work.attempt)
        self._unstored.append(reply)
        return self._noted(reply)

    def _with_sources(
        self, step: Step, attempt: ModelAttempt, request: ModelRequest, answer: Message
    ) -> Message:
        """An answer, which also cites what the agents beneath its tools have cited."""
        if not (citations := citations_of_results(request.messages, answer.text)):
            return answer
        if step.run.events is not None and not self._holds_replies:
            for citation in citations:
                step.run.events.emit(events.Cited, step.address, citation, attempt.id)
        return replace(answer, citations=answer.citations + citations)

    def _hiding_answer(self, reply: Message) -> Message:
        """A wrapper may give the JSON of a typed answer as its own reply's text."""
        is_json = reply.text.startswith(("{", "[")) and not reply.tool_calls
        if is_json and self._answer is not None and self._answer.output.hides_parts:
            return shown_by(self._answer.output.shown.root, reply)
        return reply

    def _noted(self, reply: Message) -> Message:
        if reply.citations:
            self._cited_texts.add(reply.text)
        return reply

    def _store(self, parent: Step) -> None:
        """Store the replies so far before a wrapper starts a step, which may depend on them."""
        parent.attempts.flush()
        for reply in self._unstored:
            step = parent.child(_SAID, STORED_MESSAGE)
            step.carry_usage(reply.usage)
            step.record_result(reply, parent.run.now())
        self._unstored = []
        self._data.save(parent, early=True)

    def _discard(self, attempts: list[ModelAttempt]) -> None:
        for attempt in attempts:
            attempt.discard(self._live.pop(attempt)[0])

    def _announce(self, step: Step, reply: Message, feed: EventFeed) -> None:
        """Leave clients with exactly the reply, even if a wrapper has changed it."""
        matching = (
            attempt
            for attempt, (_, said) in self._live.items()
            if said is not None
            and (said.text, said.citations) == (reply.text, reply.citations)
            and (said.tool_calls == reply.tool_calls or not attempt.has_streamed_calls)
        )
        kept = None if self._holds_replies else next(matching, None)
        self._discard([attempt for attempt in self._live if attempt is not kept])
        self._typed = kept.typed if kept else None
        self.streamed = StreamedReply(feed, step.address, reply, kept.id if kept else None)


class StreamedReply:
    """A reply as clients have it. Sends its event, and its text unless an attempt has done so."""

    def __init__(
        self, feed: EventFeed, address: str, reply: Message, attempt_id: str | None
    ) -> None:
        self._feed, self._address, self._reply = feed, address, reply
        self._attempt_id = attempt_id or self._send(shown_message(reply))
        feed.emit(events.ModelReplied, address, reply)

    def correct(self, before: History, after: History) -> None:
        """If hooks have changed or dropped the reply, discard it and send its replacement."""
        if after.added_since(before) is not None or any(
            message is self._reply for message in after
        ):
            return
        self._feed.emit(events.AttemptDiscarded, self._address, self._attempt_id)
        if after and after[-1].role == "assistant":
            self._reply = after[-1]
            self._attempt_id = self._send(self._reply)

    def _send(self, reply: Message) -> str:
        attempt_id = new_id()
        if reply.text:
            self._feed.emit(events.TextDelta, self._address, reply.text, attempt_id)
        self._feed.emit_hosted(self._address, reply, attempt_id)
        return attempt_id


class AttemptWork(ModelWork):
    """One attempt at a reply. A `silent` one sends no deltas."""

    commit = "never"

    def __init__(
        self,
        model: ChatModel | None,
        number: int,
        typed: "TypedReply | None" = None,
        *,
        silent: bool,
    ) -> None:
        if not isinstance(model, ChatModel):
            raise InvalidValueError(f"request.model must be a ChatModel, not {model!r}.")
        self.model, self.name = model, model.name
        self.attempt = ModelAttempt(typed, silent=silent)
        self._number = number

    def observed_as(self, step: Step) -> tuple[str, Mapping[str, Any]]:
        return self.name, {**details_of(self.model), "attempt": self._number}

    def perform(self, step: Step, request: ModelRequest, /) -> Any:
        return self.attempt.make(step, self.model, request)


async def make_attempt(
    parent: Step, attempt: Step, request: ModelRequest, series: RequestSeries | None = None
) -> Message:
    """Execute the step of an attempt, and record that as one of its parent's attempts."""
    began, sent = parent.run.now(), as_sent(request.model, request, series)
    cast(AttemptWork, attempt.work).attempt.track(sent)
    try:
        reply: Message = await attempt.execute(request)
    except BaseException as error:
        parent.attempts.add(began, error, attempt.usage, sent)
        raise
    parent.attempts.add(began, None, attempt.usage, sent)
    if parent.usage is not attempt.usage:  # Its record would have other calls' tokens as well.
        parent.attempts.flush()
    return reply


def _has_stored_reply(replay: Replay) -> bool:
    return any(unnumbered(name) == _SAID and replay.has_finished(name) for name in replay.pending)


def as_reply(reply: object) -> Message:
    """What a `wrap_model` hook returned, with an id."""
    if not isinstance(reply, Message):
        raise InvalidValueError(
            f"A wrap_model hook returned a {type(reply).__name__}, not a Message. "
            "Return `await call(request)`, or a Message.assistant(...)."
        )
    return reply if reply.id else replace(reply, id=new_id())
