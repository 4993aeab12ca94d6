"""What a Runner runs."""

import copy
import os
from collections.abc import Iterator
from typing import Any

from adk.runner.options import RunOptions, StartOptions, callbacks_and_options
from graphflow.errors import CheckpointMismatchError, DefinitionError, UnstorableValueError
from graphflow.journal.framing import FORMAT, encode
from graphflow.journal.records import StartRecord
from graphflow.messages.history import History, as_messages
from graphflow.runtime.core.component import WrapperWork, all_parts
from graphflow.runtime.core.root import root_step
from graphflow.runtime.core.run import Run
from graphflow.runtime.core.step import Step, Work
from graphflow.runtime.user_code.functions import as_work
from graphflow.runtime.works.cells import SESSION, SESSION_CODEC, open_state
from graphflow.typecheck import class_of, describe, fields_of, substitute
from graphflow.values.classes import why_unstorable
from graphflow.values.codec import codec_for


class Target:
    """An agent, graph or function, whose declared types are known to be storable."""

    def __init__(self, target: object) -> None:
        work = as_work(target, "function")
        if reason := next(filter(None, _storage_problems(work)), None):
            raise UnstorableValueError(reason)
        has_state = work.kind != "graph" and work.state_type is not Any
        self.work = _WithState(work) if has_state else copy.copy(work)
        self.work.commit = "later"  # The result commits together with the run's end.
        self.name = work.default_name
        self.inputs = codec_for(substitute(work.input_type, {}))

    def check_node_paths(self, options: RunOptions) -> None:
        """Refuse bad callbacks and call options, before a run is stored with them."""
        if any(by_path := callbacks_and_options(options)):
            root_step(Run(), self.work, *by_path)

    def first_records(self, value: Any, options: StartOptions, at: int) -> list[bytes]:
        """The records that a new run is stored with."""
        if self.work.kind == "agent":
            as_messages(value)  # Its error is clearer than the codec's about what an agent takes.
        start: StartRecord = {
            "type": "start",
            "format": FORMAT,
            "key": os.urandom(16).hex(),
            "at": at,
            "target": self.name,
            "kind": self.work.kind,
            "input": self.inputs.dump(
                list(value) if type(value) is History else value, "The input"
            ),
        }
        if conversation_id := options.get("conversation_id"):
            start["conversation"] = conversation_id
        if not (session := options.get("session")):
            return [encode(start)]
        delta = ["=", SESSION_CODEC.dump(dict(session), "session")]
        return [encode(start), encode({"type": "update", "cell": SESSION.key, "delta": delta}, 1)]

    def work_for(self, start: StartRecord) -> Work[Any, Any]:
        """The work that goes on with a stored run. A function or graph may have been renamed."""
        name, kind = start["target"], start["kind"]
        if kind != self.work.kind or (kind == "agent" and name != self.name):
            raise CheckpointMismatchError(
                name,
                f"it is a run of the {kind} {name!r}, not of the {self.work.kind} {self.name!r}",
            )
        if name == self.name:
            return self.work
        renamed = copy.copy(self.work)
        renamed.name = name
        return renamed


def _storage_problems(work: Work[Any, Any]) -> Iterator[str | None]:
    yield why_unstorable(work.input_type, f"The input of {work.name!r}")
    yield why_unstorable(work.state_type, f"The state of {work.name!r}")
    checked: list[Any] = []  # Nodes mostly share a few types, and a type need not be hashable.
    for path, part in [*all_parts(work), (work.name, work)]:
        if part.commit != "never" and part.output_type not in checked[-64:]:
            checked.append(part.output_type)
            yield why_unstorable(part.output_type, f"The output of {path!r}")


class _WithState(WrapperWork):
    """Gives a function the state that its `Context[Deps, State]` names."""

    def __init__(self, work: Work[Any, Any]) -> None:
        super().__init__(work)
        fields = fields_of(work.state_type) or {}
        if required := [name for name, field in fields.items() if field.required]:
            raise DefinitionError(
                f"A run starts with an empty {describe(work.state_type)} as its state, "
                f"so give {', '.join(required)} a default."
            )

    async def perform(self, step: Step, value: Any, /) -> Any:
        await open_state(step, self.state_type, class_of(self.state_type) or dict)
        return await self.inner.perform(step, value)
