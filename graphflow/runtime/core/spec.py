"""What a work declares about itself, which can be read without running a step."""

import copy
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, Literal, Self, Union

from graphflow.errors import InvalidValueError
from graphflow.journal.records import (
    InterruptKind,
)
from graphflow.messages.chunks import Chunks, Concat, chunk_type_of, concat
from graphflow.typecheck import describe, misfit, substitute
from graphflow.values.classes import classes_admitted_by
from graphflow.values.codec import Codec, codec_for

StepKind = (
    Literal["graph", "node", "route", "function", "step", "group", "update"]
    | Literal[
        "agent", "hook", "model", "tool", "retriever", "indexer", "reply", "result", "attempt"
    ]
    | InterruptKind
)
"""These words are stored, and callbacks see them."""
Commit = Literal["now", "later", "never"]


class WorkSpec:
    """A work's name and types, how its results are stored, and how its steps replay."""

    kind: StepKind = "node"
    name = "step"
    is_named = False
    """The user chose its name. A default one is shared by other applications' works."""
    details: Mapping[str, Any] = {}
    """Facts for callbacks, such as a model's provider."""
    fn: Callable[..., Any] | None = None
    """The user's function that it consists of, if any. A rehearsal may not run that."""

    input_type: Any = Any
    output_type: Any = Any
    """For a stream, each of these two is the type of one chunk."""
    inferred_types: Sequence[Any] = ()
    """Where `output_type` says `Any`, the classes in these types are stored as if registered."""
    state_type: Any = Any
    deps_types: tuple[Any, ...] = ()
    """What its own functions declare as their deps. Those of its parts are not included."""
    takes_stream = False
    streams = False
    concat: Concat | None = None
    output_keys: frozenset[str] = frozenset()
    """The keys under which its chunks may hold those of other streams."""

    commit: Commit = "now"
    """When the result is stored: before the step returns, with the next commit, or not at all.
    "later" is safe for a result that replaying the step's children would give again."""
    observed = True
    """Callbacks and events report its steps."""
    container = False
    """It runs only Graphflow's code around its children, so entering it again repeats nothing."""
    reruns = False
    """`Runner.check(rerun=True)` runs it again and compares the result."""
    reaches_context = True
    """Users' code in or beneath it may get a Context, and with that an idempotency key."""
    harmless_to_repeat = False
    """If its stored step had another input, a new one runs, and nobody has to choose that."""
    is_idempotent = False
    """Its user has said outright that the effects in and beneath it may be repeated."""
    holds_input = False
    """It may refuse or replace its input, which must not be passed on until it has checked it."""
    fans_out = False
    """Its children are matched to their inputs one by one, so the step as a whole need not be."""

    @property
    def default_name(self) -> str:
        """Its steps' name when the user gives none. Changing a model must not change addresses."""
        return "model" if self.kind == "model" else self.name

    def shown_input(self, value: Any) -> Any:
        """A step's input as events and recordings have it."""
        return value

    def copy_with(self, *, name: str | None = None, commit: Commit | None = None) -> Self:
        """A copy that differs in these declarations. The original may be in use elsewhere."""
        changed = copy.copy(self)
        changed.name, changed.commit = name or self.name, commit or self.commit
        return changed

    @cached_property
    def codec(self) -> Codec:
        """Stores the results."""
        result_type = substitute(self.output_type, {})
        if self.streams:
            chunks = Chunks[self.chunk_codec.declared]  # type: ignore[name-defined]
            result_type = Union[result_type, chunks]  # noqa: UP007
        return codec_for(result_type, self._inferred_classes)

    @cached_property
    def chunk_codec(self) -> Codec:
        """Stores single chunks."""
        chunk_type = substitute(self.output_type, {})
        chunk_type = chunk_type_of(chunk_type) if self.kind == "graph" else chunk_type
        return codec_for(chunk_type, self._inferred_classes)

    @property
    def _inferred_classes(self) -> tuple[type, ...]:
        return classes_admitted_by(self.inferred_types) if self.inferred_types else ()

    def join(self, chunks: list[Any]) -> Any:
        """Make one value of the chunks that this work streamed."""
        if self.concat is not None:
            if (joined := self.concat(chunks)) is None:
                require_result(getattr(self.concat, "__name__", "concat"), self.output_type)
            return joined
        return concat(chunks, self.output_type, self.output_keys)

    def result_of(self, chunks: list[Any]) -> Any:
        """The step's result for a finished stream: one value, if the chunks join."""
        try:
            return self.join(chunks)
        except InvalidValueError:
            return Chunks(chunks)

    def value_of(self, result: Any) -> Any:
        """The step's result for a caller that cannot take a stream."""
        return self.join(result.chunks) if type(result) is Chunks else result

    def input_problem(self, source_type: Any) -> str | None:
        """Say why values of a type that fits `input_type` would still not do."""
        return None


def require_result(name: str, declared: Any) -> None:
    """Raise for a function that has returned None, unless its type allows that."""
    if misfit(None, declared):
        raise InvalidValueError(
            f"{name}() returned None, but is declared to return {describe(declared)}. "
            "Add the missing return, or allow None in the annotation."
        )
