"""Workflow: nodes whose inputs are mapped field by field."""

from collections.abc import Callable, Mapping
from typing import Any, Self, Unpack

from typing_extensions import TypeForm

from graphflow.compiler.blueprint import Input, Link, NodeSpec
from graphflow.compiler.problems import Site, calling_site
from graphflow.compose.actions import AnyAction
from graphflow.compose.builder import (
    END,
    START,
    Builder,
    In,
    Named,
    Node,
    Out,
    Targets,
    labelled,
    name_of,
)
from graphflow.compose.options import WorkflowNodeOptions
from graphflow.errors import DefinitionError

Origin = str | Callable[[Any], Any]
"""A dotted path into a node's output, where "" is all of it, or a function of that output."""


class WorkflowNode(Node[Any, Any]):
    """A node of a Workflow, which says where its input comes from and what it waits for."""

    def __init__(self, spec: NodeSpec) -> None:
        super().__init__(spec.name)
        self._spec = spec
        self._inputs: list[Input] = []
        spec.inputs = self._inputs
        self._waits: list[tuple[str, Site]] = []

    def add_input(
        self,
        source: Named,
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
            self._inputs.append(Input(site, name, _path(target), origin))
        if not data_only:
            self._waits.append((name, site))
        return self

    def add_static(self, fields: Mapping[str, Any], /) -> Self:
        """Fill fields of the input with values that are the same in every run."""
        if not isinstance(fields, Mapping):
            raise DefinitionError(f"add_static() takes {{field: value}}, not {fields!r:.80}.")
        site = calling_site()
        self._inputs += [Input(site, None, _path(path), value) for path, value in fields.items()]
        return self

    def after(self, *sources: Named) -> Self:
        """Run after these nodes, without taking their outputs."""
        site = calling_site()
        self._waits += [(name_of(source), site) for source in sources]
        return self


class Workflow(Builder[In, Out]):
    """Nodes that each build their input from the outputs of others. It cannot loop.

    A node runs once all that it waits for has run or been skipped, if any of that has run.
    """

    _is_workflow = True

    def __init__(
        self,
        input_type: TypeForm[In],
        output_type: TypeForm[Out],
        /,
        *,
        name: str = "workflow",
        state: Callable[[], Any] | None = None,
        outer_state: TypeForm[Any] | None = None,
    ) -> None:
        site = calling_site()
        super().__init__(name, state, outer_state)
        self._start = NodeSpec(site, START, declared=input_type)
        self.end = WorkflowNode(NodeSpec(site, END, declared=output_type))
        """The node whose input is the Workflow's output."""
        self._nodes = [self.end]
        self._branches: list[Link] = []

    def add_node(
        self, name: str, action: AnyAction, /, **options: Unpack[WorkflowNodeOptions]
    ) -> WorkflowNode:
        """Add a function or a component as a node."""
        self._nodes.append(WorkflowNode(NodeSpec(calling_site(), name, action, options)))
        return self._nodes[-1]

    def add_branch(
        self, source: Named, route: AnyAction, targets: Targets, /, *, inline: bool = False
    ) -> None:
        """Run the targets that `route` picks from the output of `source`, and skip the others."""
        link = Link(calling_site(), name_of(source), labelled(targets), route, inline)
        self._branches.append(link)

    def _wiring(self) -> tuple[list[NodeSpec], list[Link]]:
        # Where a branch leads from a source to a node, the branch says whether the node runs.
        linked = {(link.source, to) for link in self._branches for to in link.targets.values()}
        links = list(self._branches)
        for node in self._nodes:
            for source, site in node._waits:
                if (source, node.name) not in linked:
                    linked.add((source, node.name))
                    links.append(Link(site, source, {None: node.name}))
        return [self._start, *(node._spec for node in self._nodes)], links


def _path(target: object) -> str:
    if not isinstance(target, str):
        raise DefinitionError(f'A field is named by text, such as "item.sku", not by {target!r}.')
    return target
