"""Every listed shape, and very large ones, through the builders."""

import pytest

from adk import Runner
from graphflow import END, START, Chain, CompileError, Context, Graph, UsageError, Workflow
from tests.graphs.living_shape import connect
from tests.graphs.shape_notation import cases, parse
from tests.graphs.support import AT_ONCE, add_one, letters, only_problem, read, shout, total

LARGE = 10_000


def one(number: int) -> str: ...
def some(number: int) -> set[str]: ...


def problems_in(text, merges):
    wiring = parse(text)
    graph = Graph(int, int, merge=total if END in merges else None)
    for name in wiring.names[2:]:
        graph.add_node(name, add_one, merge=total if name in merges else None)
    try:
        connect(graph, wiring, lambda node, way: some if way.pick == "some" else one).compile()
    except CompileError as error:
        return error.problems
    return ()


@pytest.mark.parametrize("case", cases(), ids=lambda case: case.title)
def test_a_listed_shape_gets_its_verdict(case):
    if case.merges is None:
        assert {problem.code for problem in problems_in(case.text, parse(case.text).names)} == {
            "timing"
        }
    else:
        found = {(problem.code, problem.nodes[-1]) for problem in problems_in(case.text, ())}
        assert found == {("missing-merge", name) for name in case.merges}
        assert problems_in(case.text, case.merges) == ()


async def test_a_long_chain():
    chain = Chain(int)
    for _ in range(LARGE):
        chain = chain.then(add_one)
    assert await chain.compile().invoke(0) == LARGE


async def test_a_wide_fan_out():
    graph = Graph(int, int, merge=total)
    for index in range(LARGE):
        node = graph.add_node(f"n{index}", add_one)
        graph.add_edge(START, node)
        graph.add_edge(node, END)
    assert await graph.compile().invoke(1) == 2 * LARGE


async def test_a_workflow_deeper_than_the_stack_is_stored_and_drawn():
    flow, last = Workflow(int, int), START
    for index in range(1100):
        last = flow.add_node(f"n{index}", add_one).add_input(last)
    flow.end.add_input(last)
    runnable = flow.compile()
    assert (await Runner(runnable).run(0)).output == 1100
    assert runnable.to_mermaid().count("-->") == 1101


@pytest.mark.parametrize("node", [shout, None], ids=["transformers", "pass-throughs"])
async def test_a_stream_through_more_nodes_than_the_stack_is_deep(node):
    graph = Graph(str, str)
    graph.add_edge(START, last := graph.add_node("letters", letters))
    for index in range(1100):
        name = f"n{index}"
        graph.add_edge(
            last, last := graph.add_node(name, node) if node else graph.add_passthrough(name)
        )
    graph.add_edge(last, END)
    assert await read(graph.compile().stream("AB")) == ["A", "B"]


async def test_graphs_nest_up_to_a_stated_limit():
    options = {"timeout": 60, "retry": AT_ONCE}
    runnable = Chain(int).then(add_one).compile()
    for _ in range(31):
        runnable = Chain(int).then(runnable, **options).compile()
    assert (await Runner(runnable).run(0)).output == 1
    assert "at most 32" in only_problem(Chain(int).then(runnable, **options), "too-deep").hint


async def test_a_graph_that_calls_itself_meets_the_same_limit():
    async def descend(ctx: Context, levels: int) -> int:
        return levels == 1 or 1 + await ctx.call(runnable, levels - 1, timeout=60)

    runnable = Chain(int).then(descend, timeout=60).compile()
    assert await runnable.invoke(32) == 32
    with pytest.raises(UsageError, match="at most 32 deep"):
        await runnable.invoke(33)
