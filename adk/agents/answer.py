"""How an agent's last words become its output."""

import re
from typing import Any

from pydantic import TypeAdapter, create_model
from pydantic_core import to_json

from graphflow.base.language import Phrase
from graphflow.errors import DefinitionError
from graphflow.tools import wording
from graphflow.tools.errors import ToolArgumentsError
from graphflow.tools.tool import Tool
from graphflow.values.schema import explain
from graphflow.values.storable import why_unstorable

FINAL_ANSWER = "final_answer"
EXIT = "exit"

GIVE_THE_ANSWER = Phrase(
    "Give your final answer. Call this once you have all that you need.",
    "给出最终答案。掌握全部所需信息后调用此工具。",
)
ANSWER_AGAIN = Phrase(
    "That is not a valid answer ({reason}). Give your answer by calling final_answer.",
    "该回答无效（{reason}）。请调用 final_answer 给出答案。",
)

_FENCED = re.compile(r"\s*```\w*\s(.*)```\s*", re.DOTALL)


class TypedArguments:
    """A type as a tool's parameters: its own fields if it is a record, and else one, `value`."""

    def __init__(self, tool: str, declared: Any, what: str) -> None:
        if isinstance(declared, dict):
            raise DefinitionError(f"{what}= takes a type, such as a dataclass, and no JSON Schema.")
        if reason := why_unstorable(declared, what):
            raise DefinitionError(reason)
        self.adapter: TypeAdapter[Any] = TypeAdapter(declared)
        self.schema = self.adapter.json_schema()
        self._tool, self._wrapped = tool, "properties" not in self.schema
        if self._wrapped:
            self.schema = create_model(tool, value=(declared, ...)).model_json_schema()

    def text(self, arguments: dict[str, Any]) -> str:
        """The value as JSON, once it has passed the type's own validators too."""
        text = to_json(arguments["value"] if self._wrapped else arguments).decode()
        try:
            self.adapter.validate_json(text)
        except ValueError as error:
            reason = wording.BAD_ARGUMENTS(name=self._tool, reason=explain(error))
            raise ToolArgumentsError(reason) from None
        return text

    def parse(self, text: str) -> Any:
        """Read JSON, which may stand in a code fence. Raise ValueError if it is not of the type."""
        fenced = _FENCED.fullmatch(text)
        return self.adapter.validate_json(fenced[1] if fenced else text)


def final_answer_tool(answer: TypedArguments) -> Tool:
    """The tool by which a model gives a typed answer."""
    return Tool(
        name=FINAL_ANSWER,
        description=GIVE_THE_ANSWER,
        parameters=answer.schema,
        fn=lambda **arguments: answer.text(arguments),
        return_directly=True,
        inline=True,
    )
