"""Workflow: nodes whose inputs are mapped field by field."""

from collections.abc import Callable, Mapping
from typing import Any, Self, Unpack

from typing_extensions import TypeForm

from graphflow.compiler.blueprint import BranchSpec, EdgeSpec, InputSpec, LinkSpec, NodeSpec
from graphflow.compiler.problems import Site, calling_site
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
from graphflow.compose.node_args import AnyAction, WorkflowNodeOptions
from graphflow.errors import DefinitionError
from graphflow.typecheck import remember_local_types

Origin = str | Callable[[Any], Any]
"""A dotted path into a node's output, where "" is all of it, or a function of that output."""


class WorkflowNode(Node[Any, Any]):
    """A node of a Workflow, which says where its input comes from and what it waits for."""

    def __init__(self, spec: NodeSpec, runs_after: list[tuple[str, Site]]) -> None:
        super().__init__(spec.name)
        self._inputs: list[InputSpec] = []
        spec.inputs = self._inputs
        self._runs_after = runs_after

    def add_input(
        self,
        source: NodeRef,
        fields: Mapping[str, Origin] | Origin = "",
        /,
        *,
        data_only: bool = False,
    ) -> Self:
        """Run after `source`, and take its output, one part of it, or `{own field: its part}`.

        With `data_only`, `source` has no say in whether this node runs.
        """
        site, name = calling_site(), name_of(source)
        for target, origin in (fields if isinstance(fields, Mapping) else {"": fields}).items():
            self._inputs.append(InputSpec(site, name, _path(target), origin))
        if not data_only:
            self._runs_after.append((name, site))
        return self

    def add_static(self, fields: Mapping[str, Any], /) -> Self:
        """Fill fields of the input with values that are the same in every run."""
        if not isinstance(fields, Mapping):
            raise DefinitionError(f"add_static() takes {{field: value}}, not {fields!r:.80}.")
        site = calling_site()
        self._inputs += [
            InputSpec(site, None, _path(path), value) for path, value in fields.items()
        ]
        return self

    def after(self, *sources: NodeRef) -> Self:
        """Run after these nodes, without taking their outputs."""
        site = calling_site()
        self._runs_after += [(name_of(source), site) for source in sources]
        return self


class Workflow(Builder[In, Out]):
    """Nodes that each build their input from the outputs of others. It cannot loop.

    A node runs once all that it waits for has run or been skipped, if any of that has run.
    """

    _is_workflow = True
    _default_name = "workflow"

    def __init__(
        self,
        input_type: TypeForm[In],
        output_type: TypeForm[Out],
        /,
        *,
        name: str | None = None,
        state: Callable[[], Any] | None = None,
        outer_state: TypeForm[Any] | None = None,
    ) -> None:
        site = calling_site()
        super().__init__(name, state, outer_state)
        self._start = NodeSpec(site, START, declared=input_type)
        self._nodes: list[tuple[NodeSpec, list[tuple[str, Site]]]] = []
        """Each node with the sources that it runs after, which its WorkflowNode fills in."""
        self._branches: list[BranchSpec] = []
        self.end = self._add(NodeSpec(site, END, declared=output_type))
        """The node whose input is the Workflow's output."""

    def add_node(
        self, name: str, action: AnyAction, /, **options: Unpack[WorkflowNodeOptions]
    ) -> WorkflowNode:
        """Add a function or a component as a node."""
        remember_local_types(action)
        return self._add(NodeSpec(calling_site(), name, action, options))

    def add_branch(
        self, source: NodeRef, route: AnyAction, targets: Targets, /, *, inline: bool = False
    ) -> None:
        """Run the targets that `route` picks from the output of `source`, and skip the others."""
        link = BranchSpec(
            calling_site(), name_of(source), targets_by_answer(targets), route, inline
        )
        self._branches.append(link)

    def _add(self, spec: NodeSpec) -> WorkflowNode:
        runs_after: list[tuple[str, Site]] = []
        self._nodes.append((spec, runs_after))
        return WorkflowNode(spec, runs_after)

    def _wiring(self) -> tuple[list[NodeSpec], list[LinkSpec]]:
        # A branch from a source to a node replaces the plain edge, which would always run it.
        linked = {(link.source, to) for link in self._branches for to in link.targets.values()}
        links: list[LinkSpec] = list(self._branches)
        for node, runs_after in self._nodes:
            for source, site in runs_after:
                if (source, node.name) not in linked:
                    linked.add((source, node.name))
                    links.append(EdgeSpec(site, source, node.name))
        return [self._start, *(node for node, _ in self._nodes)], links


def _path(target: object) -> str:
    if not isinstance(target, str):
        raise DefinitionError(f'A field is named by text, such as "item.sku", not by {target!r}.')
    return target
