"""A fleet's run is rehearsed in the caller's process, with its child runs."""

import pytest

from adk import ChatModelAgent
from graphflow import Context, Message, Usage, tool
from graphflow.testing import ScriptedModel, tool_call
from tests.temporal.pools import custom, placed

pytestmark = pytest.mark.services


@pytest.mark.parametrize("far", ["agent", "custom", "tool"])
async def test_a_placed_child_is_rehearsed_here_from_its_own_journal(cluster, far):
    effects = []

    @tool
    def pay(cents: int) -> str:
        effects.append(cents)
        return f"paid {cents}"

    def script(request):
        if (last := request.messages[-1]).role == "tool":
            return Message.assistant(last.text, usage=Usage(3, 2))
        return tool_call("pay", {"cents": 5})

    async def run(ctx: Context, messages) -> str:
        return await ctx.step("pay", pay.fn, 5)

    agent = ChatModelAgent(name="child", model=ScriptedModel(script), tools=[pay])
    child = custom(run) if far == "custom" else agent

    async def parent(ctx: Context) -> str:
        return await ctx.call(child, "go")

    async with placed(cluster, parent, pay if far == "tool" else child) as runner:
        result = await runner.run(checkpoint_id="a")

    rehearsal = await runner.rehearse("a")  # No worker is left.

    assert (rehearsal.output, rehearsal.differences, effects) == ("paid 5", (), [5])
    assert rehearsal.usage == rehearsal.recording.usage == result.usage
    assert len(await runner.list_runs()) == 2
