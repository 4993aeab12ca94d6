"""What a Runner runs."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from adk.report import UNCHECKED
from adk.runner.call_options import stored_form
from adk.runner.entries import plain_messages
from adk.runner.options import StartOptions
from adk.turn_records import MESSAGES_CODEC, input_id
from graphflow.errors import CheckpointMismatchError, DefinitionError, UnstorableValueError
from graphflow.journal.address import escape, step_key
from graphflow.journal.blobs import Blobs
from graphflow.journal.log import RunLog
from graphflow.journal.records import OnChanged, Record
from graphflow.journal.writer import first_records
from graphflow.messages.history import History, as_messages
from graphflow.runtime.core.component import WrapperWork, all_parts
from graphflow.runtime.core.needed_deps import needed_deps, require_deps
from graphflow.runtime.core.root import root_step
from graphflow.runtime.core.run import Run
from graphflow.runtime.core.step import Step, Work
from graphflow.runtime.user_code.functions import as_work
from graphflow.runtime.works.cells import SESSION_CODEC, open_state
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
        # The result commits together with the run's end.
        self.work = (_WithState(work) if has_state else work).copy_with(commit="later")
        self.name, self._needs = work.default_name, needed_deps(work)
        self.inputs = codec_for(substitute(work.input_type, {}))
        self._holds_input = work.holds_input or any(part.holds_input for _, part in all_parts(work))

    def check_deps(self, options: Mapping[str, Any]) -> None:
        """Refuse a call that lacks the deps which the target's functions declare."""
        require_deps(self._needs, options.get("deps"))

    def check_node_paths(self, options: Mapping[str, Any]) -> None:
        """Refuse bad callbacks and call options, before a run is stored with them."""
        if any(by_path := (options.get("callbacks") or (), options.get("options") or ())):
            root_step(Run(), self.work, *by_path)

    def first_records(
        self, value: Any, options: StartOptions, at: int, parent: str | None = None
    ) -> tuple[list[bytes], Blobs]:
        """The records that a new run is stored with, and their blobs."""
        if self.work.kind == "agent" and not isinstance(value, str):
            as_messages(value)  # Its error is clearer than the codec's about what an agent takes.
            if isinstance(value, list):  # A hub gives a placed member a subclass of its own.
                value = list(value)
        session, key = options.get("session"), os.urandom(16).hex()
        is_turn = options.get("conversation_id") is not None
        return first_records(
            self.name,
            self.work.kind,
            list(value) if type(value) is History else value,
            codec=self.inputs,
            at=at,
            conversation_id=options.get("conversation_id"),
            options=stored_form(options.get("options")),
            parent=parent,
            session=SESSION_CODEC.dump(dict(session), "session") if session else None,
            key=key,
            further=list(self._turn_records(value, key, session)) if is_turn else (),
        )

    def _turn_records(
        self, value: Any, key: str, session: Mapping[str, Any] | None
    ) -> Iterator[Record]:
        """What has to be known of the target to read the run's turn, even if it never begins."""
        root = escape(self.name)
        if self._holds_input:
            yield {"type": "input_check", "step": root, "passed": False}
        # A built-in agent's input can be read without the target, and its guards are known.
        is_built_in = self.work.kind == "agent" and (self.work.container or any(self.work.parts()))
        id = input_id(session, step_key(key, root))
        if not is_built_in and (given := plain_messages(value, "user", id)):
            given = [replace(said, metadata={**said.metadata, UNCHECKED: True}) for said in given]
            data = MESSAGES_CODEC.dump(given, "The input")
            yield {"type": "said", "step": f"{root}/before_agent", "value": data}

    def require_name(self, finder: str) -> None:
        """Refuse a default name, for a `finder` that would take any run which has it."""
        if self.work.is_named:
            return
        remedy = (
            f"Give it a name= of its own. If the store has runs of it already, name={self.name!r} "
            "keeps them, as long as nothing else there has that name."
            if self.work.kind in ("agent", "graph")
            else "Put it in a function or a Chain with a name of its own. The runs that are stored "
            f"already are kept by a function whose __name__ is {self.name!r}."
            if self.work.kind == "function"
            else "Put it in a Chain with a name of its own. A plain Runner can still resume the "
            "runs that are stored already."
        )
        raise DefinitionError(
            f"{finder} finds runs by their target's name, and {self.name!r} is only a default, "
            f"which another {self.work.kind} on the same store may have too. {remedy}"
        )

    def is_renamed(self, log: RunLog, on_changed: OnChanged | None) -> bool:
        """Whether this resume declares a rename. Without that, another target's run is refused.

        One word for all steps is not enough, since that says nothing about whose run it is.
        """
        kind = self.work_for(log).kind
        if self.name in log.target_names:
            return False
        if isinstance(on_changed, Mapping) and on_changed.get(log.root_address) == "keep":
            return True
        raise CheckpointMismatchError(
            log.root_address,
            f"it is a run of the {kind} {log.target_names[-1]!r}, not of {self.name!r}",
            f"Resume it with that {kind}.",
            keep=f"go on if the {kind} has only been renamed",
        )

    def work_for(self, log: RunLog) -> Work[Any, Any]:
        """The work for a stored run. Its steps keep their addresses, whatever its name is now."""
        name, kind = log.start["target"], log.start["kind"]
        if kind != self.work.kind:
            raise CheckpointMismatchError(
                log.root_address,
                f"it is a run of the {kind} {name!r}, not of the {self.work.kind} {self.name!r}",
                f"Resume it with that {kind}.",
            )
        return self.work if name == self.name else self.work.copy_with(name=name)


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
