"""What holds for every graph that compiles, tried on random ones."""

import asyncio
from contextlib import contextmanager, nullcontext, suppress
from itertools import count
from random import Random
from typing import Any

import anyio
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from adk import Runner
from graphflow import START, Chain, Workflow, concat_dicts
from tests.graphs.living_shape import World, living
from tests.graphs.shape_notation import accepted_shapes
from tests.graphs.support import letters, read, turns

INPUT = {"START": "go"}
HALVES = Chain(str).then(letters, output_key="START").compile()


def on_random_graphs(test):
    graphs = given(text=accepted_shapes(max_nodes=6), seed=st.integers(0, 2**32))
    return settings(max_examples=20)(graphs(test))


async def reference(graph):
    """The output and the executions of an undisturbed run."""
    world = World(Random(0))
    return await graph.invoke(INPUT, deps=world), sorted(world.finished)


def at_a_turn(seed, executions, action):
    """Trouble that calls `action` once, in one of the run's executions."""
    turn, fatal = count(), seed % max(len(executions), 1)

    async def trouble(ctx):
        if next(turn) == fatal:
            action()

    return trouble


def fail():
    raise LookupError("broken")


@contextmanager
def leaving_nothing(world):
    before = asyncio.all_tasks()
    yield
    assert asyncio.all_tasks() <= before
    assert world.open == 0


@on_random_graphs
async def test_timing_and_the_way_of_calling_change_nothing(text, seed):
    graph = living(text, seed)
    expected = await reference(graph)
    for order in range(1, 5):
        world = World(Random(order))
        match order:
            case 1:
                output = await graph.invoke(INPUT, deps=world)
            case 2:
                output = concat_dicts(await read(graph.stream(INPUT, deps=world)))
            case 3:
                async with HALVES.stream("go") as halves:
                    output = await graph.collect(halves, deps=world)
            case 4:
                async with HALVES.stream("go") as halves:
                    output = concat_dicts(await read(graph.transform(halves, deps=world)))
        assert (output, sorted(world.finished)) == expected


@on_random_graphs
async def test_an_error_a_cancel_or_an_early_exit_leaves_nothing(text, seed):
    graph = living(text, seed)
    _, executions = await reference(graph)
    for call in (graph.invoke, lambda value, deps: read(graph.stream(value, deps=deps))):
        world = World(Random(seed), at_a_turn(seed, executions, fail))
        with leaving_nothing(world), pytest.raises(LookupError) if executions else nullcontext():
            await call(INPUT, deps=world)

        scope = anyio.CancelScope()
        world = World(Random(seed), at_a_turn(seed, executions, scope.cancel))
        with leaving_nothing(world), scope:
            await call(INPUT, deps=world)

    world = World(Random(seed))
    with leaving_nothing(world):
        async with graph.stream(INPUT, deps=world) as chunks:
            await anext(chunks)


@on_random_graphs
async def test_pauses_answered_one_by_one_change_nothing(text, seed):
    async def ask(ctx):
        if Random(f"{seed} {ctx.address}").random() < 0.3:
            await ctx.interrupt("go on?")

    runner, world = Runner(living(text, seed, stops=True)), World(Random(seed), ask)
    with leaving_nothing(world):
        result = await runner.run(INPUT, checkpoint_id="run", deps=world)
        while result.status == "interrupted":
            answer = {world.timing.choice(result.interrupts).id: None}
            async with runner.stream_resume("run", answer, deps=world) as run:
                result = await run.result()
    assert (result.output, sorted(world.finished)) == await reference(living(text, seed))


@on_random_graphs
async def test_a_run_that_failed_resumes_to_the_same_output(text, seed):
    graph = living(text, seed)
    output, executions = await reference(graph)
    runner, world = Runner(graph), World(Random(seed), at_a_turn(seed, executions, fail))
    with leaving_nothing(world), suppress(LookupError):
        await runner.run(INPUT, checkpoint_id="run", deps=world)
    steps = await runner.history("run")
    committed = {step.address for step in steps if step.status == "completed"}
    again = World(Random(0))
    assert (await runner.resume("run", deps=again)).output == output
    assert sorted({*world.finished, *again.finished}) == executions
    assert not committed & {address for address, _ in again.finished}


@settings(max_examples=40)
@given(seed=st.integers(0, 2**32))
async def test_a_workflow_runs_and_skips_as_its_rule_says(seed):
    random, flow = Random(seed), Workflow(int, dict[str, Any])
    outputs, ancestors = {START: 0}, {START: set()}

    async def echo(fields: dict[str, Any]) -> Any:
        await turns(random.randrange(4))
        return fields

    def add_inputs(node, sources, **options):
        for source in sources:
            node.add_input(source, {source: ""}, **options)
        return {source: outputs[source] for source in sources if source in outputs}

    for group in range(random.randint(1, 5)):
        waits = random.sample(list(ancestors), min(len(ancestors), random.randint(1, 2)))
        names = [f"n{group}{arm}" for arm in "ab"[: random.randint(1, 2)]]
        picked = random.choice(names)
        if is_branch := len(names) > 1:
            del waits[1:]
            flow.add_branch(waits[0], lambda _, to=picked: to, names, inline=True)
        for name in names:
            node = flow.add_node(name, echo)
            ancestors[name] = set(waits).union(*(ancestors[source] for source in waits))
            data = [
                ancestor for ancestor in sorted(ancestors[name] - {*waits}) if random.random() < 0.5
            ]
            fields = add_inputs(node, waits, data_only=is_branch)
            if fields and name == picked:
                outputs[name] = fields
            fields |= add_inputs(node, data, data_only=True)
    assert add_inputs(flow.end, ancestors) == await flow.compile().invoke(0)
