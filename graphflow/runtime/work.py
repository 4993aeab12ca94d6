"""What a step does, as the runtime sees it."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar, Union

from graphflow.errors import InvalidValueError
from graphflow.messages.chunks import Chunks, Concat, concat
from graphflow.typecheck import substitute
from graphflow.values.codec import Codec, codec_for

if TYPE_CHECKING:
    from graphflow.runtime.past import Past
    from graphflow.runtime.step import Step

In_contra = TypeVar("In_contra", contravariant=True)
Out_co = TypeVar("Out_co", covariant=True)
Commit = Literal["now", "later", "never"]


class Work(ABC, Generic[In_contra, Out_co]):
    """One kind of work: a function, a model call, a graph. Each run of it is a step."""

    kind = "node"
    name = "step"
    details: Mapping[str, Any] = {}
    """Facts for observers, such as a model's provider."""

    input_type: Any = Any
    output_type: Any = Any
    """For a stream, each of these two is the type of one chunk."""
    state_type: Any = Any
    takes_stream = False
    streams = False
    concat: Concat | None = None

    commit: Commit = "now"
    """When the result is committed. "later" is for results that replaying the step's children
    would give again, so that they can share the next commit."""
    observed = True
    container = False
    """It runs only our own code around its children, so entering it again repeats nothing."""
    reruns = False
    """`Runner.check(rerun=True)` runs it again and compares the result."""

    @abstractmethod
    def perform(self, step: "Step", value: In_contra, /) -> Awaitable[Out_co]:
        """Do the work."""

    @property
    def default_name(self) -> str:
        """Its steps' name when the user gives none. Another model must not change an address."""
        return "model" if self.kind == "model" else self.name

    def imitate(self, inner: "Work[Any, Any]") -> None:
        """Look, to the compiler and the runtime, like the work that this one wraps."""
        for trait in _TRAITS:
            setattr(self, trait, getattr(inner, trait))

    @cached_property
    def codec(self) -> Codec:
        """Stores the results."""
        result_type = substitute(self.output_type, {})
        if self.streams:
            result_type = Union[result_type, Chunks[result_type]]  # type: ignore[valid-type]  # noqa: UP007
        return codec_for(result_type)

    def join(self, chunks: list[Any]) -> Any:
        """Make one value of the chunks that this work streamed."""
        return self.concat(chunks) if self.concat else concat(chunks, self.output_type)

    def result_of(self, chunks: list[Any]) -> Any:
        """The step's result for a finished stream: one value, if the chunks join."""
        try:
            return self.join(chunks)
        except InvalidValueError:
            return Chunks(chunks)

    def value_of(self, result: Any) -> Any:
        """The step's result for a caller that cannot take a stream."""
        return self.join(result.chunks) if type(result) is Chunks else result

    def parts(self) -> Iterator[tuple[str, "Work[Any, Any]"]]:
        """The named steps that this work is known to consist of."""
        return iter(())

    def input_problem(self, source_type: Any) -> str | None:
        """Say why values of a type that fits `input_type` would still not do."""
        return None

    def verify(self, address: str, past: "Past") -> None:
        """Raise CheckpointMismatchError if it is clear beforehand that `past` cannot go on."""


_TRAITS = [
    name
    for name, default in vars(Work).items()
    if not name.startswith("_") and not hasattr(default, "__get__")
]


class Component(ABC, Generic[In_contra, Out_co]):
    """Anything but a plain callable that can be a node, be called, or be run by a Runner."""

    @abstractmethod
    def __work__(self) -> Work[In_contra, Out_co]: ...
