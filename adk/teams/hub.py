"""The message hub: it keeps what each member has heard, and asks members for replies."""

import re
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from typing import Any, TypeVar, overload

from pydantic_core import to_json
from typing_extensions import TypeForm

from adk.agents.agent import Agent, last_rounds
from adk.agents.rounds import MemberPrompt, unmarked, without_endings
from adk.teams.members import checked_member, members_of
from adk.teams.message import TeamMessage, heard_by, history_of, to_message
from graphflow.base.language import Phrase
from graphflow.base.validate import Duration, check_counts
from graphflow.errors import DefinitionError, InvalidValueError, StepError
from graphflow.journal.failures.describing import summary_of
from graphflow.messages.history import as_messages
from graphflow.messages.message import Message
from graphflow.messages.private import PRIVATE_TO, kept_for
from graphflow.messages.text import to_model_text
from graphflow.models.chat_model import Prompt
from graphflow.models.errors import CutOffError, InvalidOutputError
from graphflow.models.structured_output import OutputRetries, StructuredOutput, retry_prompt
from graphflow.runtime.core.step import GroupWork, Step
from graphflow.runtime.user_code.context import Context
from graphflow.runtime.user_code.functions import new_context
from graphflow.runtime.user_code.guard import ReplayGuard
from graphflow.runtime.works.fan_out import Jobs
from graphflow.runtime.works.policies import Policies
from graphflow.values.display import may_hide_parts
from graphflow.values.schema import explain

T = TypeVar("T")
Sendable = str | TeamMessage[Any]
Arm = Callable[[Context], Awaitable[TeamMessage]]

GO_ON = Phrase("It is your turn again. Go on.", "又轮到你了，请继续。")
AS_JSON = Phrase(
    "Reply with nothing but JSON that fits this schema: {schema}",
    "请只回复符合以下模式的 JSON：{schema}",
)
SILENT = Phrase("({name} gave no reply.)", "（{name} 没有回复。）")


class MessageHub:
    """Passes messages among agents. Make one inside a durable function, node, tool or agent.

    Only the replies are stored. A resume makes the hub again, and fills it by replay.

    Args:
        history: What every member has heard to begin with.
        max_output_retries: How often a member is asked again for a reply of the `output_type`.
        match_inputs: A stored reply belongs to all that its member had heard, and a resume that
            sends something else is refused. Without this, replies are matched by their order.
    """

    def __init__(
        self,
        ctx: Context,
        agents: Iterable[Agent[Any]],
        *,
        history: Prompt = (),
        max_output_retries: int = 2,
        match_inputs: bool = True,
    ) -> None:
        if not isinstance(ctx, Context):
            raise DefinitionError("A hub belongs to one run: write MessageHub(ctx, agents).")
        check_counts(0, max_output_retries=max_output_retries)
        self._ctx, self._members = ctx, members_of(agents)
        self._max_output_retries, self._match_inputs = max_output_retries, match_inputs
        self._ids = map(f"{ctx.idempotency_key[:12]}-{{}}".format, count(1))
        self._history = as_messages(history)
        if not isinstance(history, MemberPrompt):
            self._history = unmarked(self._history)
        self._heard: dict[str, dict[str, Message]] = {name: {} for name in self._members}
        self._messages: dict[str, TeamMessage] = {}
        self._rounds: dict[str, list[Message]] = {name: [] for name in self._members}
        """Each member's tool rounds since a TeamHub last gave them out."""

    @property
    def messages(self) -> Sequence[TeamMessage]:
        """All that has passed through the hub, in order."""
        return tuple(self._messages.values())

    def broadcast(self, *messages: Sendable) -> None:
        """Let every member hear these before its next reply. No model is called."""
        for message in messages:
            self._deliver(message, self._members)

    # fmt: off
    @overload
    async def send(self, to: str, message: Sendable | None = None, *, timeout: Duration | None = None) -> TeamMessage[Any]: ...  # noqa: E501
    @overload
    async def send(self, to: str, message: Sendable | None = None, *, output_type: TypeForm[T], timeout: Duration | None = None) -> TeamMessage[T]: ...  # noqa: E501
    # fmt: on
    async def send(
        self,
        to: str,
        message: Sendable | None = None,
        *,
        output_type: Any = Any,
        timeout: Duration | None = None,
    ) -> TeamMessage[Any]:
        """Ask one member, and return its reply. The others hear neither. Raises StepError."""
        spec = self._prepare([to], message, output_type, timeout)
        return self._deliver(await self._ask(to, spec, self._ctx), [to])

    # fmt: off
    @overload
    async def gather(self, message: Sendable | None = None, *, to: Iterable[str] | None = None, timeout: Duration | None = None, require_all: bool = True) -> list[TeamMessage[Any]]: ...  # noqa: E501
    @overload
    async def gather(self, message: Sendable | None = None, *, to: Iterable[str] | None = None, output_type: TypeForm[T], timeout: Duration | None = None, require_all: bool = True) -> list[TeamMessage[T | None]]: ...  # noqa: E501
    # fmt: on
    async def gather(
        self,
        message: Sendable | None = None,
        *,
        to: Iterable[str] | None = None,
        output_type: Any = Any,
        timeout: Duration | None = None,
        require_all: bool = True,
    ) -> list[TeamMessage[Any]]:
        """Ask the members side by side, and return their replies in their order, or that of `to`.

        If one fails or runs out of time, raise StepError, or without `require_all` put a
        placeholder in its place.
        """
        chosen = self._members if to is None else [to] if isinstance(to, str) else to
        names = list(dict.fromkeys(checked_member(self._members, name) for name in chosen))
        spec = self._prepare(names, message, output_type, timeout)
        ask = self._ask if require_all else self._ask_or_placeholder
        arms = [partial(ask, name, spec) for name in names]
        replies = await self._ctx.__guard__().start("gather", _GatherWork(), arms)
        return [self._deliver(reply, [reply.sender]) for reply in replies]

    def _prepare(
        self, to: list[str], message: Sendable | None, output_type: Any, timeout: Duration | None
    ) -> "_ReplySpec":
        to = [checked_member(self._members, name) for name in to]
        if message is not None:
            self._deliver(message, to)
        structured = (
            None if output_type is Any else StructuredOutput.storable(output_type, "output_type")
        )
        return _ReplySpec(output_type, structured, {} if timeout is None else {"timeout": timeout})

    def _deliver(self, message: Sendable, to: Iterable[str]) -> TeamMessage:
        message = TeamMessage(message) if isinstance(message, str) else message
        if not isinstance(message, TeamMessage):
            raise InvalidValueError(
                f"A hub takes text or a TeamMessage, not a {type(message).__name__}. Wrap a value "
                "in TeamMessage(payload=...), and pass several messages as broadcast(*messages)."
            )
        # A message that comes again is heard once, unless it was edited or only shares an id.
        if not message.id or self._messages.get(message.id, message) != message:
            # Another hub of this step makes the same ids, and may have passed messages here.
            message = replace(message, id=next(id for id in self._ids if id not in self._messages))
        said = to_message(message)
        self._messages[message.id] = message
        for name in to:
            if (said.text or said.attachments) and not (message.error and name == message.sender):
                self._heard[name].setdefault(message.id, heard_by(name, said))
        return message

    async def _ask(self, name: str, spec: "_ReplySpec", ctx: Context) -> TeamMessage:
        """Get a member's reply. Deliver nothing: a failed gather's replay skips this."""
        agent, structured = self._members[name], spec.structured
        prompt = [*history_of(name, self._history), *self._heard[name].values()]
        if structured and agent.__work__().output_type != spec.output_type:
            prompt.append(Message.user(AS_JSON(schema=to_model_text(structured.schema))))
        elif not prompt or prompt[-1].role == "assistant" or PRIVATE_TO in prompt[-1].metadata:
            # A provider would continue that text.
            prompt.append(Message.user(GO_ON()))
        retries = OutputRetries(self._max_output_retries, f"The member {name!r}")
        while True:
            try:
                output = await ctx.call(
                    agent, MemberPrompt(prompt, self._input_of(name)), **spec.policies
                )
                stop_reason = agent.last_stop_reason(ctx)
            except CutOffError as error:
                if structured is None:
                    raise
                # It is refused below like any invalid value, and the member is asked again.
                output, stop_reason = error.reply.text, error.reply.finish_reason
            finally:
                prompt += self._remember_rounds(name, ctx)
            try:
                payload = spec.payload_in(ctx, agent, output, stop_reason)
                break
            except ValueError as error:
                reason = explain(error)
            retries.count(reason)
            redo = Message.user(retry_prompt(reason))
            prompt = [*prompt, Message.assistant(to_model_text(output)), redo]
        text, last = to_model_text(payload), last_rounds(ctx, agent)[-1:]
        citations = last[0].citations if last and last[0].text == text else ()
        return TeamMessage(
            text, payload=payload, sender=name, stop_reason=stop_reason, citations=citations
        )

    def _remember_rounds(self, name: str, ctx: Context) -> list[Message]:
        """Let a member hear the tool rounds of its last call from now on, and return them."""
        agent, heard = self._members[name], self._heard[name]
        rounds = [
            kept_for(message, name)
            for message in without_endings(last_rounds(ctx, agent), agent.__work__().handoffs)
        ]
        self._rounds[name] += rounds
        own = list(history_of(name, rounds))
        heard.update((f":{at}", message) for at, message in enumerate(own, len(heard)))
        return own

    def _input_of(self, name: str) -> object:
        """What a member's stored reply belongs to: all that it has heard, as it was sent."""
        if not self._match_inputs:
            return None
        return self._history, [
            self._messages[id] for id in self._heard[name] if id in self._messages
        ]

    async def _ask_or_placeholder(self, name: str, spec: "_ReplySpec", ctx: Context) -> TeamMessage:
        try:
            return await self._ask(name, spec, ctx)
        except (StepError, InvalidOutputError) as error:
            reason = ": ".join(summary_of(error))
        ctx.log.warning("Going on without %r: %s", name, reason)
        return TeamMessage(SILENT(name=name), sender=name, error=reason)


class TeamHub(MessageHub):
    """The hub of a built-in team, whose conversation keeps the members' tool rounds."""

    def take_rounds(self) -> list[Message]:
        """The rounds since the last call, each marked as private to its member."""
        rounds = [message for own in self._rounds.values() for message in own]
        self._rounds = {name: [] for name in self._members}
        return rounds


@dataclass(frozen=True, slots=True)
class _ReplySpec:
    """How a reply is asked for: its type, and the policies of the call."""

    output_type: Any
    structured: StructuredOutput[Any] | None
    policies: Policies

    def payload_in(self, ctx: Context, member: Agent[Any], output: Any, stop_reason: str) -> Any:
        """The value in a member's output. Raises ValueError.

        Whether a reply was accepted is not stored, and format 1 had other rules. A run that went on
        under those keeps them, or its stored retries would be taken for replies to later messages.
        """
        if self.structured is None:
            return output
        read = partial(_read_output, self.structured, member, output, stop_reason)
        read_as_before = partial(_read_format_1_output, self.structured, output)
        if _outcome(read) == _outcome(read_as_before) or ctx.patched(f"parse-{member.name}"):
            return read()
        return read_as_before()


def _read_output(
    structured: StructuredOutput[T], member: Agent[Any], output: Any, stop_reason: str
) -> T:
    if member.__work__().output_type is not str:  # Text is parsed even if the type allows str.
        with suppress(ValueError):
            return structured.adapter.validate_python(output, strict=True)
    return structured.parse(Message.assistant(_whole_text(output), finish_reason=stop_reason))


def _read_format_1_output(structured: StructuredOutput[T], output: Any) -> T:
    with suppress(ValueError):
        return structured.adapter.validate_python(output, strict=True)
    text = _whole_text(output)
    fenced = re.fullmatch(r"\s*```\w*\s(.*)```\s*", text, re.DOTALL)
    return structured.adapter.validate_json(fenced[1] if fenced else text)


def _whole_text(output: Any) -> str:
    """The text to parse, with the fields that a model would not be shown."""
    return to_json(output).decode() if may_hide_parts(output) else to_model_text(output)


def _outcome(read: Callable[[], Any]) -> Any:
    """What `read` returns, or the class ValueError if it refuses."""
    try:
        return read()
    except ValueError:
        return ValueError


class _GatherWork(GroupWork):
    """Runs the arms in one step, so that a member's address has its name, not its position."""

    async def perform(self, step: Step, arms: Any, /) -> list[TeamMessage]:
        jobs = Jobs()
        step.replay.ignore_neighbours()  # The members' retries interleave.

        async def run(arm: Arm) -> TeamMessage:
            guard = ReplayGuard(step, strict=False, execute=jobs.execute)
            return await guard.supervise(arm(new_context(guard)))

        replies = await jobs.map(run, arms)
        if any(reply.error for reply in replies):
            await step.commit()  # Later steps depend on that member having given no reply.
        return replies
