"""A Runnable as a tool."""

from collections.abc import Mapping
from typing import Any

from pydantic import PydanticUserError, TypeAdapter
from pydantic_core import to_json

from graphflow.runtime.context import Context
from graphflow.runtime.work import Component
from graphflow.tools import wording
from graphflow.tools.errors import ToolArgumentsError
from graphflow.tools.tool import Tool
from graphflow.typecheck import fields_of, substitute
from graphflow.values.schema import explain


def tool_of(
    runnable: Component[Any, Any], name: str, description: str, options: Mapping[str, Any]
) -> Tool:
    """A tool whose call runs `runnable` as a child step."""
    work = runnable.__work__()
    input_type = substitute(work.input_type, {})
    schema = _schema_of_record(input_type)

    async def with_input(ctx: Context, input: Any) -> Any:
        return await ctx.call(runnable, input)

    async def with_fields(ctx: Context, /, **fields: Any) -> Any:
        try:
            value = adapter.validate_json(to_json(fields))
        except ValueError as error:
            reason = explain(error)
            raise ToolArgumentsError(wording.BAD_ARGUMENTS(name=name, reason=reason)) from None
        return await ctx.call(runnable, value)

    fn: Any
    if schema is None:
        fn = with_input
        fn.__annotations__["input"] = input_type
    else:
        fn, adapter = with_fields, TypeAdapter(input_type)
    fn.__annotations__["return"] = work.output_type
    return Tool(fn=fn, name=name, description=description, parameters=schema, **options)


def _schema_of_record(tp: Any) -> dict[str, Any] | None:
    """The schema of a type whose fields can be a tool's arguments."""
    try:
        schema = TypeAdapter(tp).json_schema() if fields_of(tp) is not None else {}
    except PydanticUserError:  # As the type of one argument, Tool refuses it in clear words.
        return None
    schema.pop("title", None)
    return schema if schema.get("type") == "object" else None
