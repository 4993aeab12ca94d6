"""The interrupts of `interrupt_before=` and `interrupt_after=`, and the edits that answer them.

The interrupt's step stores the answer as it was given. A second step applies it, since the state's
lock may have to be waited for, and nothing may come between taking an answer and recording it.
If the state has changed in between so that the edit no longer applies, none of the answer is used,
and a new interrupt asks again.
"""

from contextlib import closing
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import PydanticUserError, ValidationError
from typing_extensions import TypedDict

from graphflow.errors import InvalidValueError
from graphflow.journal.address import AFTER, BEFORE, escape, numbered, unnumbered
from graphflow.journal.interrupts import interrupt_of
from graphflow.journal.replay_tree import ReplayNode
from graphflow.messages.chunks import Chunks, can_concat, has_required_key
from graphflow.runtime.core.scope import RepliesHeld
from graphflow.runtime.core.step import Step, Work
from graphflow.runtime.signals import Paused
from graphflow.runtime.streams.readers import Stream, as_stream
from graphflow.runtime.works.cells import load_cell, state_of, update_cell
from graphflow.runtime.works.interrupts import InterruptWork
from graphflow.scheduler.stages import StageContext
from graphflow.typecheck import substitute, type_adapter, union
from graphflow.values.classes import register_own_types
from graphflow.values.codec import codec_for
from graphflow.values.copying import copy_data
from graphflow.values.delta import Data
from graphflow.values.display import to_display_json
from graphflow.values.edits import EditJsonSchema, Editor
from graphflow.values.parts import walk
from graphflow.values.sent import Sent

_GO_ON: Any = Literal[True] | None
_EDIT = ":edit"
"""Followed by "-" and an interrupt's name, it names the step that applies the answer. Stored."""


@dataclass(frozen=True)
class _Refused:
    """The result of an edit that could not be applied after all."""

    edit_refused: str


register_own_types(EditRefused=_Refused)


@dataclass(frozen=True, slots=True)
class InterruptStage:
    """Pauses the run before or after a node.

    If a deploy has added the interrupt, a stored run that is already past it does not pause there.
    """

    node: str
    side: Literal["before", "after"]
    neighbour: str | None
    """The name of the node's first step for "before", or its last for "after", if it has any."""
    value_type: Any
    is_stream: bool
    """The node takes or gives chunks, so records count as a list."""

    @property
    def name(self) -> str:
        """The name of its step."""
        return escape(self.node) + (BEFORE if self.side == "before" else AFTER)

    async def run(self, context: StageContext, value: Any, /) -> Any:
        await context.settle(value)
        graph = context.step
        editable = _Editable(graph, value, substitute(self.value_type, {}), self.is_stream)
        step = graph.child(self.name, _NodeInterruptWork(editable))
        if not step.replay.asked and self._was_passed(graph):
            return value
        place: dict[str, str] = {self.side: self.node}
        while True:
            answer = await context.execute(step, place)
            if not isinstance(answer, dict):
                return value
            apply = graph.child(f"{_EDIT}-{self.name}", _EditWork(editable, _info_of(step)))
            new = await context.execute(apply, answer)
            if not isinstance(new, _Refused):
                break
            place = {**place, "refused": new.edit_refused}
            step = graph.child(self.name, _NodeInterruptWork(editable))
        if "value" not in answer:
            return value
        if context.sources is not None:
            context.sources.note_edit(self.node, apply)
        if isinstance(value, Stream):
            value.close()
        return as_stream(Chunks(new)) if editable.is_in_chunks else new

    def _was_passed(self, graph: Step) -> bool:
        """Whether the stored run went past this place without pausing."""
        if self.neighbour is None:
            return False
        steps, count = graph.replay.node.children, graph.count(self.neighbour)
        if self.side == "before":
            upcoming = steps.get(numbered(self.neighbour, count + 1))
            return upcoming is not None and upcoming.stored
        # A "gated" result means that the interrupt was there, and a crash came before it opened.
        last = steps.get(numbered(self.neighbour, count))
        return last is not None and last.outcome is not None and "gated" not in last.outcome


def holds_an_edit(name: str, stored: ReplayNode) -> bool:
    """Whether a graph's stored step is such an interrupt, and its answer was an edit."""
    is_interrupt = unnumbered(name).endswith((BEFORE, AFTER)) and not name.startswith(f"{_EDIT}-")
    return is_interrupt and isinstance(dict(stored.outcome or {}).get("value"), dict)


class _Editable:
    """The value and the state at one interrupt. Chunks that do not join count as a list."""

    def __init__(self, graph: Step, value: Any, value_type: Any, is_stream: bool) -> None:
        self._graph = graph
        if is_stream and (has_required_key(value_type) or not can_concat(value_type)):
            with closing(as_stream(value).copy()) as stream:  # A list, even if there is only one.
                value = Chunks(list(stream.arrived()))
        elif isinstance(value, Stream):
            with closing(value.copy()) as stream:
                try:
                    value = stream.joined()
                except InvalidValueError:
                    value = Chunks(list(stream.arrived()))
        self.is_in_chunks = type(value) is Chunks
        self.value = value.chunks if self.is_in_chunks else value
        self.types = {"value": list[value_type] if self.is_in_chunks else value_type}
        if (cell := graph.scope.state) is not None and cell.codec is not None:
            self.types["state"] = cell.codec.declared
        self.inferred_types = [*self.types.values(), *dict.fromkeys(map(type, walk(self.value)))]

    def now(self) -> dict[str, Any]:
        """The parts that a person is shown and may edit, as they are now."""
        graph, parts = self._graph, {"value": self.value}
        if any(isinstance(option, RepliesHeld) for option in graph.scope.options):
            return {}
        if "state" in self.types:
            cell = state_of(graph)
            parts["state"] = load_cell(cell, graph.run.cells.latest(cell.key), graph.address)
        return parts

    def edited(self, editor: Editor, name: str, old: Any, edit: Any, info: dict[str, Data]) -> Any:
        """One part with an edit of what `info` showed of it. Raises ValueError."""
        shown, edit = info.get(name, to_display_json(old)), copy_data(edit)
        if name == "state" and type(edit) is dict and type(shown) is dict:
            edit = shown | edit  # Even in a plain dict, the keys of a state are its fields.
        return editor.edited(old, shown, edit, self.types[name], name)


class _NodeInterruptWork(InterruptWork):
    """Shows the value and the state. Its answer is True, or a dict with edits of them."""

    _is_stale = False

    def __init__(self, editable: _Editable) -> None:
        super().__init__("input", _GO_ON | dict[str, Any], check=self._check_edit, for_user=False)
        self._editable, self.inferred_types = editable, editable.inferred_types

    async def perform(self, step: Step, place: dict[str, str], /) -> Any:
        self._step, self._is_stale = step, False
        try:
            return await super().perform(step, self._info(place))
        except Paused:
            asked, durability = step.replay.asked, step.run.durability
            if not (self._is_stale and asked and durability):
                raise
        asked = {**asked, "info": codec_for(Any).dump(self._info(place))}
        step.append(asked)
        durability.note_asked(asked)
        await step.commit()
        raise Paused([interrupt_of(asked)])

    def accept(self, sent: Sent) -> Any:
        try:
            return super().accept(sent)
        except ValidationError:
            raise ValueError(
                'it is not True, or a dict with a "value", a "state" or both'
            ) from None

    def schema(self) -> dict[str, Any]:
        types = {name: self._editable.types[name] for name in self._editable.now()}
        parts = {name: tp if _has_schema(tp) else Any for name, tp in types.items()}
        make: Any = TypedDict
        return _schema_of(_GO_ON | make("NodeEdit", parts, total=False, closed=True))

    def _info(self, place: dict[str, str]) -> dict[str, Data]:
        return {**place, **to_display_json(self._editable.now())}

    def _check_edit(self, answer: Any) -> None:
        if not isinstance(answer, dict):
            return
        editable, parts, info = self._editable, self._editable.now(), _info_of(self._step)
        if unknown := answer.keys() - parts.keys():
            raise ValueError(f"there is no {min(unknown)!r:.80} to edit here")
        for name, edit in answer.items():
            new = editable.edited(Editor(self._refuse_stale), name, parts[name], edit, info)
            codec = (
                state_of(self._step).codec if name == "state" else _EditWork(editable, info).codec
            )
            if codec is not None:
                codec.dump(new, name)

    def _refuse_stale(self, path: str) -> None:
        self._is_stale = True
        _refuse_conflict(path)


class _EditWork(Work[dict[str, Any], Any]):
    """Stores the edited state, and returns the edited value if there is one."""

    kind = "update"
    observed = False
    reaches_context = False

    def __init__(self, editable: _Editable, info: dict[str, Data]) -> None:
        self._editable, self._info, self.inferred_types = editable, info, editable.inferred_types
        self.output_type = union([editable.types["value"], _Refused, None])

    async def perform(self, step: Step, answer: dict[str, Any], /) -> Any:
        async def edit(name: str, old: Any) -> Any:
            editor = Editor(_refuse_conflict)
            return self._editable.edited(editor, name, old, answer[name], self._info)

        try:
            new = await edit("value", self._editable.value) if "value" in answer else None
            if "state" in answer:
                await update_cell(step, state_of(step), lambda state: edit("state", state))
        except ValueError as error:
            return _Refused(f"The last answer was not used: {error}.")
        return new


def _refuse_conflict(path: str) -> None:
    raise ValueError(f"a node or another answer has changed {path}, which is now shown anew")


def _info_of(step: Step) -> dict[str, Data]:
    return dict(interrupt_of(step.replay.asked).info) if step.replay.asked else {}


def _schema_of(tp: Any) -> dict[str, Any]:
    return type_adapter(tp).json_schema(mode="serialization", schema_generator=EditJsonSchema)


def _has_schema(tp: Any) -> bool:
    try:
        _schema_of(tp)
    except PydanticUserError:
        return False
    return True
