"""The tool with which a model ends its agent, and an agent's output as text."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, Any

from graphflow.base.language import Phrase
from graphflow.errors import InvalidValueError
from graphflow.messages.message import Message, ToolCall
from graphflow.messages.text import to_model_text
from graphflow.models.answer_tool import FINAL_ANSWER
from graphflow.runtime.user_code.pure import pure
from graphflow.tools.errors import ToolError
from graphflow.tools.results import error_message
from graphflow.tools.tool import Tool
from graphflow.tools.wording import EDIT_NOTE
from graphflow.values.display import to_display_json

EXIT = "exit"

END_THE_WORK = Phrase(
    "End the work, with `result` as its outcome.",
    "结束任务，并以 `result` 作为最终结果。",
)
NOT_ACCEPTED = Phrase(
    "this was not accepted, because the call of {name} beside it did not run as you asked. Read "
    "that call's result, and then go on or answer again.",
    "未被接受，因为同时发出的 {name} 调用没有按你的要求执行。请查看其结果，再继续或重新作答。",
)


def premature_answers(calls: Sequence[ToolCall], results: Sequence[Message]) -> dict[int, Message]:
    """The errors to put in place of a reply's answers, by index, if a call beside them went wrong.

    The model wrote those answers before it could know, so they may claim what never happened.
    """
    answers = [index for index, call in enumerate(calls) if call.name in (FINAL_ANSWER, EXIT)]
    others = (result for index, result in enumerate(results) if index not in answers)
    wrong = (result for result in others if result.is_error or EDIT_NOTE in result.metadata)
    if not answers or (first := next(wrong, None)) is None:
        return {}
    error = ToolError(NOT_ACCEPTED(name=first.name[:64]))
    return {
        index: replace(error_message(calls[index], error), id=results[index].id)
        for index in answers
        if not results[index].is_error
    }


def without_edit_note(result: Message) -> Message:
    """A result as the tool gave it, without what was added for the model."""
    note = result.metadata.get(EDIT_NOTE)
    return replace(result, text=result.text.replace(note, "")) if note else result


def output_text(output: Any) -> str:
    """An agent's output as the text of its last message."""
    try:
        return to_model_text(output)
    except InvalidValueError:  # Binary data, for one, can be stored but has no JSON form.
        return to_model_text(to_display_json(output))


@pure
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
