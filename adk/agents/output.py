"""The tools with which a model ends its agent, and an agent's output as text."""

from functools import cache
from typing import TYPE_CHECKING, Any

from graphflow.base.language import Phrase
from graphflow.errors import InvalidValueError
from graphflow.messages.text import to_model_text
from graphflow.models.structured_output import StructuredOutput, TypedArguments
from graphflow.tools.tool import Tool
from graphflow.values.display import to_display_json

FINAL_ANSWER = "final_answer"
EXIT = "exit"

GIVE_THE_ANSWER = Phrase(
    "Give your final answer. Call this once you have all that you need.",
    "给出最终答案。掌握全部所需信息后调用此工具。",
)
END_THE_WORK = Phrase(
    "End the work, with `result` as its outcome.",
    "结束任务，并以 `result` 作为最终结果。",
)


def final_answer_tool(output: StructuredOutput[Any]) -> Tool:
    """The tool by which a model gives a typed answer."""
    answer = TypedArguments(FINAL_ANSWER, output)
    return Tool(
        name=FINAL_ANSWER,
        description=GIVE_THE_ANSWER,
        parameters=answer.schema,
        fn=lambda **arguments: answer.to_text(arguments),
        return_directly=True,
        inline=True,
    )


def output_text(output: Any) -> str:
    """An agent's output as the text of its last message."""
    try:
        return to_model_text(output)
    except InvalidValueError:  # Binary data, for one, can be stored but has no JSON form.
        return to_model_text(to_display_json(output))


def _exit(result: str) -> str:
    return result


@cache
def _exit_tool() -> Tool:
    return Tool(fn=_exit, name=EXIT, description=END_THE_WORK, return_directly=True, inline=True)


if TYPE_CHECKING:
    exit_tool: Tool
    """Lets a model end its agent, with the stop reason "exit"."""
else:

    def __getattr__(name: str) -> Tool:
        # Made on first use, since a process's first tool schema would slow down `import adk`.
        if name != "exit_tool":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return _exit_tool()
