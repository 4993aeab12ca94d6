"""Graph: nodes, edges, branches and loops."""

from collections.abc import Callable
from typing import Any, TypeVar, Unpack, overload

from typing_extensions import TypeForm

from graphflow.compiler.blueprint import PASS, BranchSpec, EdgeSpec, LinkSpec, NodeSpec
from graphflow.compiler.problems import calling_site
from graphflow.compose.builder import (
    END,
    START,
    Builder,
    In,
    Node,
    NodeRef,
    Out,
    Targets,
    name_of,
    targets_by_answer,
)
from graphflow.compose.node_args import (
    A,
    Action,
    AnyAction,
    B,
    DataOptions,
    Deferred,
    ExecutionOptions,
    NodeOptions,
    OfStream,
    OfValue,
    Simple,
    Untyped,
)
from graphflow.runtime.core.component import Component
from graphflow.typecheck import remember_local_types

T = TypeVar("T")


class Graph(Builder[In, Out]):
    """Nodes joined by edges and branches, which may fork, join and loop.

    `state` makes each run's state: a class or a function. A graph that shares the state of one
    around it declares that as `outer_state`. `merge` joins values that reach END together.
    """

    _default_name = "graph"

    def __init__(
        self,
        input_type: TypeForm[In],
        output_type: TypeForm[Out],
        /,
        *,
        name: str | None = None,
        state: Callable[[], Any] | None = None,
        outer_state: TypeForm[Any] | None = None,
        merge: Callable[[Any], Out] | None = None,
    ) -> None:
        site = calling_site()
        super().__init__(name, state, outer_state)
        self._nodes = [
            NodeSpec(site, START, declared=input_type),
            NodeSpec(site, END, options={"merge": merge}, declared=output_type),
        ]
        self._links: list[LinkSpec] = []

    # fmt: off
    @overload
    def add_node(self, name: str, action: Component[A, B], /, **options: Unpack[ExecutionOptions]) -> Node[A, B]: ...  # noqa: E501
    @overload
    def add_node(self, name: str, action: Untyped, /, **options: Unpack[NodeOptions]) -> Node[Any, Any]: ...  # noqa: E501
    @overload
    def add_node(self, name: str, action: OfStream[A, Deferred[B]], /, **options: Unpack[ExecutionOptions]) -> Node[A, B]: ...  # noqa: E501
    @overload
    def add_node(self, name: str, action: OfValue[A, Deferred[B]], /, **options: Unpack[ExecutionOptions]) -> Node[A, B]: ...  # noqa: E501
    @overload
    def add_node(self, name: str, action: OfValue[A, B], /, **options: Unpack[ExecutionOptions]) -> Node[A, B]: ...  # noqa: E501
    @overload
    def add_node(self, name: str, action: AnyAction, /, **options: Unpack[NodeOptions]) -> Node[Any, Any]: ...  # noqa: E501
    # fmt: on
    def add_node(self, name: str, action: Any, /, **options: Any) -> Node[Any, Any]:
        """Add a function or a component as a node."""
        remember_local_types(action)
        self._nodes.append(NodeSpec(calling_site(), name, action, options))
        return Node(name)

    def add_passthrough(self, name: str, /, **options: Unpack[DataOptions]) -> Node[Any, Any]:
        """Add a node that hands on what it gets, streams too, and takes its type from that."""
        self._nodes.append(NodeSpec(calling_site(), name, PASS, options))
        return Node(name)

    def add_edge(self, source: Node[Any, T] | str, target: Node[T, Any] | str, /) -> None:
        """Send every output of `source` to `target`."""
        self._links.append(EdgeSpec(calling_site(), name_of(source), name_of(target)))

    # fmt: off
    @overload
    def add_branch(self, source: Node[Any, T], route: Simple[T, Any], targets: Targets, /, *, inline: bool = False) -> None: ...  # noqa: E501
    @overload
    def add_branch(self, source: Node[Any, T], route: Action[T], targets: Targets, /, *, inline: bool = False) -> None: ...  # noqa: E501
    @overload
    def add_branch(self, source: str, route: AnyAction, targets: Targets, /, *, inline: bool = False) -> None: ...  # noqa: E501
    # fmt: on
    def add_branch(
        self, source: NodeRef, route: Any, targets: Targets, /, *, inline: bool = False
    ) -> None:
        """Send each output of `source` to the target that `route` picks for it.

        A route that is annotated to return a set picks several. One that takes an AsyncIterator
        can decide from the first chunks, and its target still gets them all.
        """
        self._links.append(
            BranchSpec(calling_site(), name_of(source), targets_by_answer(targets), route, inline)
        )

    def _wiring(self) -> tuple[list[NodeSpec], list[LinkSpec]]:
        return self._nodes, self._links
