from dataclasses import replace

import anyio
from hypothesis import given
from hypothesis import strategies as st

from adk import ChatModelAgent, Handler, Runner
from graphflow import Message
from graphflow.testing import ScriptedModel, tool_call
from tests.agents.support import assert_paired, lookup, texts

ids = st.sampled_from("abc")
messages = st.one_of(
    st.builds(Message.user, st.just("u")),
    st.builds(Message.tool, st.just("r"), ids),
    st.lists(ids, max_size=3).map(
        lambda ids: Message.assistant("a", tool_calls=[tool_call("lookup", id=id) for id in ids])
    ),
)


@given(st.lists(messages, max_size=8), st.integers(1, 6), st.booleans())
def test_the_model_only_ever_sees_calls_and_results_in_pairs(history, keep, in_a_wrapper):
    class Careless(Handler):
        async def before_model_rewrite_state(self, ctx, state):
            if not in_a_wrapper:
                state.messages = state.messages[-keep:]

        async def wrap_model(self, ctx, request, call):
            if in_a_wrapper:
                request = replace(request, messages=request.messages[-keep:])
            return await call(request)

    model = ScriptedModel([[tool_call("lookup", {"id": "1"}), tool_call("lookup")], "done"])
    agent = ChatModelAgent(model=model, tools=[lookup], handlers=[Careless()])
    assert Runner(agent).run_sync([*history, Message.user("go")]).output == "done"
    for request in model.requests:
        assert_paired(request.messages)


async def test_a_result_that_came_late_is_moved_to_its_call():
    asking = Message.assistant(tool_calls=[tool_call("lookup", id="1")])
    model = ScriptedModel(["ok"])
    given = [asking, Message.user("hello?"), Message.tool("found", "1")]
    await Runner(ChatModelAgent(model=model)).run(given)
    assert texts(model.requests[0].messages) == ["", "found", "hello?"]


async def test_the_messages_of_a_cancelled_run_can_start_the_next():
    async def slow(ctx) -> str:
        await anyio.wait_all_tasks_blocked()
        await runner.cancel(ctx.checkpoint_id)
        await anyio.sleep_forever()

    model = ScriptedModel([[tool_call("slow"), tool_call("lookup", {"id": "A"})], "ok"])
    runner = Runner(ChatModelAgent(model=model, tools=[slow, lookup]))
    cancelled = await runner.run("go")
    await runner.run([*cancelled.messages, Message.user("and now?")])

    unknown, finished = texts(model.requests[1].messages, "tool")
    assert "outcome is unknown" in unknown and "shipped" in finished
    assert_paired(model.requests[1].messages)
