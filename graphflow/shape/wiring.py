"""What the analysis reads and what it reports. A node is its index in the list of exits."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

START = 0
END = 1

Edges: TypeAlias = Mapping[int, Sequence[int]]
"""Each node's neighbours in one direction."""


@dataclass(slots=True)
class NodeExit:
    """One way out of a node: a plain edge ("all"), a branch ("one") or a multi-branch ("some")."""

    targets: tuple[int, ...]
    pick: Literal["all", "one", "some"]


@dataclass(frozen=True, slots=True)
class Fault:
    """A reason why a graph cannot run, with the node most to blame first."""

    code: Literal["unreachable", "dead-end", "endless-loop", "timing", "too-deep"]
    nodes: tuple[int, ...]
    hint: str


def reverse(edges: Edges) -> Edges:
    """Turn each node's targets into each node's sources."""
    sources: dict[int, list[int]] = {node: [] for node in edges}
    for node, targets in edges.items():
        for target in targets:
            sources[target].append(node)
    return sources


def restrict(edges: Edges, nodes: Sequence[int]) -> Edges:
    """Keep only these nodes, and the edges between them."""
    kept = set(nodes)
    return {node: [other for other in edges[node] if other in kept] for node in nodes}


def search(edges: Edges, origins: Sequence[int], *, stop_at: Sequence[int] = ()) -> list[int]:
    """List the origins and all that they reach, nearest first, going no further than `stop_at`."""
    found = list(dict.fromkeys(origins))
    seen, stops = set(found), set(stop_at)
    for node in found:
        if node not in stops:
            for other in edges[node]:
                if other not in seen:
                    seen.add(other)
                    found.append(other)
    return found
