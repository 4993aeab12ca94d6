"""Names and shape: all that can be checked without looking at a type."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from typing import Any

from graphflow.base.hints import closest, listed
from graphflow.compiler.blueprint import PASS, Blueprint, Input, Link, NodeSpec, Settings
from graphflow.compiler.certainty import Certainty
from graphflow.compiler.problems import Report, Site
from graphflow.compiler.routes import Router, prepare_route
from graphflow.shape import Exit, Fault, analyse
from graphflow.shape.wiring import END, START

_MAX_GUESSES = 50  # Each guess reads all the names.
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


@dataclass(eq=False, slots=True)
class Vertex:
    """A node with its neighbours, all of which exist."""

    index: int
    spec: NodeSpec
    name: str
    sources: dict[int, Site] = field(default_factory=dict)
    """In the order in which their edges and branches were added."""
    targets: dict[int, None] = field(default_factory=dict)
    """Those of its plain edges."""
    routers: list[Router] = field(default_factory=list)
    inputs: list[Input] | None = None
    before: bool = False
    after: bool = False


class Structure:
    """A blueprint with its names resolved, and its shape."""

    def __init__(self, blueprint: Blueprint, settings: Settings, report: Report) -> None:
        self._report = report
        self._guesses = 0
        self.vertices: list[Vertex] = []
        self.named: dict[str, Vertex] = {}
        for spec in blueprint.nodes:
            self._add(spec)
        for link in blueprint.links:
            self._link(link)
        for vertex in self.vertices:
            if vertex.spec.inputs is not None:
                vertex.inputs = [each for each in map(self._input, vertex.spec.inputs) if each]
        for vertex in self._stops(settings.interrupt_before, settings.site):
            vertex.before = True
        for vertex in self._stops(settings.interrupt_after, settings.site):
            vertex.after = True

        self._exits = [_exits_of(vertex, self.named) for vertex in self.vertices]
        self.shape = analyse(self._exits)
        may_loop = self.shape.faults or self.shape.has_loops
        has_cycle = blueprint.is_workflow and may_loop and self._refuse_cycle()
        for fault in self.shape.faults:
            if not has_cycle or fault.code in _WORKFLOW_HINTS:
                self._refuse(fault, is_workflow=blueprint.is_workflow)
        if blueprint.is_workflow and not may_loop:
            for vertex in self.vertices:
                for router in vertex.routers:
                    self._refuse_unskippable(vertex, router)

    @cached_property
    def in_order(self) -> list[Vertex]:
        """Each node after its sources, back edges apart. Those off the shape come last."""
        rank = self.shape.layout.rank
        return sorted(
            self.vertices, key=lambda v: (v.index == END, rank.get(v.index, len(rank) * 2))
        )

    @cached_property
    def certainty(self) -> Certainty:
        """Which nodes run with which."""
        return Certainty(self._exits, self.shape)

    def _add(self, spec: NodeSpec) -> None:
        name = spec.name
        if not isinstance(name, str) or not name:
            message = f"A node's name has to be some text, not {name!r}."
            self._report.add("bad-node", spec.site, message, "Give the name first, then the node.")
        elif name not in self.named:
            self.named[name] = Vertex(len(self.vertices), spec, name)
            self.vertices.append(self.named[name])
        elif self.named[name].index in (START, END):
            message = f"{name!r} is the name of one end of every graph."
            self._report.add("reserved-name", spec.site, message, "Choose another name.", [name])
        else:
            _, line = self.named[name].spec.site
            message = f"There is already a node {name!r}, from line {line}."
            self._report.add("duplicate-name", spec.site, message, "Rename one of them.", [name])

    def _find(self, name: Any, site: Site) -> Vertex | None:
        """The named node, or else the one that was meant, so that one slip is one problem."""
        if isinstance(name, str) and name in self.named:
            return self.named[name]
        self._guesses += 1
        wanted = getattr(name, "__name__", name)
        guess = closest(wanted, self.named) if self._guesses <= _MAX_GUESSES else None
        hint = f"Did you mean {guess!r}?" if guess else f"The nodes are {listed(self.named)}."
        self._report.add("unknown-node", site, f"There is no node {name!r}.", hint, [str(name)])
        return self.named[guess] if guess else None

    def _link(self, link: Link) -> None:
        source = self._find(link.source, link.site)
        targets = {}
        for label, name in link.targets.items():
            if target := self._find(name, link.site):
                targets[label] = target
        if source is None or self._is_bad(link, source, list(targets.values())):
            return
        for target in targets.values():
            target.sources.setdefault(source.index, link.site)
            if link.route is PASS:
                source.targets[target.index] = None
        if link.route is not PASS and targets:
            labels = {label: target.name for label, target in targets.items()}
            is_intact = labels == link.targets
            link = replace(link, source=source.name, targets=labels)
            source.routers.append(prepare_route(link, self._report, check_answers=is_intact))

    def _is_bad(self, link: Link, source: Vertex, targets: list[Vertex]) -> bool:
        if source.index == END:
            message, hint = "Nothing can follow END.", "Lead to another node first."
        elif self.vertices[START] in targets:
            message, hint = "Nothing can lead to START.", "Go back to the first node instead."
        elif not link.targets:
            message, hint = f"The branch from {source.name!r} has no targets.", "List them."
        elif link.route is PASS and targets and targets[0].index in source.targets:
            message = f"There is already an edge from {source.name!r} to {targets[0].name!r}."
            hint = "Remove one of the two."
        else:
            return False
        names = [vertex.name for vertex in (source, *targets)]
        self._report.add("bad-edge", link.site, message, hint, names)
        return True

    def _input(self, given: Input) -> Input | None:
        if given.source is None:
            return given
        source = self._find(given.source, given.site)
        if source is None:
            return None
        return given if source.name == given.source else replace(given, source=source.name)

    def _stops(self, names: Sequence[str], site: Site) -> list[Vertex]:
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

    def _refuse_unskippable(self, source: Vertex, router: Router) -> None:
        """A target that runs whatever the route says is a slip, unless the other arms join it."""
        certainty = self.certainty
        targets = [self.named[name] for name in dict.fromkeys(router.labels.values())]
        for target in targets:
            for index, site in target.sources.items():
                other = self.vertices[index]
                if (
                    target.index in other.targets
                    and certainty.surely([index], source.index)
                    and not any(certainty.precedes(arm.index, target.index) for arm in targets)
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


def _exits_of(vertex: Vertex, named: dict[str, Vertex]) -> list[Exit]:
    exits = [Exit((target,), "all") for target in vertex.targets]
    for router in vertex.routers:
        targets = dict.fromkeys(named[name].index for name in router.labels.values())
        exits.append(Exit(tuple(targets), "some" if router.many else "one"))
    return exits
