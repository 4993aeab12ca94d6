"""Runs that pause under one version of the code, and go on under another."""

from dataclasses import field, make_dataclass
from functools import partial

import pytest

from adk import (
    ChatModelAgent,
    CheckpointMismatchError,
    Handler,
    InvalidAnswerError,
    MemoryStore,
    Runner,
)
from graphflow import END, START, Chain, Context, Graph
from graphflow.testing import ScriptedModel, tool_call
from tests.agents.support import gated, in_order, lookup, only
from tests.runner.support import Ledger, answer, echo


@pytest.fixture
def deploy():
    return partial(Runner, store=MemoryStore())


async def refused(runner, paused, address):
    """The check and the resume both name the step, and the run stays as it was."""
    id = paused.checkpoint_id
    before = await runner.store.read(id), await runner.store.info(id)
    for attempt in (partial(runner.check, id), partial(answer, runner, paused, True)):
        with pytest.raises(CheckpointMismatchError) as caught:
            await attempt()
        assert caught.value.address == address
    assert (await runner.store.read(id), await runner.store.info(id)) == before


class Tagging(Handler):
    async def before_model_rewrite_state(self, ctx, state):
        state.data["seen"] = len(state.messages)

    async def wrap_tool(self, ctx, request, call):
        return await call(request)


class Other(Tagging):
    pass


def support(ledger, **changes):
    script = in_order(tool_call("lookup", {"id": "A1"}), tool_call("refund", {"cents": 5}), "done")
    options = {"instruction": "Help.", "tools": [lookup, gated(ledger)], "handlers": [Tagging()]}
    return ChatModelAgent(**{"model": ScriptedModel(script), **options, **changes})


@pytest.mark.parametrize(
    "change",
    [
        lambda _: {"instruction": "Be brief."},
        lambda _: {"model": ScriptedModel(["done"], name="newer")},
        lambda _: {"handlers": []},
        lambda _: {"handlers": [Other(), Tagging()]},
        lambda ledger: {"tools": [echo, gated(ledger)]},
        lambda ledger: {"tools": [lookup, gated(ledger, approval=False)]},
    ],
    ids=["instruction", "model", "no handlers", "more handlers", "other tools", "no approval"],
)
async def test_an_agents_changes_strand_no_run(deploy, change):
    ledger = []
    paused = await deploy(support(ledger)).run("go")
    runner = deploy(support(ledger, **change(ledger)))
    await runner.check(paused.checkpoint_id)
    assert ((await answer(runner, paused, True)).output, ledger) == ("done", [5])


async def ask(ctx: Context, value):
    await ctx.interrupt("go on?")
    return repr(value)


def ordering(order_type, state_type):
    async def make(ctx: Context, sku: str) -> order_type:
        await ctx.update_state(lambda state: state.log.append(sku))
        return order_type(sku)

    async def report(ctx: Context, text) -> str:
        return f"{text} {ctx.state}"

    return Chain(str, state=state_type).then(make).then(ask).then(report).compile()


ORDER = make_dataclass("Order", [("sku", str)])
STATE = make_dataclass("State", [("log", list[str], field(default_factory=list))])


async def test_classes_may_move_change_their_names_and_gain_fields(deploy):
    paused = await deploy(ordering(ORDER, STATE)).run("A1")
    purchase = make_dataclass("Purchase", [("sku", str), ("count", int, 1)])
    notes = make_dataclass(
        "Notes", [("log", list[str], field(default_factory=list)), ("n", int, 0)]
    )
    done = await answer(deploy(ordering(purchase, notes)), paused, None)
    assert done.output == "Purchase(sku='A1', count=1) Notes(log=['A1'], n=0)"


async def test_a_type_that_no_longer_fits_is_named(deploy):
    paused = await deploy(ordering(ORDER, STATE)).run("A1")
    order = make_dataclass("Order", [("sku", str), ("count", int)])
    await refused(deploy(ordering(order, STATE)), paused, "chain/make")
    state = make_dataclass("State", [("log", dict[str, int], field(default_factory=dict))])
    await refused(deploy(ordering(ORDER, state)), paused, "chain/:state")


def row(ledger, *names):
    graph = Graph(str, str)
    for name in names:
        graph.add_node(name, ask if name == "ask" else partial(ledger.note))
    for source, target in zip((START, *names), (*names, END), strict=True):
        graph.add_edge(source, target)
    return graph.compile()


async def test_a_graph_may_change_ahead_of_a_run_but_not_behind_it(deploy):
    ledger = Ledger()
    paused = await deploy(row(ledger, "a", "ask", "b")).run("x")
    await refused(deploy(row(ledger, "new", "a", "ask", "b")), paused, "graph/a")
    await refused(deploy(row(ledger, "ask", "b")), paused, "graph/a")
    assert ledger == ["x"]
    await answer(deploy(row(ledger, "a", "ask", "c", "d")), paused, None)
    assert ledger == ["x", "'x'", "'x'"]


def steps(ledger, *names):
    """A function that takes these steps. A name with a plus is behind `ctx.patched`."""

    async def job(ctx: Context) -> None:
        for name in names:
            if name == "ask":
                await ctx.interrupt("go on?")
            elif not name.startswith("+") or ctx.patched(name):
                await ctx.step(name, ledger.note, name)

    return job


async def test_a_function_that_takes_other_steps_is_stopped_before_them(deploy):
    ledger = Ledger()
    paused = await deploy(steps(ledger, "a", "ask")).run()
    await refused(deploy(steps(ledger, "new", "a", "ask")), paused, "job/a")
    await refused(deploy(steps(ledger, "a", "new", "ask")), paused, "job/interrupt")
    await refused(deploy(steps(ledger, "ask")), paused, "job/a")
    await refused(deploy(steps(ledger, "a")), paused, "job/interrupt")
    assert ledger == ["a"]


async def test_a_function_that_takes_no_steps_does_not_complete_anothers_run(deploy):
    def job(_):
        return "other"

    paused = await deploy(steps(Ledger(), "a", "ask")).run("")
    await refused(deploy(job), paused, "job/a")


async def test_a_patch_applies_to_the_runs_that_have_not_passed_it(deploy):
    ledger = Ledger()
    old = deploy(steps(ledger, "ask", "ask"))
    new = deploy(steps(ledger, "+early", "ask", "+late", "ask", "+last"))
    paused = await old.run()
    done = await answer(old, await answer(old, await old.run(), None), None)
    await new.check(done.checkpoint_id)
    await answer(new, await answer(new, paused, None), None)
    assert ledger == ["+late", "+last"]
    await answer(new, await answer(new, await new.run(), None), None)
    assert ledger[2:] == ["+early", "+late", "+last"]


async def test_a_question_whose_type_changed_is_put_anew(deploy):
    def version(answer_type):
        async def job(ctx: Context):
            return await ctx.interrupt("how many?", answer_type)

        return deploy(job)

    paused = await version(str).run(checkpoint_id="a")
    with pytest.raises(InvalidAnswerError):
        await answer(version(int), paused, "many")
    assert only(await version(int).read("a")).answer_schema == {"type": "integer"}
    assert (await answer(version(int), paused, 3)).output == 3


async def test_a_check_calls_nothing_and_a_rerun_finds_the_first_difference(deploy):
    ledger = []
    runner = deploy(support(ledger))
    await answer(runner, await runner.run("go", checkpoint_id="a"), True)
    silent = {"model": ScriptedModel([])}
    await deploy(support(ledger, **silent)).check("a", rerun=True)
    changed = deploy(support(ledger, instruction="Be brief.", **silent))
    await changed.check("a")
    with pytest.raises(CheckpointMismatchError, match=r"'agent/model'.*other input"):
        await changed.check("a", rerun=True)
    assert ledger == [5]


async def test_a_rerun_compares_what_nodes_give(deploy):
    def version(change):
        return deploy(Chain(str).then(echo).then(lambda text: change(text), name="edit").compile())

    await version(str.upper).run("hi", checkpoint_id="a")
    await version(str.title).check("a")
    with pytest.raises(CheckpointMismatchError, match=r"chain/edit.*gave 'HI', and now gives 'Hi'"):
        await version(str.title).check("a", rerun=True)


async def test_a_check_notices_a_step_that_a_completed_run_never_took(deploy):
    ledger = Ledger()
    await deploy(steps(ledger, "a")).run(checkpoint_id="a")
    with pytest.raises(CheckpointMismatchError, match="job/b"):
        await deploy(steps(ledger, "a", "b")).check("a")
    assert ledger == ["a"]
