"""One agent, graph or function that the server offers."""

from typing import Any

from pydantic import PydanticUserError, TypeAdapter, ValidationError
from pydantic.json_schema import JsonSchemaMode
from pydantic_core import to_json

from adk.runner.runner import Runner
from adk.runner.worker import Worker
from graphflow.compose.drawing import outline_of
from graphflow.errors import InvalidValueError
from graphflow.runtime.functions import as_work
from graphflow.scheduler.graph_work import GraphWork
from graphflow.tools.parameters import read_docstring
from graphflow.typecheck import substitute
from graphflow.values.delta import Data
from graphflow.values.schema import explain


class Served:
    """A target, its runner, and what clients may know of it."""

    worker: Worker[Any]
    """Set while the server is up."""

    def __init__(self, target: Any, runner: Runner[Any]) -> None:
        work = as_work(target, "function")
        self.runner, self.name, self.kind = runner, work.default_name, work.kind
        self.description: str = (
            read_docstring(target)[0] if callable(target) else work.details.get("description", "")
        )
        self.outline = outline_of(work) if isinstance(work, GraphWork) else None
        self._inputs, self.input_schema = _described(work.input_type, "validation")
        _, self.output_schema = _described(work.output_type, "serialization")

    def input_from(self, data: Data) -> Any:
        """The value of the target's input type that JSON data stands for."""
        try:
            return self._inputs.validate_json(to_json(data))
        except ValidationError as error:
            raise InvalidValueError(
                f"{self.name!r} cannot take this input: {explain(error)}. "
                "GET /targets shows its input_schema."
            ) from None


def _described(declared: Any, mode: JsonSchemaMode) -> tuple[TypeAdapter[Any], dict[str, Any]]:
    try:
        adapter: TypeAdapter[Any] = TypeAdapter(substitute(declared, {}))
        return adapter, adapter.json_schema(mode=mode)
    except PydanticUserError:  # Such as an abstract base, of which only subclasses are stored.
        return TypeAdapter(Any), {}
