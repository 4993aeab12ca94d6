"""Every node must lie on a path from START to END."""

from collections.abc import Iterable

from graphflow.shape.wiring import END, START, Edges, Fault, restrict, reverse, search

_UNREACHABLE = "Add an edge or a branch that leads here from START, or remove what is not used."
_DEAD_END = "Add an edge from this node to the next one, or to END."
_ENDLESS = "Give one node of the loop a branch that can leave it."


def check_paths(targets: Edges) -> tuple[Edges, list[Fault]]:
    """Return the part of the graph that is worth analysing, and what is wrong with the rest."""
    sources = reverse(targets)
    reached = search(targets, [START])
    ending = set(search(sources, [END]))
    faults = []

    # If END is out of reach, a dead end or an endless loop below says why.
    if unreached := targets.keys() - {END, *reached}:
        first_causes_first = sorted(unreached, key=lambda node: (bool(sources[node]), node))
        faults.append(Fault("unreachable", tuple(first_causes_first), _UNREACHABLE))
    if stuck := [node for node in reached if node not in ending]:
        faults += _traps(restrict(targets, stuck))
    if not faults:
        return targets, faults

    # An edge to a stuck node would pass for a way out of a loop, and raise false alarms.
    sound = [node for node in reached if node in ending]
    return restrict(targets, sound or reached), faults


def _traps(stuck: Edges) -> list[Fault]:
    """Blame the places where a value is trapped, not all the nodes that lead there."""
    import networkx

    nearness = {node: index for index, node in enumerate(stuck)}
    edges: dict[int, Iterable[int]] = dict(stuck)
    graph = networkx.DiGraph(edges)
    traps = networkx.attracting_components(graph)
    return [
        Fault("endless-loop", nodes, _ENDLESS)
        if stuck[nodes[0]]
        else Fault("dead-end", nodes, _DEAD_END)
        for nodes in sorted(tuple(sorted(trap, key=nearness.__getitem__)) for trap in traps)
    ]
