"""Checking what goes into an agent, and what comes out."""

from collections.abc import Callable, MutableMapping
from dataclasses import replace
from typing import Any

from pydantic_core import to_json

from adk.agents.answer import FINAL_ANSWER
from adk.agents.handler import ModelCall, ToolInvocation, ToolRequest
from adk.agents.state import AgentState
from graphflow.base.language import Phrase
from graphflow.errors import DefinitionError, InvalidValueError
from graphflow.messages.message import Message
from graphflow.messages.text import to_model_text
from graphflow.models.chat_model import ModelRequest
from graphflow.runtime.core.component import Component
from graphflow.runtime.user_code.context import Context
from graphflow.runtime.user_code.functions import as_work
from graphflow.tools.answers import Reject
from middleware.failover import Failover
from middleware.retry import Retry
from middleware.support.stopping import Stopper

Check = Callable[..., Any] | Component[str, Any]
_KEY = "Guardrail"

WITHHELD = Phrase("[This message was withheld.]", "[该消息已被拦截。]")


class Guardrail(Stopper):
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
        checks = [each for each in (check_input, check_output) if each is not None]
        if not checks:
            raise DefinitionError("Guardrail needs check_input= or check_output=.")
        for check in checks:
            as_work(check)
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
            typed = any(each.name == FINAL_ANSWER for each in request.tools)
            text = self._instead(verdict, request.data, typed=typed)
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
            verdict = self._instead(verdict, request.data, typed=request.name == FINAL_ANSWER)
        return replace(result, text=verdict)

    async def after_agent(self, ctx: Context, state: AgentState) -> None:
        # A wrapper cannot end the agent, so it has put the answer in the model's mouth.
        if _KEY in state.data and state.data[_KEY] == to_model_text(state.output):
            state.finish(state.output, stop_reason=self._stop_reason)

    def _instead(self, refusal: Reject, data: MutableMapping[str, Any], *, typed: bool) -> str:
        answer = self._answer_or_raise(_why("output", refusal))
        data[_KEY] = to_model_text(answer)
        return to_json(answer).decode() if typed else to_model_text(answer)


async def _verdict(ctx: Context, check: Check, text: str) -> str | Reject:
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
