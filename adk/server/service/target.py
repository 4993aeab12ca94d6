"""One agent, graph or function that the server offers."""

import re
from functools import cached_property
from typing import Any

from pydantic import PydanticUserError
from pydantic.json_schema import JsonSchemaMode
from pydantic_core import to_json, to_jsonable_python

from adk.agents.chat_model_agent import ChatModelAgent
from adk.agents.outline import outline_of_target
from adk.runner.runner import Runner
from adk.runner.worker import Worker
from adk.teams.handoff import HandoffTeam
from adk.wire.inputs import InputReader, adapter_for, is_repeat
from graphflow.compose.drawing import LayoutStyle, OutlineLayout, lay_out
from graphflow.journal.address import unnumbered
from graphflow.journal.inbox import digest_answer
from graphflow.journal.log import RunLog
from graphflow.runtime.user_code.functions import as_work
from graphflow.tools.docstrings import read_docstring
from graphflow.typecheck import substitute
from graphflow.values.codec import codec_for
from graphflow.values.delta import Data
from graphflow.values.display import DisplayJsonSchema

_TERMINALS = ("start", "end")
_CONSOLE_STYLE = LayoutStyle(
    horizontal=True,
    layer_gap=52,
    slot_gap=16,
    node_size=lambda node: (54, 26) if node.kind in _TERMINALS else (152, 48),
)


class ServedTarget:
    """A target, its runner, and what clients may know of it."""

    worker: Worker[Any]
    """Set while the server is up."""

    def __init__(self, target: Any, runner: Runner[Any]) -> None:
        runner.require_name("A server")
        work = as_work(target, "function")
        self.runner, self.name, self.kind = runner, work.default_name, work.kind
        self.description: str = (
            read_docstring(target)[0] if callable(target) else work.details.get("description", "")
        )
        self.outline = outline_of_target(work)
        self._inputs = InputReader(work.input_type)
        self.input_schema = _schema(work.input_type, "validation")
        self.output_schema = _schema(work.output_type, "serialization")
        # In a HandoffTeam the members speak for the team. No other child speaks to the user.
        member = "/[^/]+" if isinstance(target, HandoffTeam) else ""
        self.speaks = isinstance(target, ChatModelAgent | HandoffTeam)
        """Whether its own models talk to the user, and so get the tools of their front end."""
        self._own_model = re.compile(rf"[^/]+{member}(/model(/attempt(/:fallback)*)?)?")

    @cached_property
    def layout(self) -> OutlineLayout | None:
        """Where the console draws the outline's nodes and edges."""
        return None if self.outline is None else lay_out(self.outline, _CONSOLE_STYLE)

    def speaks_at(self, address: str) -> bool:
        """Whether the step at this address is an agent, or its model call, for the user."""
        return self.speaks and self._own_model.fullmatch(unnumbered(address)) is not None

    def input_from(self, data: Data) -> Any:
        """The value of the target's input type that JSON data stands for."""
        return self._inputs.load(to_json(data))

    def began_with(self, log: RunLog, data: Data) -> bool:
        """Whether a stored run's input is the one that this JSON data stands for."""
        codec = codec_for(self._inputs.declared)
        if log.continued:
            stored = codec.dump(self.input_from(data))
            return digest_answer(stored, log.start["key"]) == log.first_input_digest
        try:
            old = codec.load(log.input_data)
        except ValueError:  # The type has changed since.
            return False
        new = self.input_from(data)
        # Not the display form: two inputs may differ only in a field that it hides.
        forms = to_jsonable_python([new, old], bytes_mode="base64", inf_nan_mode="null")
        return bool(new == old) or is_repeat(data, *forms)


def _schema(declared: Any, mode: JsonSchemaMode) -> dict[str, Any]:
    try:
        adapter = adapter_for(substitute(declared, {}))
        return adapter.json_schema(mode=mode, schema_generator=DisplayJsonSchema)
    except PydanticUserError:
        return {}
