"""An MCP server's elicitation as an interrupt."""

from typing import Any, Literal

from adk.mcp.errors import ElicitationError
from adk.mcp.schemas import InvalidSchemaError, Schema, repaired_schema
from graphflow.runtime.user_code.context import Context
from graphflow.runtime.works.interrupts import InterruptWork
from graphflow.values.schema import schema_violation

_Answer = dict[str, str | bool | int | float | list[str]] | Literal["accept", "decline", "cancel"]


async def ask(ctx: Context, server: str, elicitation: dict[str, Any]) -> dict[str, Any]:
    """Pause until a person answers, and return that as the protocol's response."""
    info = {"server": server, "message": elicitation["message"]}
    if "url" in elicitation:
        info["url"] = elicitation["url"]
    work = _ElicitationWork(answer_schema(server, elicitation))
    answer = await ctx.__guard__().start("elicitation", work, info)
    if isinstance(answer, str):
        return {"action": answer}
    fields = elicitation["requested_schema"].get("properties", {}).items()
    defaults = {name: part["default"] for name, part in fields if part.get("default") is not None}
    return {"action": "accept", "content": defaults | answer}


def answer_schema(server: str, elicitation: dict[str, Any]) -> Schema:
    """The answers that an elicitation takes. Raises ElicitationError if nobody can be asked it."""
    if "url" not in elicitation:
        form = _form(server, elicitation["requested_schema"])
        return {"anyOf": [form, _one_of("decline", "cancel")]}
    if not elicitation["url"].lower().startswith(("https://", "http://")):  # It becomes a link.
        raise ElicitationError(server, "its URL is not that of a web page")
    return _one_of("accept", "decline", "cancel")


class _ElicitationWork(InterruptWork):
    """An interrupt whose answers fit a JSON Schema, in place of a type."""

    def __init__(self, schema: Schema) -> None:
        super().__init__("input", _Answer, check=self._check_fit)
        self._schema = schema

    def schema(self) -> Schema:
        return self._schema

    def _check_fit(self, answer: Any) -> None:
        if reason := schema_violation(answer, self._schema):
            raise ValueError(reason)


def _one_of(*words: str) -> Schema:
    return {"type": "string", "enum": list(words)}


def _form(server: str, requested: Schema) -> Schema:
    """A form's schema. It refuses a misspelt field, which the server would silently drop."""
    try:
        form = repaired_schema(requested)
    except InvalidSchemaError as error:
        raise ElicitationError(server, f"its form {error}") from None
    return {"properties": {}, "additionalProperties": False, **form, "type": "object"}
