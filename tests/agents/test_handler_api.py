"""What the stock handlers are built on works for a user's handler too."""

from dataclasses import dataclass, field, replace

import pytest

from adk import (
    ChatModelAgent,
    Handler,
    MemoryStore,
    Runner,
    SharedData,
    SideCall,
    estimate_tokens,
    exit_tool,
)
from graphflow import Context, DefinitionError, Message, Usage, UsageError
from graphflow.models import ModelRequest, OverloadedError
from graphflow.testing import ScriptedModel, tool_call
from middleware import (
    Budget,
    Failover,
    Guardrail,
    Retry,
    ToolResultCache,
    ToolResultReduction,
    ToolSearch,
)
from tests.middleware.support import Screen, page, pages, runner_for, say, use


class Keyed(Handler):
    def __init__(self):
        self.keys = set()

    async def before_agent(self, ctx, state):
        self.keys.add(self.data_key(ctx))

    async def wrap_model(self, ctx, request, call):
        self.keys.add(self.data_key(ctx))
        return await call(request)

    async def wrap_tool(self, ctx, request, call):
        self.keys.add(self.data_key(ctx))
        return await call(request)


async def test_a_handler_has_one_key_of_its_own_in_all_its_hooks():
    first, second = Keyed(), Keyed()
    await runner_for([first, second], [*pages(1), "done"])[1].run("go")
    assert (first.keys, second.keys) == ({"Keyed"}, {"Keyed#2"})


async def test_a_handler_that_is_listed_twice_does_not_count_twice():
    budget = Budget(max_model_calls=3)
    assert (await runner_for([budget, budget], [*pages(2), "done"])[1].run("go")).output == "done"


async def test_two_failovers_each_remember_their_own_backup():
    outer, inner = ScriptedModel(["outer"]), ScriptedModel([*pages(1), "inner"])
    asked = []

    class Spy(Handler):
        async def wrap_model(self, ctx, request, call):
            asked.append(request.model)
            return await call(request)

    handlers = [Failover.to(outer), Spy(), Failover.to(inner)]
    model, runner = runner_for(handlers, [OverloadedError("busy")])
    assert (await runner.run("go")).output == "inner"
    assert asked == [model, model]


async def test_two_guardrails_keep_their_answers_apart():
    seen = {}

    class Spy(Handler):
        async def after_agent(self, ctx, state):
            seen.update(state.data)

    guards = [Guardrail(check_output=lambda text: False, answer=word) for word in ("A", "B")]
    result = await runner_for([*guards, Spy()], ["rude"])[1].run("go")
    assert (result.output, result.stop_reason) == ("A", "guardrail")
    assert seen == {"Guardrail": "A", "Guardrail#2": "B"}


@dataclass
class Login:
    user: str = field(repr=False)


async def test_the_cache_tells_apart_arguments_that_look_alike():
    class LogIn(Handler):
        async def wrap_tool(self, ctx, request, call):
            return await call(replace(request, arguments={"key": Login(request.arguments["key"])}))

    def read(key: Login) -> str:
        return key.user

    _, runner = runner_for(
        [LogIn(), ToolResultCache(read)], [use("a"), use("b"), "ok"], tools=[read]
    )
    assert [m.text for m in (await runner.run("go")).messages if m.role == "tool"] == ["a", "b"]


async def test_a_shortened_search_result_still_loads_its_tools():
    script = [tool_call("tool_search", {"query": "select:page"}), "done"]
    model, runner = runner_for(
        [ToolSearch([page]), ToolResultReduction(max_chars=4)], script, tools=[]
    )
    await runner.run("go")
    assert [tool.name for tool in model.requests[1].tools] == ["tool_search", "page"]


async def test_a_cached_message_outlives_a_pause_under_any_key():
    class First(Handler):
        async def wrap_tool(self, ctx, request, call):
            await request.cache.put("a/b#2:", await call(request))
            await ctx.interrupt("go on?")
            return await request.cache.get("a/b#2:")

    _, runner = runner_for([First()], [*pages(2, size=1), "done"])
    result = await runner.run("go")
    while result.interrupts:
        result = await runner.resume(result.checkpoint_id, {result.interrupts[0].id: True})
    assert [m.text for m in result.messages if m.role == "tool"] == ["page 0 "] * 2


async def test_a_side_call_is_wrapped_and_counted_but_not_streamed():
    helper = ScriptedModel([OverloadedError("busy"), say("a hint", usage=Usage(3, 4))])
    hint = SideCall("hint", [Retry(initial_delay=0)])

    class Hint(Handler):
        async def before_agent(self, ctx, state):
            reply = await ctx.call(hint, ModelRequest([Message.user("Hint?")], model=helper))
            state.add_instruction(reply.text)

    model, runner = runner_for([Hint()], [say("done", usage=Usage(1, 1))], instruction="Work.")
    result = await (screen := Screen()).follow(runner.stream("go"))
    assert model.requests[0].messages[0].text == "Work.\n\na hint"
    assert (screen.ever, result.usage) == ("done", Usage(4, 5))


def test_a_handler_can_refuse_an_output_type():
    class EndsWithText(Handler):
        def check_output_type(self, output_type):
            output_type.check("none", "the fallback")

    runner_for([EndsWithText()], [])
    with pytest.raises(DefinitionError, match="the fallback"):
        runner_for([EndsWithText()], [], output_type=int)


async def test_the_estimate_is_that_of_the_state():
    class Compare(Handler):
        async def before_agent(self, ctx, state):
            parts = {"instruction": state.instruction, "tools": state.tools}
            same = estimate_tokens(*state.messages, **parts) == state.tokens > 100
            state.finish(str(same), stop_reason="compared")

    _, runner = runner_for([Compare()], [], instruction="Work.")
    assert (await runner.run("x" * 400)).output == "True"


async def test_a_caller_learns_why_an_agent_ended_also_on_replay():
    model = ScriptedModel([tool_call("exit", {"result": "bye"}), "hello"])
    agent = ChatModelAgent(model=model, tools=[exit_tool])

    async def flow(ctx: Context) -> list[str]:
        with pytest.raises(UsageError, match="has not called"):
            agent.last_stop_reason(ctx)
        reasons = []
        for _ in range(2):
            await ctx.call(agent, "go")
            reasons.append(agent.last_stop_reason(ctx))
        await ctx.interrupt("go on?")
        return reasons

    runner = Runner(flow)
    (interrupt,) = (await runner.run(checkpoint_id="r")).interrupts
    assert (await runner.resume("r", {interrupt.id: True})).output == ["exit", "completed"]


NOTES = SharedData("notes")


async def test_shared_data_changes_once_and_only_through_a_successful_update():
    def fail(notes):
        notes["seen"].append("lost")
        raise ValueError("no")

    async def flow(ctx: Context) -> list[str]:
        await NOTES.update(ctx, lambda notes: notes.setdefault("seen", []).append("once"))
        NOTES.read(ctx)["seen"].append("a copy")
        for change, error in (fail, "no"), (lambda notes: notes.update(x=(1,)), "tuple"):
            with pytest.raises(Exception, match=error):
                await NOTES.update(ctx, change)
        await ctx.interrupt("go on?")
        return await ctx.step("read", lambda: NOTES.read(ctx)["seen"])

    runner = Runner(flow, store=MemoryStore())
    (interrupt,) = (await runner.run(checkpoint_id="r")).interrupts
    assert (await runner.resume("r", {interrupt.id: True})).output == ["once"]
    assert await NOTES.read_stored(runner.store, "r") == {"seen": ["once"]}
