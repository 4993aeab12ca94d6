"""Checking what goes into an agent, and what comes out."""

from collections.abc import Callable, MutableMapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, Literal

from pydantic_core import from_json, to_json

from adk import AgentState, ModelCall, Reject, ToolInvocation, ToolRequest
from graphflow import (
    Context,
    DefinitionError,
    InvalidValueError,
    Message,
    Phrase,
    ToolCall,
    step_name,
    to_model_text,
)
from graphflow.models import ModelRequest
from middleware.failover import Failover
from middleware.retry import Retry
from middleware.support.hidden_fields import shown_text, with_hidden_parts, with_shown_calls
from middleware.support.rounds import hash_json
from middleware.support.stopping import StoppingHandler

Check = Callable[..., Any] | object
"""A function, a graph or an agent that takes text."""
_FINAL_ANSWER = "final_answer"
_EXIT = "exit"
_UNCHECKED = "graphflow.unchecked"
"""Marks the input of a turn that stopped before it came to any guard."""
_FORMAT_1_KEY = "Guardrail"
"""Where a run of format 1 has the answer of any of an agent's Guardrails."""

_NO_CONTENT: dict[str, Any] = dict.fromkeys(
    ("attachments", "tool_calls", "hosted_calls", "hosted_results", "citations"), ()
)

WITHHELD = Phrase("[This message was withheld.]", "[该消息已被拦截。]")


class Guardrail(StoppingHandler):
    """Checks text. A check returns True, other text to use instead, or False or Reject(reason).

    Give it to an agent in `handlers=`, or to a whole team as `guardrail=`.

    Args:
        check_input: Is given each message of the agent's input. What it replaces or refuses is
            also kept from the run's later agents, and from the conversation.
        check_output: Is given each reply's text, reasoning and sources before any is streamed, a
            typed output as JSON without its hidden fields, each sub-agent's answer, and the result
            of a tool that ends the agent.
        answer: The output to stop with after a refusal. Without it, AgentStoppedError is raised.
    """

    encloses = (Failover, Retry)

    def __init__(
        self,
        *,
        check_input: Check | None = None,
        check_output: Check | None = None,
        answer: Any = None,
    ) -> None:
        super().__init__("guardrail", answer)
        checks = [check for check in (check_input, check_output) if check is not None]
        if not checks:
            raise DefinitionError("Guardrail needs check_input= or check_output=.")
        for check in checks:
            step_name(check)  # Refuses what ctx.call could not run.
        self._check_input, self._check_output = check_input, check_output
        self.holds_input, self.holds_replies = check_input is not None, check_output is not None

    async def checked_input(
        self, ctx: Context, messages: Sequence[Message]
    ) -> tuple[list[Message], Reject | None]:
        """What to use in place of each message, and the first refusal, if there is one."""
        if self._check_input is None:
            return list(messages), None
        results, refusals = [], []
        stored = {message.id: message for message in ctx.conversation if message.id}
        for message in messages:
            checked = await _checked_input(ctx, self._check_input, message)
            if isinstance(checked, Reject):
                # A team gives its members the earlier turns too, which must not block this one.
                refusals += [] if message.id in stored else [checked]
                checked = replace(message, text=WITHHELD(), **_NO_CONTENT)
            results.append(checked)
        return results, next(iter(refusals), None)

    async def checked_output(self, ctx: Context, text: str) -> str | Reject:
        """What to use in place of the text, or its refusal."""
        if self._check_output is None or not text:
            return text
        return await _verdict(ctx, self._check_output, text)

    def answer_to(self, refusal: Reject, side: Literal["input", "output"]) -> Any:
        """The output to end with after a refusal. Without `answer=`, raises AgentStoppedError."""
        return self._answer_or_raise(_why(side, refusal))

    async def before_agent(self, ctx: Context, state: AgentState) -> None:
        if self._check_input is None or self in state.checked_by:
            return
        messages, places = list(state.messages), _unchecked(ctx, state)
        checked, refusal = await self.checked_input(ctx, [messages[at] for at in places])
        for at, message in zip(places, checked, strict=True):
            messages[at] = message
        state.redact(messages)
        if refusal is not None:
            self._stop(state, _why("input", refusal))

    async def wrap_model(self, ctx: Context, request: ModelRequest, call: ModelCall) -> Message:
        reply = await call(request)
        if self._check_output is None:
            return reply
        checked = await self._checked_reply(ctx, request, reply)
        if isinstance(checked, Reject):
            typed = any(tool.name == _FINAL_ANSWER for tool in request.tools)
            text = self._substitute(ctx, checked, request.data, typed=typed)
            return Message.assistant(text, usage=reply.usage)
        return checked

    async def wrap_tool(self, ctx: Context, request: ToolRequest, call: ToolInvocation) -> Message:
        result, tool = await call(request), request.tool
        if self._check_output is None or tool is None or result.is_error:
            return result
        if not (tool.return_directly or tool.delegates):
            return result
        if hash_json(result.text) in request.data.get(self._passed_key(ctx), ()):
            return result
        verdict = await _verdict(ctx, self._check_output, result.text, shown_text(result))
        if not isinstance(verdict, Reject):
            return await self._with_checked_sources(ctx, replace(result, text=verdict))
        result = replace(result, citations=())
        if not tool.return_directly:  # The agent may well have an answer without this.
            return replace(result, text=WITHHELD(), attachments=(), is_error=True)
        typed = request.name == _FINAL_ANSWER
        return replace(result, text=self._substitute(ctx, verdict, request.data, typed=typed))

    async def after_agent(self, ctx: Context, state: AgentState) -> None:
        # A `wrap_` hook cannot end the agent, so it made the answer the reply, and noted that.
        answer = state.data.get(self.data_key(ctx), state.data.get(_FORMAT_1_KEY))
        if answer is not None and answer == to_model_text(state.output):
            state.finish(state.output, stop_reason=self._stop_reason)

    async def _checked_reply(
        self, ctx: Context, request: ModelRequest, reply: Message
    ) -> Message | Reject:
        """Check its text, each call that gives the agent's output, its reasoning and sources."""
        text = await self.checked_output(ctx, reply.text)
        if isinstance(text, Reject):
            return text
        calls, passed = list(reply.tool_calls), []
        for at, (call, shown_call) in enumerate(with_shown_calls(reply)):
            if call.name not in (_FINAL_ANSWER, _EXIT):
                continue
            name = _argument_with_output(request, call)
            texts = _text_of(call, name), _text_of(shown_call, name)
            verdict = await _verdict(ctx, self._check_output, *texts)
            if isinstance(verdict, Reject):
                return verdict
            calls[at] = _with_text(call, name, verdict)
            passed.append(hash_json(_text_of(calls[at], name)))
        if passed:
            request.data[self._passed_key(ctx)] = passed
        checked = replace(reply, text=text, tool_calls=tuple(calls))
        reasoning = await self.checked_output(ctx, reply.reasoning)
        if reasoning != reply.reasoning:
            # The provider's data has the original again, to be sent back with its signature.
            shown = "" if isinstance(reasoning, Reject) else reasoning
            checked = replace(checked, reasoning=shown, provider_data={})
        checked = await self._with_checked_sources(ctx, checked)
        return reply if checked == reply else checked

    async def _with_checked_sources(self, ctx: Context, message: Message) -> Message:
        """Users see citations, and a quote may hold just what the check took out of the text."""
        lines = (f"{citation.label} {citation.quote}".strip() for citation in message.citations)
        sources = "\n".join(dict.fromkeys(lines))
        passes = await self.checked_output(ctx, sources) == sources
        return message if passes else replace(message, citations=())

    def _passed_key(self, ctx: Context) -> str:
        """Where the outputs that passed as arguments are noted, so as not to be checked twice."""
        return f"{self.data_key(ctx)}:passed"

    def _substitute(
        self, ctx: Context, refusal: Reject, data: MutableMapping[str, Any], *, typed: bool
    ) -> str:
        answer = self.answer_to(refusal, "output")
        data[self.data_key(ctx)] = to_model_text(answer)
        return to_json(answer).decode() if typed else to_model_text(answer)


def _unchecked(ctx: Context, state: AgentState) -> list[int]:
    """The places of the new messages. Users' come first, as stored runs have their verdicts."""
    earlier = {id(message) for message in ctx.conversation if _UNCHECKED not in message.metadata}
    stored = {message.id: message for message in ctx.conversation}
    given = {message.id for message in state.input if stored.get(message.id) != message}
    new = [(at, message) for at, message in enumerate(state.messages) if id(message) not in earlier]
    others = [at for at, message in new if message.role != "user" and message.id in given]
    return [at for at, message in new if message.role == "user"] + others


async def _checked_input(ctx: Context, check: Any, message: Message) -> Message | Reject:
    has_text = message.text or message.role == "user"
    text = await _verdict(ctx, check, message.text, shown_text(message)) if has_text else ""
    if isinstance(text, Reject):
        return text
    calls = []
    for call, shown in with_shown_calls(message):
        verdict = await _verdict(ctx, check, _text_of(call), _text_of(shown))
        if isinstance(verdict, Reject):
            return verdict
        calls.append(_with_text(call, None, verdict))
    return replace(message, text=text, tool_calls=tuple(calls))


def _argument_with_output(request: ModelRequest, call: ToolCall) -> str | None:
    """The one argument that holds the output, or None if that is all of them together."""
    if call.name == _EXIT:
        is_valid = len(call.arguments) == 1 and isinstance(call.arguments.get("result"), str)
        return "result" if is_valid else None
    # An output without fields is wrapped in a record that has the tool's name.
    is_wrapped = any(tool.parameters.get("title") == _FINAL_ANSWER for tool in request.tools)
    return "value" if is_wrapped and list(call.arguments) == ["value"] else None


def _text_of(call: ToolCall, name: str | None = None) -> str:
    """A call's arguments, or the one of that name, as a check is given them."""
    value: Any = call.arguments if name is None else call.arguments.get(name)
    return call.unparsed or (value if name == "result" else to_json(value).decode())


def _with_text(call: ToolCall, name: str | None, text: str) -> ToolCall:
    """The reverse of `_text_of`. JSON that a check has broken makes the call an invalid one."""
    if text == _text_of(call, name):
        return call
    with suppress(ValueError):
        value = text if name == "result" else from_json(text)
        if isinstance(arguments := value if name is None else {name: value}, dict):
            return replace(call, arguments=arguments, unparsed="")
    return replace(call, arguments={}, unparsed=text or "…")


async def _verdict(ctx: Context, check: Any, text: str, shown: str | None = None) -> str | Reject:
    """Clients see a check's steps, so of a typed answer it gets only the `shown` part."""
    shown = text if shown is None else shown
    match verdict := await ctx.call(check, shown):
        case True:
            return text
        case False:
            return Reject("")
        case str() if verdict == shown:
            return text
        case str() if shown != text:
            with suppress(ValueError):
                return to_json(with_hidden_parts(*map(from_json, (verdict, shown, text)))).decode()
            return verdict
        case str() | Reject():
            return verdict
    raise InvalidValueError(
        f"A Guardrail's check returned {verdict!r:.80}. Return True to pass the text, other text "
        "to replace it, or False or Reject(reason) to refuse it."
    )


def _why(what: str, refusal: Reject) -> str:
    reason = f" ({refusal.reason})" if refusal.reason else ""
    return f"A Guardrail refused the agent's {what}{reason}."
