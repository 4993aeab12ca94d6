"""How an agent's last words become its output."""

from typing import Any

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
    except InvalidValueError:  # It need only be storable, as binary data is.
        return to_model_text(to_display_json(output))
