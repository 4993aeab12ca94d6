"""A hook's slip is an error, and never a silent loss."""

import pytest

from adk import ChatModelAgent, Handler, Runner
from graphflow import GraphflowError
from graphflow.testing import ScriptedModel, tool_call
from tests.agents.support import lookup


async def run_with(**hooks):
    model = ScriptedModel([tool_call("lookup", {"id": "A"}), "Done."])
    handler = type("Slip", (Handler,), hooks)()
    await Runner(ChatModelAgent(model=model, tools=[lookup], handlers=[handler])).run("go")


@pytest.mark.parametrize("name", ["mesages", "count", "data", "output"])
async def test_an_assignment_that_would_be_lost(name):
    async def assign(self, ctx, state):
        setattr(state, name, {})

    with pytest.raises(GraphflowError, match=f"Slip.before_agent assigned state.{name},"):
        await run_with(before_agent=assign)


async def without_return(self, ctx, request, call):
    await call(request)


async def without_await(self, ctx, request, call):
    return call(request)


@pytest.mark.parametrize("wrapper", [without_return, without_await])
async def test_a_tool_wrapper_that_does_not_return_the_result(wrapper):
    with pytest.raises(GraphflowError, match="A wrap_tool hook returned"):
        await run_with(wrap_tool=wrapper)
