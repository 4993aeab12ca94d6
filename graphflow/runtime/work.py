"""What a step does, as the runtime sees it."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable
from typing import TYPE_CHECKING, Any, Generic, TypeVar

if TYPE_CHECKING:
    from graphflow.runtime.step import Step

In_contra = TypeVar("In_contra", contravariant=True)
Out_co = TypeVar("Out_co", covariant=True)


class Work(ABC, Generic[In_contra, Out_co]):
    """One kind of work: a function, a model call, a graph. Each run of it is a step."""

    @abstractmethod
    def perform(self, step: "Step", value: In_contra, /) -> Awaitable[Out_co]:
        """Do the work."""


class Component(ABC, Generic[In_contra, Out_co]):
    """Anything but a plain callable that can be a node, be called, or be run by a Runner."""

    @abstractmethod
    def __work__(self) -> Work[In_contra, Out_co]: ...
