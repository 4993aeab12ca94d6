"""What Chain, Graph and Workflow have in common."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from graphflow.compiler.blueprint import Blueprint, Settings
from graphflow.compiler.problems import calling_site
from graphflow.compose.runnable import Runnable

In = TypeVar("In")
Out = TypeVar("Out")
In_contra = TypeVar("In_contra", contravariant=True)
Out_co = TypeVar("Out_co", covariant=True)


@dataclass(frozen=True)
class Node(Generic[In_contra, Out_co]):
    """A handle on a node. An edge between two handles is checked by mypy and pyright too."""

    name: str


Named = Node[Any, Any] | str
Targets = Iterable[Named] | Mapping[Any, Named]
"""The nodes that a route may name, or the node for each answer that it may give."""


def name_of(node: Named) -> str:
    """A node's name. The compiler reports whatever is neither a handle nor a name."""
    return node.name if isinstance(node, Node) else node


def names_of(nodes: Iterable[Named] | Named) -> list[str]:
    """Several nodes' names. A lone name is one node, not one for each of its letters."""
    return [name_of(nodes)] if isinstance(nodes, str | Node) else [name_of(each) for each in nodes]


def labelled(targets: Targets) -> dict[Any, str]:
    """The target's name for each answer of a route."""
    if isinstance(targets, Mapping):
        return {label: name_of(target) for label, target in targets.items()}
    return {name: name for name in names_of(targets)}


class Builder(ABC, Generic[In_contra, Out_co]):
    """Notes what it is told, and leaves every check to `compile()`."""

    def compile(
        self,
        *,
        strict: bool = False,
        max_steps: int = 10_000,
        interrupt_before: Sequence[Named] = (),
        interrupt_after: Sequence[Named] = (),
    ) -> Runnable[In_contra, Out_co]:
        """Check the wiring. Raises CompileError, which lists every problem.

        `strict` refuses what would need a check at run time. `max_steps` limits how often the
        nodes in loops may run, all together. The interrupts pause a Runner at the named nodes.
        """
        from graphflow.compiler.compile import compile_blueprint  # Agents alone need none of it.

        settings = Settings(
            site=calling_site(),
            strict=strict,
            max_steps=max_steps,
            interrupt_before=names_of(interrupt_before),
            interrupt_after=names_of(interrupt_after),
        )
        return Runnable(compile_blueprint(self._blueprint(), settings))

    @abstractmethod
    def _blueprint(self) -> Blueprint: ...
