"""Chain: stages in a row."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar, Unpack, overload

from typing_extensions import TypeForm

from graphflow.compiler.blueprint import (
    INFERRED,
    PASS,
    BranchSpec,
    EdgeSpec,
    InputSpec,
    LinkSpec,
    NodeSpec,
)
from graphflow.compiler.problems import Site, calling_site
from graphflow.compose.builder import END, START, Builder, In_contra, Out_co
from graphflow.compose.node_args import (
    Action,
    AnyAction,
    B,
    Deferred,
    ExecutionOptions,
    NodeOptions,
    Simple,
    Takes,
)
from graphflow.errors import DefinitionError
from graphflow.runtime.core.component import Component
from graphflow.runtime.user_code.functions import name_of
from graphflow.typecheck import remember_local_types

T = TypeVar("T")


@dataclass(slots=True)
class _Stage:
    """One call of `then`, `parallel` or `branch`. Chains share their earlier stages."""

    previous: "_Stage | None" = field(repr=False)
    site: Site
    kind: Literal["then", "parallel", "branch"]
    name: str | None
    action: Any
    """The node, or a branch's route."""
    options: Mapping[str, Any]
    arms: Mapping[Any, Any] = field(default_factory=dict)
    into: Any = INFERRED

    def __post_init__(self) -> None:
        for action in (self.action, *self.arms.values()):
            remember_local_types(action)


class Chain(Builder[In_contra, Out_co]):
    """Stages that each take the last one's output. Adding a stage returns a new Chain.

    A node is named after its function, so adding or moving others does not change its address.
    """

    _default_name = "chain"

    def __init__(
        self: "Chain[T, T]",  # pyright: ignore[reportInvalidTypeVarUse]
        input_type: TypeForm[T],
        /,
        *,
        name: str | None = None,
        state: Callable[[], Any] | None = None,
        outer_state: TypeForm[Any] | None = None,
    ) -> None:
        super().__init__(name, state, outer_state)
        self._start = NodeSpec(calling_site(), START, declared=input_type)
        self._last: _Stage | None = None

    # fmt: off
    @overload
    def then(self, action: Component[Out_co, B], /, *, name: str | None = None, **options: Unpack[ExecutionOptions]) -> "Chain[In_contra, B]": ...  # noqa: E501
    @overload
    def then(self, action: Callable[[Out_co], Deferred[B]], /, *, name: str | None = None, **options: Unpack[ExecutionOptions]) -> "Chain[In_contra, B]": ...  # noqa: E501
    @overload
    def then(self, action: Callable[[Out_co], B], /, *, name: str | None = None, **options: Unpack[ExecutionOptions]) -> "Chain[In_contra, B]": ...  # noqa: E501
    @overload
    def then(self, action: Takes[Out_co, Deferred[B]], /, *, name: str | None = None, **options: Unpack[ExecutionOptions]) -> "Chain[In_contra, B]": ...  # noqa: E501
    @overload
    def then(self, action: Takes[Out_co, B], /, *, name: str | None = None, **options: Unpack[ExecutionOptions]) -> "Chain[In_contra, B]": ...  # noqa: E501
    @overload
    def then(self, action: AnyAction, /, *, name: str | None = None, input_key: str, **options: Any) -> "Chain[In_contra, Any]": ...  # noqa: E501
    @overload
    def then(self, action: AnyAction, /, *, name: str | None = None, pre: Callable[[Out_co, Any], Any], **options: Any) -> "Chain[In_contra, Any]": ...  # noqa: E501
    @overload
    def then(self, action: Simple[Out_co, Any], /, *, name: str | None = None, **options: Unpack[NodeOptions]) -> "Chain[In_contra, Any]": ...  # noqa: E501
    @overload
    def then(self, action: Action[Out_co], /, *, name: str | None = None, **options: Unpack[NodeOptions]) -> "Chain[In_contra, Any]": ...  # noqa: E501
    # fmt: on
    def then(self, action: Any, /, *, name: str | None = None, **options: Any) -> "Chain[Any, Any]":
        """Add a function or a component."""
        if name is not None and not (isinstance(name, str) and name):
            raise DefinitionError(f"name= takes some text, not {name!r}.")
        return self._with(_Stage(self._last, calling_site(), "then", name, action, options))

    # fmt: off
    @overload
    def parallel(self, arms: Mapping[str, Simple[Out_co, Any]], /, **options: Unpack[ExecutionOptions]) -> "Chain[In_contra, dict[str, Any]]": ...  # noqa: E501
    @overload
    def parallel(self, arms: Mapping[str, Action[Out_co]], /, **options: Unpack[ExecutionOptions]) -> "Chain[In_contra, dict[str, Any]]": ...  # noqa: E501
    @overload
    def parallel(self, arms: Mapping[str, Simple[Out_co, Any]], /, *, into: type[T], **options: Unpack[ExecutionOptions]) -> "Chain[In_contra, T]": ...  # noqa: E501
    @overload
    def parallel(self, arms: Mapping[str, Action[Out_co]], /, *, into: type[T], **options: Unpack[ExecutionOptions]) -> "Chain[In_contra, T]": ...  # noqa: E501
    # fmt: on
    def parallel(
        self, arms: Mapping[str, Any], /, *, into: Any = INFERRED, **options: Any
    ) -> "Chain[Any, Any]":
        """Run the arms side by side, each with the options. Their outputs make a dict by key.

        With `into`, they are the fields of that model, dataclass or TypedDict.
        """
        site, arms = calling_site(), _arms(arms)
        return self._with(_Stage(self._last, site, "parallel", None, PASS, options, arms, into))

    # fmt: off
    @overload
    def branch(self, route: Simple[Out_co, Any], arms: Mapping[Any, Component[Out_co, B] | Callable[[Out_co], Deferred[B]]], /, **options: Unpack[ExecutionOptions]) -> "Chain[In_contra, B]": ...  # noqa: E501
    @overload
    def branch(self, route: Simple[Out_co, Any], arms: Mapping[Any, Simple[Out_co, Any]], /, **options: Unpack[ExecutionOptions]) -> "Chain[In_contra, Any]": ...  # noqa: E501
    @overload
    def branch(self, route: Action[Out_co], arms: Mapping[Any, Component[Out_co, B] | Takes[Out_co, Deferred[B]]], /, **options: Unpack[ExecutionOptions]) -> "Chain[In_contra, B]": ...  # noqa: E501
    @overload
    def branch(self, route: Action[Out_co], arms: Mapping[Any, Action[Out_co]], /, **options: Unpack[ExecutionOptions]) -> "Chain[In_contra, Any]": ...  # noqa: E501
    # fmt: on
    def branch(self, route: Any, arms: Mapping[Any, Any], /, **options: Any) -> "Chain[Any, Any]":
        """Run the arm whose key `route` returns, with the options."""
        site = calling_site()
        return self._with(_Stage(self._last, site, "branch", None, route, options, _arms(arms)))

    def _with(self, stage: _Stage) -> "Chain[Any, Any]":
        chain = object.__new__(type(self))
        vars(chain).update(vars(self), _last=stage)
        return chain

    def _wiring(self) -> tuple[list[NodeSpec], list[LinkSpec]]:
        stages, stage = [], self._last
        while stage is not None:
            stages.append(stage)
            stage = stage.previous
        site = stages[0].site if stages else self._start.site
        wiring = _ChainWiring([self._start, NodeSpec(site, END)], (stage.name for stage in stages))
        for stage in reversed(stages):
            getattr(wiring, stage.kind)(stage)
        wiring.lead_to(site, [END])
        return wiring.nodes, wiring.links


class _ChainWiring:
    """Turns a chain's stages into nodes and links."""

    def __init__(self, ends: list[NodeSpec], given_names: Iterable[str | None]) -> None:
        self.nodes = ends
        self.links: list[LinkSpec] = []
        self._last_nodes: list[str] = [START]
        self._taken = {START, END, *given_names}
        self._placed: set[str] = {START, END}
        self._uses: Counter[str] = Counter()

    def then(self, stage: _Stage) -> None:
        name = self._new_name(_default_name(stage.action)) if stage.name is None else stage.name
        if name in self._placed:
            # Leave a duplicate for the compiler to report, and wire the stage under a new name.
            # Wiring the old name twice would make a loop, and a second, misleading problem.
            self.nodes.append(NodeSpec(stage.site, name))
            name = self._new_name(name)
        self._placed.add(name)
        self._append(NodeSpec(stage.site, name, stage.action, stage.options))

    def parallel(self, stage: _Stage) -> None:
        site, keyed = stage.site, stage.into is INFERRED
        if len(self._last_nodes) > 1:
            self._append(NodeSpec(site, self._new_name("fork")))
        names = {key: self._new_name(str(key)) for key in stage.arms}
        for key, name in names.items():
            options = {**stage.options, "output_key": key} if keyed else stage.options
            self.nodes.append(NodeSpec(site, name, stage.arms[key], options))
        self.lead_to(site, list(names.values()))
        inputs = None if keyed else [InputSpec(site, name, key, "") for key, name in names.items()]
        self._append(NodeSpec(site, self._new_name("join"), declared=stage.into, inputs=inputs))

    def branch(self, stage: _Stage) -> None:
        # The route gets a pass-through node of its own, so that its address does not depend on
        # the name of the stage before it.
        site, source = stage.site, self._new_name(_default_name(stage.action))
        self._append(NodeSpec(site, source))
        names = {
            key: self._new_name(key if isinstance(key, str) else _default_name(arm))
            for key, arm in stage.arms.items()
        }
        self.nodes += [NodeSpec(site, names[key], stage.arms[key], stage.options) for key in names]
        inline = stage.options.get("inline", False)
        self.links.append(BranchSpec(site, source, names, stage.action, inline))
        self._last_nodes = list(names.values()) or [source]

    def lead_to(self, site: Site, names: list[str]) -> None:
        self.links += [
            EdgeSpec(site, source, name) for source in self._last_nodes for name in names
        ]
        self._last_nodes = names

    def _append(self, node: NodeSpec) -> None:
        self.nodes.append(node)
        self.lead_to(node.site, [node.name])

    def _new_name(self, wanted: str) -> str:
        name = wanted = str.__str__(wanted)  # For a member of a str enum, this is its value.
        while name in self._taken:
            self._uses[wanted] += 1
            name = f"{wanted}_{self._uses[wanted] + 1}"
        self._taken.add(name)
        return name


def _arms(arms: Mapping[Any, Any]) -> dict[Any, Any]:
    if not isinstance(arms, Mapping) or not arms:
        raise DefinitionError(f"The arms are a dict of one or more nodes by key, not {arms!r}.")
    return {**arms}


def _default_name(action: Any) -> str:
    return action.__work__().default_name if isinstance(action, Component) else name_of(action)
