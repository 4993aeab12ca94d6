"""Two applications on one store leave each other's runs alone."""

from contextlib import suppress
from functools import partial

import pytest

from adk import Agent, ChatModelAgent, CheckpointMismatchError, DeepAgent, MemoryStore, Runner
from adk.server import Server
from adk.teams import (
    GroupChat,
    HandoffTeam,
    LoopAgent,
    ParallelAgent,
    PlanExecuteAgent,
    SequentialAgent,
    Supervisor,
    TurnLoop,
)
from adk.testing import CrashingStore, SimulatedCrash
from graphflow import END, START, Chain, Context, DefinitionError, Graph, Workflow
from graphflow.components import MessageParser
from graphflow.testing import ScriptedModel, tool_call
from tests.runner.support import Ledger, answer, echo, payroll, until_status

MODEL = ScriptedModel(lambda request: "Hello.")


def members():
    return [ChatModelAgent(name=name, description=name, model=MODEL) for name in "ab"]


def graph(**name):
    built = Graph(str, str, **name)
    built.add_edge(START, END)
    return built.compile()


def workflow(**name):
    built = Workflow(str, str, **name)
    built.end.add_input(START)
    return built.compile()


class Helper(ChatModelAgent):
    pass


BY_DEFAULT_NAME = [
    ("agent", partial(ChatModelAgent, model=MODEL)),
    ("agent", partial(Helper, model=MODEL)),
    ("deep_agent", partial(DeepAgent, model=MODEL)),
    ("supervisor", partial(Supervisor, members(), model=MODEL)),
    ("sequence", partial(SequentialAgent, members())),
    ("parallel", partial(ParallelAgent, members())),
    ("loop", partial(LoopAgent, members(), max_rounds=1)),
    ("handoff_team", partial(HandoffTeam, members())),
    ("group_chat", partial(GroupChat, members())),
    ("plan_execute", partial(PlanExecuteAgent, members()[0], model=MODEL)),
    ("chain", lambda **name: Chain(str, **name).then(echo).compile()),
    ("graph", graph),
    ("workflow", workflow),
]
FINDERS = [
    lambda target, **store: Runner(target, **store).worker(),
    lambda target, **store: TurnLoop(Runner(target, **store), conversation_id="c"),
    Server,
]


@pytest.mark.parametrize("finder", FINDERS)
@pytest.mark.parametrize("default, make", BY_DEFAULT_NAME)
def test_a_default_name_is_refused_only_on_a_store_that_the_caller_gave(finder, default, make):
    with pytest.raises(DefinitionError, match=f"name='{default}' keeps them"):
        finder(make(), store=MemoryStore())
    finder(make(name=default), store=MemoryStore())
    finder(make())


@pytest.mark.parametrize(
    "target", [lambda text: text, partial(lambda text: text), MessageParser(int)]
)
def test_what_takes_no_name_is_told_how_to_get_one(target):
    with pytest.raises(DefinitionError, match="with a name of its own"):
        Runner(target, store=MemoryStore()).worker()


def test_the_name_of_a_users_class_or_function_is_their_own():
    class Support(Agent):
        async def run(self, ctx, messages) -> str:
            return ""

    class Review(SequentialAgent):
        name = "review"

    for target in (Support(), Review(members()), echo):
        assert Runner(target, store=MemoryStore()).worker() is not None


async def test_the_name_that_is_advised_keeps_the_stored_runs():
    def salary() -> str:
        """Look up a salary."""
        return "90,000"

    store, model = MemoryStore(), ScriptedModel([tool_call("salary", {}), "Done."])
    hr = partial(ChatModelAgent, model=model, tools=[salary])
    with suppress(SimulatedCrash):
        await Runner(hr(), store=CrashingStore(store, after="salary")).run("?", checkpoint_id="a")
    runner = Runner(hr(name="agent"), store=store)
    async with runner.worker():
        await until_status(runner, "a", "completed")


@pytest.mark.parametrize("on_changed", [None, "keep", "new", {"newsletter": "new"}])
async def test_a_resume_through_the_wrong_runner_runs_nothing(make_runner, on_changed):
    async def newsletter(ctx: Context) -> None:
        await ctx.interrupt("Sure?", bool)

    async def close_account(ctx: Context) -> None:
        entered.append(True)
        await ctx.interrupt("Sure?", bool)

    entered, right, wrong = [], make_runner(newsletter), make_runner(close_account)
    paused = await right.run(checkpoint_id="a")
    with pytest.raises(CheckpointMismatchError, match="'newsletter', not of 'close_account'"):
        await answer(wrong, paused, True, on_changed=on_changed)
    with pytest.raises(CheckpointMismatchError):
        await wrong.check("a")
    assert ((await answer(right, paused, True)).status, entered) == ("completed", [])
    with pytest.raises(CheckpointMismatchError):
        await wrong.resume("a", on_changed=on_changed)


@pytest.mark.parametrize("kind", ["function", "graph", "agent"])
async def test_a_rename_is_declared_once(make_runner, kind):
    async def job(ctx: Context, text) -> str:
        return await ctx.call(payroll(paid, "ann")) + await ctx.interrupt("And?", str)

    def named(name):
        if kind == "graph":
            return Chain(str, name=name).then(job).compile()
        if kind == "agent":
            return type(name, (Agent,), {"run": staticmethod(job)})()
        job.__name__ = name
        return job

    paid = Ledger()
    paused = await make_runner(named("old")).run("", checkpoint_id="a")
    runner = make_runner(named("new"))
    with pytest.raises(CheckpointMismatchError, match="'old': 'keep'"):
        await answer(runner, paused, True)
    paused = await answer(runner, paused, True, on_changed={"old": "keep"})
    assert ((await answer(runner, paused, "!")).output, paid) == ("ann: True!", ["ann"])


def sleeper(name, *, step="first"):
    async def job(ctx: Context, text: str) -> str:
        await ctx.step(step, echo, text)
        await ctx.interrupt("Go on?")
        await ctx.sleep(0.05)
        return text

    job.__name__ = name
    return job


async def test_a_renamed_run_is_found_by_the_workers_of_its_new_name(make_runner, clock):
    paused = await make_runner(sleeper("old")).run("text", checkpoint_id="a")
    runner = make_runner(sleeper("new"))
    await answer(runner, paused, True, on_changed={"old": "keep"})
    assert [run.target for run in await runner.list_runs()] == ["new"]
    clock.advance(1)
    async with runner.worker():
        await until_status(runner, "a", "completed")


async def test_a_refused_resume_does_not_rename_its_run(make_runner):
    paused = await make_runner(sleeper("old")).run("text", checkpoint_id="a")
    runner = make_runner(sleeper("new", step="other"))
    with pytest.raises(CheckpointMismatchError, match="old/first"):
        await answer(runner, paused, True, on_changed={"old": "keep"})
    assert [(run.target, run.status) for run in await runner.list_runs()] == [
        ("old", "interrupted")
    ]
