"""A tool's parameters: their JSON Schema, and checking arguments against them."""

import inspect
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Annotated, Any, Protocol

from pydantic import ConfigDict, PydanticUserError, create_model
from pydantic_core import SchemaValidator, to_json

from graphflow.errors import DefinitionError
from graphflow.tools.json_schema import ToolJsonSchema, add_description, as_valid_json
from graphflow.tools.json_text import validate_leniently, with_json_text_read
from graphflow.tools.shown import as_shown, with_schema_defaults
from graphflow.typecheck import type_adapter, unresolved_in
from graphflow.values.parts import SCALARS, holds, secret_classes
from graphflow.values.schema import schema_violation
from graphflow.values.unknown_keys import closed_validator

_HINTS = {
    "class-not-fully-defined": "Import that type outside `if TYPE_CHECKING`.",
    "typed-dict-version": "Only its import has to change.",
}


class Parameters(Protocol):
    """What a tool takes."""

    schema: Mapping[str, Any]

    def validate(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """Return the function's keyword arguments, or raise ValueError."""

    def shown(self, given: Mapping[str, Any], arguments: dict[str, Any]) -> Any:
        """All that a call will run with, as JSON data. `arguments` are `given`, validated."""


class SchemaParameters:
    """Parameters given as a JSON Schema."""

    def __init__(self, schema: Mapping[str, Any]) -> None:
        self.schema: Mapping[str, Any] = as_valid_json(schema)

    def validate(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        return validate_leniently(self._validate, arguments, self.schema)

    def _validate(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        if reason := schema_violation(dict(arguments), self.schema):
            raise ValueError(reason)
        return dict(arguments)

    def shown(self, given: Mapping[str, Any], arguments: dict[str, Any]) -> Any:
        return with_schema_defaults(as_shown(arguments, given), self.schema, self.schema)


class SignatureParameters:
    """Parameters read from a function's signature, and described by its docstring."""

    def __init__(
        self, tool: str, parameters: Sequence[inspect.Parameter], descriptions: Mapping[str, str]
    ) -> None:
        # A parameter may have a name that a pydantic field cannot, such as `json` or `_id`.
        self._names = {f"p{index}": parameter.name for index, parameter in enumerate(parameters)}
        fields = {
            field: _field(tool, parameter)
            for field, parameter in zip(self._names, parameters, strict=True)
        }
        try:
            self._model = create_model(tool, __config__=ConfigDict(extra="forbid"), **fields)
            type_adapter(self._model)  # It finishes a model with names that pydantic cannot see.
            schema = self._model.model_json_schema(schema_generator=ToolJsonSchema)
        except PydanticUserError as error:
            hint = _HINTS.get(error.code or "", "Pass clients and connections as ctx.deps.")
            raise DefinitionError(
                f"A model cannot fill in the parameters of the tool {tool!r}: "
                f"{error.message.partition('. ')[0].rstrip('.')}. {hint}"
            ) from None
        del schema["title"]
        for name, part in schema["properties"].items():
            add_description(part, descriptions.get(name, ""))
        self.schema: Mapping[str, Any] = as_valid_json(schema)

    def validate(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        return validate_leniently(self._validate, arguments, self.schema)

    @cached_property
    def _validator(self) -> SchemaValidator:
        """A misspelt key such as `dryRun` must not leave its default in force, at any depth."""
        return closed_validator(type_adapter(self._model))

    def _validate(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        validator = self._validator
        # Code may pass a secret, and JSON would turn it into asterisks.
        if not SCALARS.issuperset(map(type, arguments.values())) and holds(
            arguments, secret_classes()
        ):
            values = vars(validator.validate_python(arguments))
        else:
            values = vars(validator.validate_json(to_json(arguments)))
        return {name: values[field] for field, name in self._names.items()}

    def shown(self, given: Mapping[str, Any], arguments: dict[str, Any]) -> Any:
        if SCALARS.issuperset(map(type, arguments.values())):  # No part of these can be hidden.
            return {name: as_shown(value) for name, value in arguments.items()}
        return as_shown(arguments, with_json_text_read(given, self.schema))


def _field(tool: str, parameter: inspect.Parameter) -> Any:
    from pydantic.fields import Field

    if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
        raise DefinitionError(
            f"The tool {tool!r} is called with named arguments, so it cannot take "
            f"{str(parameter).partition(':')[0]!r}. Name each parameter, or give parameters=."
        )
    if unknown := unresolved_in(parameter.annotation):
        raise DefinitionError(f"{tool}({parameter.name}) has {unknown.problem}")
    annotation: Any = Annotated[parameter.annotation, Field(alias=parameter.name)]
    return annotation, ... if parameter.default is parameter.empty else parameter.default
