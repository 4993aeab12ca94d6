"""Checking what goes into an agent, and what comes out."""

from collections.abc import Callable, MutableMapping
from dataclasses import replace
from typing import Any

from pydantic_core import to_json

from adk import AgentState, ModelCall, Reject, ToolInvocation, ToolRequest
from graphflow import (
    Context,
    DefinitionError,
    InvalidValueError,
    Message,
    Phrase,
    step_name,
    to_model_text,
)
from graphflow.models import ModelRequest
from middleware.failover import Failover
from middleware.retry import Retry
from middleware.support.stopping import StoppingHandler

Check = Callable[..., Any] | object
"""A function, a graph or an agent that takes text."""
_FINAL_ANSWER = "final_answer"
_FORMAT_1_KEY = "Guardrail"
"""Where all of an agent's Guardrails, and their subclasses, used to keep their answer."""

WITHHELD = Phrase("[This message was withheld.]", "[该消息已被拦截。]")


class Guardrail(StoppingHandler):
    """Checks text. A check returns True, other text to use instead, or False or Reject(reason).

    Args:
        check_input: Is given each user message of the run's input.
        check_output: Is given each reply's text before any of it is streamed, and the result of
            a tool that ends the agent, such as a typed output as JSON.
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
        self.holds_replies = check_output is not None

    async def before_agent(self, ctx: Context, state: AgentState) -> None:
        if self._check_input is None:
            return
        earlier, messages = set(map(id, ctx.conversation)), list(state.messages)
        refusals = []
        for at, message in enumerate(messages):
            if message.role == "user" and id(message) not in earlier:
                verdict = await _verdict(ctx, self._check_input, message.text)
                if isinstance(verdict, Reject):
                    refusals.append(verdict)
                    # Or the conversation's next run would show it to the model after all.
                    messages[at] = replace(message, text=WITHHELD(), attachments=())
                else:
                    messages[at] = replace(message, text=verdict)
        state.messages = messages
        if refusals:
            self._stop(state, _why("input", refusals[0]))

    async def wrap_model(self, ctx: Context, request: ModelRequest, call: ModelCall) -> Message:
        reply = await call(request)
        if self._check_output is None or not reply.text:
            return reply
        verdict = await _verdict(ctx, self._check_output, reply.text)
        if isinstance(verdict, Reject):
            typed = any(tool.name == _FINAL_ANSWER for tool in request.tools)
            text = self._substitute(ctx, verdict, request.data, typed=typed)
            return Message.assistant(text, usage=reply.usage)
        if verdict == reply.text:
            return reply
        return replace(reply, text=verdict)

    async def wrap_tool(self, ctx: Context, request: ToolRequest, call: ToolInvocation) -> Message:
        result = await call(request)
        is_output = request.tool and request.tool.return_directly and not result.is_error
        if self._check_output is None or not is_output:
            return result
        verdict = await _verdict(ctx, self._check_output, result.text)
        if isinstance(verdict, Reject):
            verdict = self._substitute(
                ctx, verdict, request.data, typed=request.name == _FINAL_ANSWER
            )
        return replace(result, text=verdict)

    async def after_agent(self, ctx: Context, state: AgentState) -> None:
        # A `wrap_` hook cannot end the agent, so it made the answer the reply, and noted that.
        answer = state.data.get(self.data_key(ctx), state.data.get(_FORMAT_1_KEY))
        if answer is not None and answer == to_model_text(state.output):
            state.finish(state.output, stop_reason=self._stop_reason)

    def _substitute(
        self, ctx: Context, refusal: Reject, data: MutableMapping[str, Any], *, typed: bool
    ) -> str:
        answer = self._answer_or_raise(_why("output", refusal))
        data[self.data_key(ctx)] = to_model_text(answer)
        return to_json(answer).decode() if typed else to_model_text(answer)


async def _verdict(ctx: Context, check: Any, text: str) -> str | Reject:
    match verdict := await ctx.call(check, text):
        case True:
            return text
        case False:
            return Reject("")
        case str() | Reject():
            return verdict
    raise InvalidValueError(
        f"A Guardrail's check returned {verdict!r:.80}. Return True to pass the text, other text "
        "to replace it, or False or Reject(reason) to refuse it."
    )


def _why(what: str, refusal: Reject) -> str:
    reason = f" ({refusal.reason})" if refusal.reason else ""
    return f"A Guardrail refused the agent's {what}{reason}."
