"""Runs whose handlers keep data, each paused where that data matters.

`tests/data/format-1-handlers.db` is what `python -m tests.middleware.paused_in_format_1 FILE`
stored with the packages of 83135ed.
"""

import sys

import anyio

from adk import ChatModelAgent, Handler, Runner, SQLiteStore
from graphflow.models import OverloadedError
from graphflow.testing import ScriptedModel, tool_call
from middleware import Failover, Guardrail, ToolResultCache, ToolSearch
from tests.middleware.support import noting, page, use


class PauseAtTheEnd(Handler):
    async def after_model_rewrite_state(self, ctx, state):
        if not state.messages[-1].tool_calls:
            await ctx.interrupt("pause")


class PauseAfterTools(Handler):
    async def wrap_tool(self, ctx, request, call):
        result = await call(request)
        if ctx.address.startswith("agent/tools/"):
            await ctx.interrupt("pause")
        return result


class Polite(Guardrail):
    pass


def agent(replies, *handlers, tools=()):
    return ChatModelAgent(model=ScriptedModel(replies), tools=tools, handlers=handlers)


def failover(replies, spare):
    return agent(replies, Failover.to(ScriptedModel(spare)), PauseAfterTools(), tools=[page])


def guardrail(replies):
    return agent(replies, Polite(check_output=lambda text: False, answer="No."), PauseAtTheEnd())


def search(replies):
    return agent(replies, ToolSearch([page]), PauseAfterTools())


def cache(replies, ledger):
    return agent(replies, PauseAfterTools(), ToolResultCache("read"), tools=[noting(ledger)])


async def main(path):
    store = SQLiteStore(path)
    find = tool_call("tool_search", {"query": "select:page"})
    for id, target in {
        "failover": failover([OverloadedError("busy")], [tool_call("page", {"n": 1})]),
        "guardrail": guardrail(["Rude."]),
        "search": search([find]),
        "cache": cache([use("a")], []),
    }.items():
        await Runner(target, store=store).run("go", checkpoint_id=id)
    chat = Runner(agent([find, "Found."], ToolSearch([page])), store=store)
    await chat.run("go", conversation_id="chat")
    store.close()


if __name__ == "__main__":
    anyio.run(main, sys.argv[1])
