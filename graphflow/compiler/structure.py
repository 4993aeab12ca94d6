"""Resolving a blueprint's names, and checking its shape and the routes of its branches."""

from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from enum import Enum
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from typing import Any, Literal, get_args, get_origin

from graphflow.base.hints import closest, listed, suggest
from graphflow.compiler.blueprint import (
    Blueprint,
    BranchSpec,
    CompileOptions,
    EdgeSpec,
    InputSpec,
    NodeSpec,
)
from graphflow.compiler.branches import BranchAnalysis
from graphflow.compiler.problems import ProblemReport, Site
from graphflow.errors import DefinitionError
from graphflow.runtime.core.step import Work
from graphflow.runtime.user_code.functions import as_work
from graphflow.shape import END, START, Fault, NodeExit, analyse
from graphflow.typecheck import arguments_as, class_of, describe, members, misfit

_COLLECTIONS = (set, frozenset, list, tuple, Set, Sequence)
_MAX_GUESSES = 50  # Guessing a misspelt name compares it with every node's name.
_FAULTS = {
    "unreachable": "Nothing leads from START to {all}.",
    "dead-end": "Nothing follows {first}, so a run that gets there never reaches END.",
    "endless-loop": "The loop of {all} has no way out.",
    "timing": "What follows {first} would run once or twice, as timing has it.",
    "too-deep": "The loops around {first} are nested too deeply.",
}
_WORKFLOW_HINTS = {
    "unreachable": "Give the first of them an input, or make it run with .after(START).",
    "dead-end": "Use its output, or make the run wait for it with flow.end.after(...).",
}


@dataclass(frozen=True, slots=True)
class PreparedBranch:
    """A branch with its route as work. `work` is None if the route was reported as unusable."""

    site: Site
    labels: Mapping[Any, str]
    work: Work[Any, Any] | None
    many: bool


@dataclass(eq=False, slots=True)
class Vertex:
    """A node with its neighbours resolved. `before` and `after` say where a run pauses."""

    index: int
    spec: NodeSpec
    name: str
    sources: dict[int, Site]
    """In the order in which their edges and branches were added."""
    targets: dict[int, None]
    """The targets of its plain edges, as an ordered set."""
    branches: tuple[PreparedBranch, ...] = ()
    inputs: list[InputSpec] | None = None
    before: bool = False
    after: bool = False


class Structure:
    """A blueprint with its names resolved, and its shape."""

    def __init__(
        self, blueprint: Blueprint, settings: CompileOptions, report: ProblemReport
    ) -> None:
        self._report = report
        self._guesses = 0
        self.vertices: list[Vertex] = []
        self.named: dict[str, Vertex] = {}
        for spec in blueprint.nodes:
            self._add(spec)
        for link in blueprint.links:
            if isinstance(link, EdgeSpec):
                self._add_edge(link)
            else:
                self._add_branch(link)
        for vertex in self.vertices:
            if vertex.spec.inputs is not None:
                vertex.inputs = list(filter(None, map(self._input, vertex.spec.inputs)))
        for vertex in self._interrupt_nodes(settings.interrupt_before, settings.site):
            vertex.before = True
        for vertex in self._interrupt_nodes(settings.interrupt_after, settings.site):
            vertex.after = True

        self.shape = analyse(self._exits())
        may_loop = self.shape.faults or self.shape.has_loops
        has_cycle = blueprint.is_workflow and may_loop and self._refuse_cycle()
        for fault in self.shape.faults:
            if not has_cycle or fault.code in _WORKFLOW_HINTS:
                self._refuse(fault, is_workflow=blueprint.is_workflow)
        if blueprint.is_workflow and not may_loop:
            for vertex in self.vertices:
                for branch in vertex.branches:
                    self._refuse_unskippable_targets(vertex, branch)

    @cached_property
    def in_order(self) -> list[Vertex]:
        """The nodes by rank, then those on no path from START to END, and then END."""
        rank = self.shape.layout.rank
        order = [*rank, *(index for index in range(len(self.vertices)) if index not in rank)]
        return [self.vertices[index] for index in order if index != END] + [self.vertices[END]]

    @cached_property
    def branch_analysis(self) -> BranchAnalysis:
        """Which nodes run with which."""
        return BranchAnalysis(self._exits(), self.shape)

    def _exits(self) -> list[list[NodeExit]]:
        return [_exits_of(vertex, self.named) for vertex in self.vertices]

    def _add(self, spec: NodeSpec) -> None:
        name = spec.name
        if not isinstance(name, str) or not name:
            message = f"A node's name has to be some text, not {name!r}."
            self._report.add("bad-node", spec.site, message, "Give the name first, then the node.")
        elif name not in self.named:
            self.named[name] = vertex = Vertex(len(self.vertices), spec, name, {}, {})
            self.vertices.append(vertex)
        elif self.named[name].index in (START, END):
            message = f"{name!r} is the name of one end of every graph."
            self._report.add("reserved-name", spec.site, message, "Choose another name.", [name])
        else:
            _, line = self.named[name].spec.site
            message = f"There is already a node {name!r}, from line {line}."
            self._report.add("duplicate-name", spec.site, message, "Rename one of them.", [name])

    def _find(self, name: Any, site: Site) -> Vertex | None:
        """The named node. An unknown name is reported, and the closest one is used in its place.

        Otherwise one typo would also be reported as an unreachable node and a dead end.
        """
        if isinstance(name, str) and name in self.named:
            return self.named[name]
        self._guesses += 1
        wanted = getattr(name, "__name__", name)
        guess = closest(wanted, self.named) if self._guesses <= _MAX_GUESSES else None
        hint = f"Did you mean {guess!r}?" if guess else f"The nodes are {listed(self.named)}."
        self._report.add("unknown-node", site, f"There is no node {name!r}.", hint, [str(name)])
        return self.named[guess] if guess else None

    def _add_edge(self, edge: EdgeSpec) -> None:
        site = edge.site
        source, target = self._find(edge.source, site), self._find(edge.target, site)
        if source is None or target is None or self._refuse_ends(site, source, [target]):
            return
        if target.index in source.targets:
            message = f"There is already an edge from {source.name!r} to {target.name!r}."
            names = [source.name, target.name]
            self._report.add("bad-edge", site, message, "Remove one of the two.", names)
        target.sources.setdefault(source.index, site)
        source.targets[target.index] = None

    def _add_branch(self, link: BranchSpec) -> None:
        source = self._find(link.source, link.site)
        targets = {}
        for label, name in link.targets.items():
            if target := self._find(name, link.site):
                targets[label] = target
        if source is None or self._refuse_ends(link.site, source, list(targets.values())):
            return
        if not link.targets:
            message = f"The branch from {source.name!r} has no targets."
            self._report.add("bad-edge", link.site, message, "List them.", [source.name])
        for target in targets.values():
            target.sources.setdefault(source.index, link.site)
        if targets:
            labels = {label: target.name for label, target in targets.items()}
            is_intact = labels == link.targets
            link = replace(link, source=source.name, targets=labels)
            source.branches += (_prepare_branch(link, self._report, check_answers=is_intact),)

    def _refuse_ends(self, site: Site, source: Vertex, targets: list[Vertex]) -> bool:
        """Report an edge or a branch that leaves END or enters START, and say whether it does."""
        if source.index == END:
            message, hint = "Nothing can follow END.", "Lead to another node first."
        elif self.vertices[START] in targets:
            message, hint = "Nothing can lead to START.", "Go back to the first node instead."
        else:
            return False
        names = [vertex.name for vertex in (source, *targets)]
        self._report.add("bad-edge", site, message, hint, names)
        return True

    def _input(self, given: InputSpec) -> InputSpec | None:
        if given.source is None:
            return given
        source = self._find(given.source, given.site)
        if source is None:
            return None
        return given if source.name == given.source else replace(given, source=source.name)

    def _interrupt_nodes(self, names: Sequence[str], site: Site) -> list[Vertex]:
        found = [vertex for name in names if (vertex := self._find(name, site))]
        for vertex in found:
            if vertex.index in (START, END):
                message = f"A run cannot be interrupted at {vertex.name}."
                hint = "Name the node next to it."
                self._report.add("reserved-name", site, message, hint, [vertex.name])
        return found

    def _refuse_cycle(self) -> bool:
        try:
            TopologicalSorter({vertex.index: vertex.sources for vertex in self.vertices}).prepare()
        except CycleError as error:
            cycle = [self.vertices[index] for index in error.args[1]]
            names = [vertex.name for vertex in cycle[:-1]]
            message = f"A Workflow cannot loop, but there is a cycle through {listed(names)}."
            hint = "Build the loop as a Graph, and add that as one node."
            self._report.add("cycle", cycle[1].sources[cycle[0].index], message, hint, names)
            return True
        return False

    def _refuse_unskippable_targets(self, source: Vertex, branch: PreparedBranch) -> None:
        """Report a branch target that another edge always runs, whatever the route returns.

        A target that the branch's other arms lead to is a deliberate merge, and is allowed.
        """
        branch_analysis = self.branch_analysis
        targets = [self.named[name] for name in dict.fromkeys(branch.labels.values())]
        for target in targets:
            for index, site in target.sources.items():
                other = self.vertices[index]
                if (
                    target.index in other.targets
                    and branch_analysis.always_runs([index], source.index)
                    and not any(
                        branch_analysis.precedes(arm.index, target.index) for arm in targets
                    )
                ):
                    message = (
                        f"{target.name!r} runs whenever {other.name!r} has, so the route from "
                        f"{source.name!r} can never skip it."
                    )
                    hint = f"Take that input with data_only=True, and run {source.name!r} after it."
                    self._report.add("bad-edge", site, message, hint, [other.name, target.name])

    def _refuse(self, fault: Fault, *, is_workflow: bool) -> None:
        names = [self.vertices[index].name for index in fault.nodes]
        message = _FAULTS[fault.code].format(first=repr(names[0]), all=listed(names))
        hint = _WORKFLOW_HINTS.get(fault.code, fault.hint) if is_workflow else fault.hint
        if fault.code == "dead-end" and fault.nodes[0] == START:
            first = "an input from START" if is_workflow else "an edge from START"
            hint = f"Give the first node {first}."
        self._report.add(fault.code, self.vertices[fault.nodes[0]].spec.site, message, hint, names)


def _exits_of(vertex: Vertex, named: dict[str, Vertex]) -> list[NodeExit]:
    exits = [NodeExit((target,), "all") for target in vertex.targets]
    for branch in vertex.branches:
        targets = dict.fromkeys(named[name].index for name in branch.labels.values())
        exits.append(NodeExit(tuple(targets), "some" if branch.many else "one"))
    return exits


def _prepare_branch(
    link: BranchSpec, report: ProblemReport, *, check_answers: bool
) -> PreparedBranch:
    """Read a branch's route."""
    try:
        work = as_work(link.route, "route", inline=link.inline)
    except DefinitionError as error:
        message = f"The route from {link.source!r} cannot be used."
        report.add("bad-node", link.site, message, str(error), [link.source])
        return PreparedBranch(link.site, link.targets, None, many=False)
    answers: list[Any] = []
    many = False
    for member in members(work.output_type):
        if class_of(member) in _COLLECTIONS:
            many = True
            answers += members((arguments_as(member, Iterable) or (Any,))[0])
        else:
            answers.append(member)
    if check_answers:
        _check_answers(link, work, answers, report)
    return PreparedBranch(link.site, link.targets, work, many)


def _check_answers(
    link: BranchSpec, work: Work[Any, Any], answers: list[Any], report: ProblemReport
) -> None:
    def refuse(what: str, hint: str) -> None:
        message = f"The route {work.name}() from {link.source!r} {what}."
        report.add("route-mismatch", link.site, message, hint, [link.source], [work.output_type])

    known = [value for answer in answers for value in _all_values(answer)]
    open_types = [answer for answer in answers if not _all_values(answer)]
    unknown_answers = [value for value in known if value not in link.targets]
    for value in unknown_answers:
        hint = suggest(value, link.targets, "Add it, or return only")
        refuse(f"may return {value!r}, which is none of its targets", hint)
    unused = [
        label
        for label in link.targets
        if label not in known and all(misfit(label, answer) for answer in open_types)
    ]
    if unused and not unknown_answers:
        hint = "Add that to its return type, or remove the target."
        refuse(f"returns {describe(work.output_type)}, so it never picks {listed(unused)}", hint)


def _all_values(tp: Any) -> Sequence[Any]:
    """All the values of a Literal, an enum, bool or None. Any other type gives ()."""
    if get_origin(tp) is Literal:
        return get_args(tp)
    if isinstance(tp, type) and issubclass(tp, Enum):
        return list(tp)
    if tp is bool:
        return (True, False)
    return (None,) if tp is type(None) else ()
