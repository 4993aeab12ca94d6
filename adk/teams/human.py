"""A person as a tool."""

from typing import Any, Literal

from graphflow.base.language import Phrase
from graphflow.runtime.user_code.context import Context
from graphflow.runtime.user_code.pure import pure
from graphflow.tools.errors import ToolError
from graphflow.tools.tool import Tool

ASK = Phrase(
    'Ask a person, and wait for the answer. `kind` is "text" for a free answer, "yes_no" for yes '
    'or no, and "choice" for one of `choices`.',
    '向人提问并等待回答。`kind` 为 "text" 表示自由回答，"yes_no" 表示回答是或否，'
    '"choice" 表示从 `choices` 中选择一项。',
)
NEEDS_CHOICES = Phrase(
    "a choice needs at least two different `choices`.",
    "选择题至少需要两个不同的 `choices`。",
)


@pure
async def _ask(
    ctx: Context,
    question: str,
    kind: Literal["text", "yes_no", "choice"] = "text",
    choices: list[str] | None = None,
) -> str | bool:
    # A model that lists choices means them, even if it forgets to say so.
    if kind == "text" and choices:
        kind = "choice"
    info: dict[str, Any] = {"question": question, "kind": kind}
    answer_type: Any = bool if kind == "yes_no" else str
    if kind == "choice":
        info["choices"] = options = list(dict.fromkeys(choices or ()))
        if len(options) < 2:
            raise ToolError(NEEDS_CHOICES())
        answer_type = Literal[*options]
    answer: str | bool = await ctx.interrupt(info, answer_type)
    return answer


ask_human = Tool(fn=_ask, name="ask_human", description=ASK)
"""Lets a model pause the run and ask a person for text, for yes or no, or for a choice."""
