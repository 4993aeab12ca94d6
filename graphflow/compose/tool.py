"""A Runnable as a tool."""

from collections.abc import Mapping
from typing import Any

from pydantic import PydanticUserError

from graphflow.errors import DefinitionError
from graphflow.models.structured_output import StructuredOutput, TypedArguments
from graphflow.runtime.core.component import Component
from graphflow.runtime.user_code.context import Context
from graphflow.runtime.user_code.pure import pure
from graphflow.tools.tool import Tool, TypedTool
from graphflow.typecheck import fields_of, substitute


def tool_of(
    runnable: Component[Any, Any], name: str, description: str, options: Mapping[str, Any]
) -> Tool:
    """A tool whose call runs `runnable` as a child step.

    Its arguments are the fields of the input, or else one named `input`.
    """
    work = runnable.__work__()
    input_type = substitute(work.input_type, {})
    record = _record_arguments(name, input_type)

    async def with_input(ctx: Context, input: Any) -> Any:
        return await ctx.call(runnable, input)

    async def with_fields(ctx: Context, /, **fields: Any) -> Any:
        assert record is not None
        return await ctx.call(runnable, record.to_value(fields))

    fn: Any = with_input if record is None else with_fields
    fn.__annotations__["return"] = work.output_type
    if record is None:
        fn.__annotations__["input"] = input_type
    else:
        record.schema = {key: value for key, value in record.schema.items() if key != "title"}
    return TypedTool(record, fn=pure(fn), name=name, description=description, **options)


def _record_arguments(tool: str, input_type: Any) -> TypedArguments[Any] | None:
    """The fields of a type as a tool's arguments, or None if they cannot be."""
    if fields_of(input_type) is None:
        return None
    try:
        record: StructuredOutput[Any] = StructuredOutput(input_type)
        is_object = record.schema.get("type") == "object"
    except (DefinitionError, PydanticUserError):  # Tool explains this, given the type as `input`.
        return None
    return TypedArguments(tool, record, wrap=False) if is_object else None
