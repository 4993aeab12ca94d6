import anyio
import pytest

import adk
from adk import ChatModelAgent, Handler, MaxIterationsError, Runner, exit_tool
from graphflow import (
    Attachment,
    Context,
    DefinitionError,
    InvalidValueError,
    Message,
    ToolCall,
    ToolError,
    Usage,
    tool,
)
from graphflow.models import ModelOptions
from graphflow.testing import ScriptedModel, tool_call
from tests.agents.support import gated, in_order, lookup, only, texts


async def run(script, value="go", **options):
    model = ScriptedModel(script)
    return model, await Runner(ChatModelAgent(model=model, **options)).run(value)


async def test_the_model_gets_tool_results_until_it_answers():
    script = [tool_call("lookup", {"id": "A1"}), "It shipped."]
    model, result = await run(script, "Where is A1?", instruction="Be {brief}.", tools=[lookup])

    assert (result.status, result.stop_reason) == ("completed", "completed")
    assert result.output == "It shipped."
    assert [message.role for message in result.messages] == [
        "user",
        "assistant",
        "tool",
        "assistant",
    ]
    assert texts(model.requests[0].messages) == ["Be {brief}.", "Where is A1?"]
    assert model.requests[1].messages[-1].text == '{"id":"A1","state":"shipped"}'
    assert [offered.name for offered in model.requests[0].tools] == ["lookup"]


async def test_input_may_be_messages_but_nothing_else():
    given = [Message.user("a"), Message.assistant("b"), Message.user("c")]
    _, result = await run(["d"], given)
    assert texts(result.messages) == ["a", "b", "c", "d"]

    async def flow(ctx: Context) -> str:
        return await ctx.call(ChatModelAgent(model=ScriptedModel([])), 3)

    with pytest.raises(InvalidValueError, match="text or Messages, not a int"):
        await Runner(flow).run()


async def test_calls_run_side_by_side_and_results_keep_call_order():
    second_done = anyio.Event()

    async def first() -> str:
        await second_done.wait()
        return "1"

    async def second() -> str:
        second_done.set()
        return "2"

    _, result = await run([[tool_call("first"), tool_call("second")], "ok"], tools=[first, second])
    assert texts(result.messages, "tool") == ["1", "2"]


async def test_sequential_calls_stop_at_a_pause():
    paid, noted = [], []
    calls = [tool_call("refund", {"cents": 1}), tool_call("note", {"cents": 2})]
    tools = [gated(paid), gated(noted, "note", approval=False)]
    model = ScriptedModel(in_order(calls, "ok"))
    runner = Runner(ChatModelAgent(model=model, tools=tools, parallel_tools=False))

    paused = await runner.run("go")
    assert noted == []
    await runner.resume(paused.checkpoint_id, {only(paused).id: True})
    assert (paid, noted) == ([1], [2])


async def test_failures_go_back_to_the_model_and_the_valid_call_runs():
    def boom() -> str:
        raise KeyError("x" * 5000)

    def polite() -> str:
        raise ToolError("try later")

    calls = [
        tool_call("boom"),
        tool_call("polite"),
        tool_call("made/up#2"),
        tool_call(""),
        tool_call("lookup", {"id": 1, "extra": 2}),
        ToolCall("lookup", unparsed='{"id": "A'),
        tool_call("lookup", {"id": "A1"}),
    ]
    _, result = await run([calls, "done"], tools=[boom, polite, lookup])

    results = [message for message in result.messages if message.role == "tool"]
    assert [message.is_error for message in results] == [True] * 6 + [False]
    assert results[0].text.startswith("Error: KeyError") and len(results[0].text) < 1100
    assert results[1].text == "Error: try later"
    assert "no tool named 'made/up#2'" in results[2].text and "boom, polite" in results[2].text
    assert "id: Input should be a valid string" in results[4].text and "extra" in results[4].text
    assert "not a JSON object" in results[5].text


async def test_a_call_cut_off_by_the_output_limit_is_named_as_such_and_not_run():
    paid = []
    call = ToolCall("refund", unparsed='{"cents": 1')
    cut = Message.assistant(tool_calls=[call], finish_reason="length")
    _, result = await run([cut, "ok"], tools=[gated(paid, approval=False)])
    assert "output limit" in result.messages[2].text and paid == []


async def test_calls_are_run_whatever_the_finish_reason_and_text():
    reply = Message.assistant(
        "Let me see.", tool_calls=[tool_call("lookup", {"id": "A"})], finish_reason="stop"
    )
    _, result = await run([reply, "done"], tools=[lookup])
    assert result.output == "done"


async def test_a_streaming_tool_is_joined_and_attachments_pass():
    image = Attachment("data:image/png;base64,AAAA", media_type="image/png")

    async def words():
        yield "a "
        yield "b"

    def shot() -> Attachment:
        return image

    _, result = await run([[tool_call("words"), tool_call("shot")], "ok"], tools=[words, shot])
    assert result.messages[2].text == "a b"
    assert result.messages[3].attachments == (image,)


async def test_the_iteration_limit_raises_and_a_higher_one_resumes():
    model = ScriptedModel(in_order(*[tool_call("lookup", {"id": "A"})] * 3, "done"))
    runner = Runner(ChatModelAgent(model=model, tools=[lookup], max_iterations=2))
    with pytest.raises(MaxIterationsError, match="2 model calls"):
        await runner.run("go", checkpoint_id="r")

    again = Runner(ChatModelAgent(model=model, tools=[lookup]), store=runner.store)
    assert (await again.resume("r")).output == "done"
    assert len(model.requests) == 4


async def test_the_iteration_limit_can_return_what_there_is():
    reply = Message.assistant("So far.", tool_calls=[tool_call("lookup", {"id": "A"})])
    _, result = await run([reply], tools=[lookup], max_iterations=1, on_max_iterations="return")
    assert (result.output, result.stop_reason) == ("So far.", "max_iterations")
    assert result.messages[-1].role == "tool"


async def test_a_direct_return_ends_the_run_after_its_batch():
    direct = tool(lookup.fn, name="direct", return_directly=True)
    calls = [tool_call("direct", {"id": "1"}), tool_call("direct", {"id": "2"})]
    _, result = await run([[*calls, tool_call("lookup", {"id": "3"})]], tools=[direct, lookup])
    assert (result.output, result.stop_reason) == (
        '{"id":"2","state":"shipped"}',
        "return_directly",
    )
    assert len(texts(result.messages, "tool")) == 3


async def test_a_failed_direct_return_goes_back_to_the_model():
    direct = tool(lookup.fn, name="direct", return_directly=True)
    _, result = await run([tool_call("direct"), "sorry"], tools=[direct])
    assert result.output == "sorry"


async def test_the_exit_tool():
    _, result = await run([tool_call("exit", {"result": "bye"})], tools=[exit_tool])
    assert (result.output, result.stop_reason) == ("bye", "exit")


async def test_a_reply_cut_short_says_so():
    _, result = await run([Message.assistant("The answer i", finish_reason="length")])
    assert (result.output, result.stop_reason) == ("The answer i", "length")


async def test_output_key_and_an_instruction_that_reads_the_session():
    writer = ChatModelAgent(name="writer", model=ScriptedModel(["a poem"]), output_key="draft")
    model = ScriptedModel(["fine"])
    critic = ChatModelAgent(
        name="critic", model=model, instruction=lambda ctx: f"Judge {ctx.session['draft']}."
    )

    async def flow(ctx: Context, topic: str) -> str:
        await ctx.call(writer, topic)
        return await ctx.call(critic, "well?")

    await Runner(flow).run("rain")
    assert model.requests[0].messages[0].text == "Judge a poem."


async def test_an_instruction_sees_the_same_session_after_a_resume():
    async def bump(ctx: Context) -> str:
        await ctx.update_session(lambda session: session.update(n=2))
        return "ok"

    model = ScriptedModel(in_order(tool_call("bump"), tool_call("refund", {"cents": 1}), "done"))
    agent = ChatModelAgent(
        model=model, tools=[bump, gated([])], instruction=lambda ctx: f"n={ctx.session['n']}"
    )
    runner = Runner(agent)
    paused = await runner.run("go", session={"n": 1})
    await runner.resume(paused.checkpoint_id, {only(paused).id: True})
    assert [request.messages[0].text for request in model.requests] == ["n=1"] * 3


async def test_usage_counts_children_once_across_a_resume():
    def costing(reply):
        calls = [] if isinstance(reply, str) else [reply]
        return Message.assistant("" if calls else reply, tool_calls=calls, usage=Usage(10, 1))

    inner_script = in_order(costing(tool_call("refund", {"cents": 1})), costing("paid"))
    inner = ChatModelAgent(name="clerk", model=ScriptedModel(inner_script), tools=[gated([])])
    script = in_order(costing(tool_call("clerk", {"request": "pay"})), costing("done"))
    runner = Runner(ChatModelAgent(model=ScriptedModel(script), tools=[inner.as_tool()]))

    paused = await runner.run("go", checkpoint_id="r")
    assert paused.usage == (await runner.resume("r")).usage == Usage(20, 2)
    assert (await runner.resume("r", {only(paused).id: True})).usage == Usage(40, 4)
    assert (await runner.resume("r")).usage == Usage(40, 4)


async def test_call_options_override_the_agents():
    model = ScriptedModel(["ok"])
    agent = ChatModelAgent(model=model, options=ModelOptions(temperature=1, seed=3))
    await Runner(agent).run("go", options=[ModelOptions(temperature=0)])
    assert model.requests[0].options == ModelOptions(temperature=0, seed=3)


async def test_the_language_is_the_agents_or_else_the_processes():
    script = [tool_call("nope"), "ok"]
    model, chinese = await run(script, tools=[exit_tool], language="zh")
    assert chinese.messages[2].text.startswith("错误：没有名为")
    assert (await run(script))[1].messages[2].text.startswith("Error:")
    adk.set_language("zh")
    try:
        assert (await run(script))[1].messages[2].text.startswith("错误")
        assert (await run(script, language="en"))[1].messages[2].text.startswith("Error:")
        assert "结束任务" in model.requests[0].tools[0].description
    finally:
        adk.set_language("en")
    with pytest.raises(DefinitionError, match='"en" or "zh"'):
        adk.set_language("fr")


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"model": "some-model"}, "takes a ChatModel"),
        ({"tools": [lookup, lookup.fn]}, "Two tools are named 'lookup'"),
        ({"tools": [ChatModelAgent(model=ScriptedModel([]))]}, "as_tool"),
        ({"handlers": [Handler]}, "Handler instances"),
        ({"max_iterations": 0}, "from 1 up"),
        ({"max_output_retries": "2"}, "from 0 up"),
        ({"options": {"temperature": 0}}, "takes a ModelOptions"),
        ({"tools": lookup}, "tools= takes a list"),
        ({"handlers": Handler()}, "handlers= takes a list"),
        ({"instruction": lambda: "Be brief."}, "function of the Context"),
        ({"output_type": {"type": "object"}}, "no JSON Schema"),
        ({"on_max_iterations": "stop"}, '"raise" or "return"'),
        ({"instruction": 3}, "text or a function"),
        ({"name": " "}, "name="),
        ({"language": "de"}, '"en" or "zh"'),
        ({"output_type": anyio.Event}, "not data"),
    ],
)
def test_a_bad_definition_is_refused_at_once(options, complaint):
    with pytest.raises(DefinitionError, match=complaint):
        ChatModelAgent(**{"model": ScriptedModel([]), **options})
