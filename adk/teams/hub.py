"""The message hub: it keeps what each member has heard, and asks members for replies."""

import re
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import count
from typing import Any, TypeVar, overload

from typing_extensions import TypeForm

from adk.agents.agent import Agent
from adk.agents.report import last_stop_reason
from adk.teams.members import known, members_of
from adk.teams.message import TeamMessage, heard_by, spoken
from graphflow.base.language import Phrase
from graphflow.base.validate import Duration, check_counts
from graphflow.errors import DefinitionError, InvalidValueError, StepError
from graphflow.messages.history import as_messages
from graphflow.messages.message import Message
from graphflow.messages.text import to_model_text
from graphflow.models.chat_model import Prompt
from graphflow.models.errors import InvalidOutputError
from graphflow.models.structured_output import StructuredOutput, retry_prompt
from graphflow.runtime.core.step import GroupWork, Step
from graphflow.runtime.user_code.context import Context
from graphflow.runtime.user_code.functions import new_context
from graphflow.runtime.user_code.guard import ReplayGuard
from graphflow.runtime.works.fan_out import map_concurrently
from graphflow.runtime.works.policies import Policies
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
        max_output_retries: How often a reply that is not of its `output_type` goes back.
    """

    def __init__(
        self,
        ctx: Context,
        agents: Iterable[Agent[Any]],
        *,
        history: Prompt = (),
        max_output_retries: int = 2,
    ) -> None:
        if not isinstance(ctx, Context):
            raise DefinitionError("A hub belongs to one run: write MessageHub(ctx, agents).")
        check_counts(0, max_output_retries=max_output_retries)
        self._ctx, self._members, self._retries = ctx, members_of(agents), max_output_retries
        self._ids = map(f"{ctx.idempotency_key[:12]}-{{}}".format, count(1))
        self._history = as_messages(history)
        self._heard: dict[str, dict[str, Message]] = {name: {} for name in self._members}
        self._messages: dict[str, TeamMessage] = {}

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
        question = self._question([to], message, output_type, timeout)
        return self._deliver(await self._ask(to, question, self._ctx), [to])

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
        names = list(dict.fromkeys(known(self._members, name) for name in chosen))
        question = self._question(names, message, output_type, timeout)
        ask = self._ask if require_all else self._ask_or_stand_in
        arms = [partial(ask, name, question) for name in names]
        replies = await self._ctx._guard.start("gather", _SideBySide(), arms)
        return [self._deliver(reply, [reply.sender]) for reply in replies]

    def _question(
        self, to: list[str], message: Sendable | None, output_type: Any, timeout: Duration | None
    ) -> "_Question":
        to = [known(self._members, name) for name in to]
        if message is not None:
            self._deliver(message, to)
        form = None if output_type is Any else StructuredOutput.storable(output_type, "output_type")
        return _Question(output_type, form, {} if timeout is None else {"timeout": timeout})

    def _deliver(self, message: Sendable, to: Iterable[str]) -> TeamMessage:
        message = TeamMessage(message) if isinstance(message, str) else message
        if not isinstance(message, TeamMessage):
            raise InvalidValueError(
                f"A hub takes text or a TeamMessage, not a {type(message).__name__}. Wrap a value "
                "in TeamMessage(payload=...), and pass several messages as broadcast(*messages)."
            )
        # A message that comes again is heard once, unless it was edited or only shares an id.
        if not message.id or self._messages.get(message.id, message) != message:
            # Another hub of this step counts alike, and its messages may have been passed in.
            message = replace(message, id=next(id for id in self._ids if id not in self._messages))
        said = spoken(message)
        self._messages[message.id] = message
        for name in to:
            if (said.text or said.attachments) and not (message.error and name == message.sender):
                self._heard[name].setdefault(message.id, heard_by(name, said))
        return message

    async def _ask(self, name: str, question: "_Question", ctx: Context) -> TeamMessage:
        """Change nothing in the hub, since a replay of a failed gather does not come here."""
        agent, form = self._members[name], question.form
        prompt = [*map(partial(heard_by, name), self._history), *self._heard[name].values()]
        if form and agent.__work__().output_type != question.output_type:
            prompt.append(Message.user(AS_JSON(schema=to_model_text(form.schema))))
        elif not prompt or prompt[-1].role == "assistant":  # Providers would go on with that text.
            prompt.append(Message.user(GO_ON()))
        tries = 0
        while True:
            output = await ctx.call(agent, prompt, **question.policies)
            stop_reason = last_stop_reason(ctx._step, name)
            try:
                payload = question.payload_in(ctx, agent, output, stop_reason)
                break
            except ValueError as error:
                reason, tries = explain(error), tries + 1
            if tries > self._retries:
                raise InvalidOutputError(
                    f"The member {name!r} gave no valid reply in {tries} tries. Raise "
                    f"max_output_retries, or loosen output_type. The last: {reason}"
                )
            redo = Message.user(retry_prompt(reason))
            prompt = [*prompt, Message.assistant(to_model_text(output)), redo]
        return TeamMessage(
            to_model_text(payload), payload=payload, sender=name, stop_reason=stop_reason
        )

    async def _ask_or_stand_in(self, name: str, question: "_Question", ctx: Context) -> TeamMessage:
        try:
            return await self._ask(name, question, ctx)
        except StepError as error:
            reason = str(error)
        except InvalidOutputError as error:
            reason = f"InvalidOutputError: {error}"
        ctx.log.warning("Going on without %r: %s", name, reason)
        return TeamMessage(SILENT(name=name), sender=name, error=reason)


@dataclass(frozen=True, slots=True)
class _Question:
    output_type: Any
    form: StructuredOutput[Any] | None
    policies: Policies

    def payload_in(self, ctx: Context, member: Agent[Any], output: Any, stop_reason: str) -> Any:
        """The value in a member's output. Raises ValueError.

        Whether a reply was accepted is not stored, and format 1 had other rules. A run that went on
        under those keeps them, or its stored retries would be taken for replies to later messages.
        """
        if self.form is None:
            return output
        read = partial(_read_output, self.form, member, output, stop_reason)
        read_as_before = partial(_read_format_1_output, self.form, output)
        if _outcome(read) == _outcome(read_as_before) or ctx.patched(f"parse-{member.name}"):
            return read()
        return read_as_before()


def _read_output(form: StructuredOutput[T], member: Agent[Any], output: Any, stop_reason: str) -> T:
    if member.__work__().output_type is not str:  # Text is parsed even if the type allows str.
        with suppress(ValueError):
            return form.adapter.validate_python(output, strict=True)
    return form.parse(Message.assistant(to_model_text(output), finish_reason=stop_reason))


def _read_format_1_output(form: StructuredOutput[T], output: Any) -> T:
    with suppress(ValueError):
        return form.adapter.validate_python(output, strict=True)
    text = to_model_text(output)
    fenced = re.fullmatch(r"\s*```\w*\s(.*)```\s*", text, re.DOTALL)
    return form.adapter.validate_json(fenced[1] if fenced else text)


def _outcome(read: Callable[[], Any]) -> Any:
    """What `read` returns, or the class ValueError if it refuses."""
    try:
        return read()
    except ValueError:
        return ValueError


class _SideBySide(GroupWork):
    """The arms share one step, so a member's address holds its name and not its position."""

    async def perform(self, step: Step, arms: Any, /) -> list[TeamMessage]:
        async def run(arm: Arm) -> TeamMessage:
            caller = ReplayGuard(step, strict=False)
            return await caller.supervise(arm(new_context(caller)))

        replies = await map_concurrently(run, arms)
        if any(reply.error for reply in replies):
            await step.commit()  # What follows counts on that member's silence.
        return replies
