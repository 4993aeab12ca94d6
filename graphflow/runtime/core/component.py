"""Objects that hand the runtime a Work, and works that are made of others."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any, Generic

from graphflow.journal.replay_tree import ReplayNode
from graphflow.runtime.core.step import In_contra, Out_co, Step, Work


class Component(ABC, Generic[In_contra, Out_co]):
    """Anything but a plain callable that can be a node, be called, or be run by a Runner."""

    @abstractmethod
    def __work__(self) -> Work[In_contra, Out_co]: ...

    def __step_input__(self) -> None:
        """A component is configuration, even if it is a dataclass."""


class WrapperWork(Work[Any, Any]):
    """Does something around `inner`, in the same step, and looks like it in every other way."""

    def __init__(self, inner: Work[Any, Any]) -> None:
        self.inner = inner
        self.kind, self.name, self.details = inner.kind, inner.name, inner.details
        self.is_named, self.helpers = inner.is_named, inner.helpers
        self.input_type, self.output_type = inner.input_type, inner.output_type
        self.state_type, self.concat = inner.state_type, inner.concat
        self.takes_stream, self.streams = inner.takes_stream, inner.streams
        self.output_keys, self.deps_types = inner.output_keys, inner.deps_types
        self.commit, self.observed = inner.commit, inner.observed
        self.container, self.reruns = inner.container, inner.reruns
        self.reaches_context = inner.reaches_context
        self.harmless_to_repeat = inner.harmless_to_repeat

    def parts(self) -> Iterator[tuple[str, Work[Any, Any]]]:
        return self.inner.parts()

    def callees(self) -> Iterator[tuple[str, str, Work[Any, Any]]]:
        return self.inner.callees()

    def observed_as(self, step: Step) -> tuple[str, Mapping[str, Any]] | None:
        return self.inner.observed_as(step)

    def definition(self) -> object:
        return self.inner.definition()

    def input_problem(self, source_type: Any) -> str | None:
        return self.inner.input_problem(source_type)

    def verify(self, address: str, stored: ReplayNode) -> None:
        self.inner.verify(address, stored)

    def preflight(self, step: Step, value: Any) -> None:
        self.inner.preflight(step, value)

    def restore_moved(self, step: Step, value: Any, moved: Mapping[str, int | None]) -> None:
        self.inner.restore_moved(step, value, moved)


def unwrapped(work: Work[Any, Any]) -> Work[Any, Any]:
    """A work without its policies and other wrappers."""
    while isinstance(work, WrapperWork):
        work = work.inner
    return work


def all_parts(work: Work[Any, Any], prefix: str = "") -> Iterator[tuple[str, Work[Any, Any]]]:
    """Yield the path and the work of each node, nested ones too."""
    for name, part in work.parts():
        yield prefix + name, part
        yield from all_parts(part, f"{prefix}{name}/")


def node_paths(work: Work[Any, Any]) -> dict[str, str]:
    """Each path that callbacks and options can be aimed at, with its address beneath the work.

    The two differ only from an agent's tool on, since "clerk" is at `tools/clerk/run/clerk`.
    """
    paths = {}
    for name, address, part in (*((n, n, part) for n, part in work.parts()), *work.callees()):
        paths[name] = address
        for path, beneath in node_paths(part).items():
            paths[f"{name}/{path}"] = f"{address}/{beneath}"
    return paths
