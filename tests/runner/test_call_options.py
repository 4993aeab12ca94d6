"""A call's `options=` outlast a pause, or the resume is refused."""

from dataclasses import dataclass

import pytest
from pydantic import SecretStr

from adk import ChatModelAgent, CheckpointMismatchError
from graphflow import Chain, Context, register_type
from graphflow.journal.log import RunLog
from graphflow.models import ModelOptions
from graphflow.testing import ScriptedModel, tool_call
from tests.agents.support import gated, in_order
from tests.runner.support import Ledger, answer, in_one_process

LOCAL = in_one_process("Options that cannot be stored cannot travel.")


@dataclass(frozen=True)
class Mode:
    name: str


@dataclass(frozen=True)
class Login:
    password: SecretStr


@dataclass(frozen=True)
class DryRun:
    token: str = "made-up-key"


register_type(Mode, "tests.Mode")
register_type(Login, "tests.Login")


async def ask(ctx: Context, said: str = "") -> str:
    await ctx.interrupt("Go on?", bool)
    return said + (ctx.option(Mode) or Mode("-")).name


async def clean_up(ctx: Context) -> str:
    await ctx.interrupt("Go on?", bool)
    given = ctx.option(DryRun) or ctx.option(Login) or ctx.option(ModelOptions)
    return "pretended" if given else "deleted"


def three(last="c"):
    stages = Chain(str, name="three").then(ask, name="a").then(ask, name="b")
    return stages.then(ask, name=last).compile()


async def test_options_come_back_by_node_path_and_a_resume_may_give_others(make_runner):
    options = {"": [Mode("all ")], "b": [Mode("b ")], "c": [Mode("c")]}
    paused = await make_runner(three()).run("", options=options)
    paused = await answer(make_runner(three()), paused, True)
    paused = await answer(make_runner(three()), paused, True, options={"c": [Mode("other")]})
    assert (await answer(make_runner(three()), paused, True)).output == "all b other"


async def test_model_options_come_back(make_runner):
    model = ScriptedModel(in_order(tool_call("refund", {"cents": 5}), "Done."))
    agent = ChatModelAgent(name="desk", model=model, tools=[gated(Ledger())])
    options = ModelOptions(temperature=0.0, stop=["END"])
    await answer(make_runner(agent), await make_runner(agent).run("?", options=[options]), True)
    assert [request.options for request in model.requests] == [options, options]


async def test_options_come_back_under_a_worker_and_in_a_fork(make_runner):
    async def job(ctx: Context) -> str:
        await ctx.wait_for_event("go")
        return ctx.option(Mode).name

    runner = make_runner(job)
    await runner.run(checkpoint_id="a", options=[Mode("kept")])
    await runner.fork("a", "b")
    async with runner.worker() as worker:
        await worker.resume("b")
        for id in "ab":
            await runner.send_event(id, "go")
            assert (await worker.handle(id).result()).output == "kept"


@LOCAL
@pytest.mark.parametrize(
    "option",
    [DryRun(), Login(SecretStr("made-up-key")), ModelOptions(extra={"key": "made-up-key"})],
)
async def test_an_option_that_is_not_stored_has_to_be_given_again(make_runner, option):
    runner = make_runner(clean_up)
    paused = await runner.run(checkpoint_id="a", options=[option])
    stored = await runner.store.read("a")
    for on_changed in (None, "new"):
        with pytest.raises(CheckpointMismatchError, match=f"lacks: .*{type(option).__name__}"):
            await answer(runner, paused, True, on_changed=on_changed)
    assert await runner.store.read("a") == stored
    assert (await runner.check("a")).unchecked == ("clean_up/:options",)
    assert (await runner.check("a", options=[option])).unchecked == ()
    assert (await answer(runner, paused, True, options=[option])).output == "pretended"
    log = await RunLog.read(runner.store, "a")
    assert "made-up-key" not in str(log.records)


@LOCAL
async def test_a_worker_leaves_a_run_whose_options_it_lacks(make_runner):
    async def job(ctx: Context) -> bool:
        await ctx.wait_for_event("go")
        return bool(ctx.option(DryRun))

    runner = make_runner(job)
    await runner.run(checkpoint_id="a", options=[DryRun()])
    await runner.send_event("a", "go")
    async with runner.worker() as worker:
        with pytest.raises(CheckpointMismatchError, match="DryRun"):
            await worker.handle("a").result()
    assert (await runner.resume("a", options=[DryRun()])).output is True


async def test_the_options_of_a_renamed_node_are_dropped_only_on_request(make_runner):
    paused = await make_runner(three()).run("", checkpoint_id="a", options={"c": [Mode("c")]})
    runner = make_runner(three(last="d"))
    for refused in (runner.check("a"), answer(runner, paused, True)):
        with pytest.raises(CheckpointMismatchError, match="Mode at 'c'"):
            await refused
    paused = await answer(runner, paused, True, on_changed={"three/:options": "new"})
    assert (await answer(runner, await answer(runner, paused, True), True)).output == "---"


@LOCAL
async def test_options_and_a_rename_are_stored_as_the_manual_says(make_runner):
    paused = await make_runner(three()).run("", checkpoint_id="a", options=[DryRun()])
    runner = make_runner(Chain(str, name="one").then(ask, name="a").compile())
    choices = {"three": "keep", "three/:options": "new"}
    await answer(runner, paused, True, options={"a": [Mode("x")]}, on_changed=choices)
    records = (await RunLog.read(runner.store, "a")).records
    assert records[0]["options"] == [{"path": "", "name": "DryRun"}]
    assert {"type": "renamed", "target": "one"} in records
    mode = {"path": "a", "name": "tests.Mode", "value": {"name": "x"}}
    assert {"type": "options", "options": [mode]} in records
