"""The coordinates from which the console draws a graph."""

import re
from itertools import combinations, pairwise

import anyio
from hypothesis import given, settings
from hypothesis import strategies as st

from graphflow import END, START, Chain, Graph
from tests.server.support import desk, echo, get, serving


def same(text: str) -> str:
    return text


def targets_of(*targets):
    async def fetch():
        async with serving(*targets) as client:
            return (await get(client, "/targets"))["targets"]

    return anyio.run(fetch)


def holds(box, x, y):
    return box["x"] <= x <= box["x"] + box["width"] and box["y"] <= y <= box["y"] + box["height"]


def overlap(first, second):
    return all(
        first[at] < second[at] + second[size] and second[at] < first[at] + first[size]
        for at, size in (("x", "width"), ("y", "height"))
    )


def check(graph, layout):
    """No nodes overlap, all is inside the picture, and each edge has a line between its nodes."""
    boxes = dict(zip((node["name"] for node in graph["nodes"]), layout["nodes"], strict=True))
    assert not any(overlap(*pair) for pair in combinations(boxes.values(), 2))
    joined = set()
    for line in layout["lines"]:
        edge = graph["edges"][line["edge"]]
        source, target = edge["source"], edge["target"]
        points = [tuple(map(int, xy)) for xy in re.findall(r"(-?\d+),(-?\d+)", line["path"])]
        assert holds(boxes[source], *points[0]) and holds(boxes[target], *points[-1])
        assert all(holds({"x": 0, "y": 0, **layout}, *point) for point in points)
        others = [box for name, box in boxes.items() if name not in (source, target)]
        assert not any(holds(box, *point) for box in others for point in points)
        joined |= {(source, target), (target, source)} if line["both_ways"] else {(source, target)}
    assert joined == {(edge["source"], edge["target"]) for edge in graph["edges"]}


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.lists(st.sets(st.integers(0, 5), max_size=2), min_size=1, max_size=6))
def test_any_graph_with_branches_and_loops(jumps):
    names = [f"n{index}" for index in range(len(jumps))]
    graph = Graph(str, str)
    for name in names:
        graph.add_node(name, same)
    graph.add_edge(START, names[0])
    for (name, following), indexes in zip(pairwise([*names, END]), jumps, strict=True):
        others = sorted({names[index % len(names)] for index in indexes} - {following})
        if others:
            graph.add_branch(name, same, [following, *others])
        else:
            graph.add_edge(name, following)
    [target] = targets_of(graph.compile())
    check(target["graph"], target["layout"])


def test_a_nested_graph_an_agent_and_targets_without_a_picture():
    nested = Chain(str, name="nested").then(Chain(str, name="inner").then(same).compile())
    long = Chain(str, name="long")
    for index in range(200):
        long = long.then(same, name=f"n{index}")
    outer, agent, function, too_large = targets_of(nested.compile(), desk(), echo, long.compile())
    check(outer["graph"]["nodes"][1]["inner"], outer["layout"]["inner"]["inner"])
    check(agent["graph"], agent["layout"])
    assert function["layout"] is None and too_large["layout"] is None
