"""LangGraph's StateGraph alone. Its agent is two hand-written nodes over plain dicts."""

import asyncio
import operator
from contextlib import asynccontextmanager
from typing import Annotated, TypedDict

from langgraph.channels import DeltaChannel
from langgraph.graph import END, START, StateGraph
from langgraph.types import Send

from benchmarks.suite.contenders.synced import check_synced
from benchmarks.suite.script import NO_LIMIT, PlainChat, check

CONFIG = {"recursion_limit": NO_LIMIT, "configurable": {"thread_id": "t"}}


class Counter(TypedDict):
    x: int


class Sum(Counter):
    total: Annotated[int, operator.add]


def incrementer():
    async def increment(state):
        return {"x": state["x"] + 1}

    return increment


def invoking(builder, expected):
    graph = builder.compile()

    async def run():
        check((await graph.ainvoke({"x": 0}, CONFIG))["x"], expected)

    return run


@asynccontextmanager
async def saver_at(path):
    from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

    async with AsyncSqliteSaver.from_conn_string(path) as saver:
        await saver.setup()
        await check_synced(saver.conn)
        yield saver


class GraphAgent:
    """What LangGraph and LangChain share. A subclass has `graph`, `prompt` and `verify`."""

    def conversing(self, script, graph):
        async def run():
            state = await graph.ainvoke({"messages": [self.prompt(script)]}, CONFIG)
            self.verify(script, state["messages"])

        return run

    def agent(self, script):
        return self.conversing(script, self.graph(script))

    @asynccontextmanager
    async def sqlite(self, script, path):
        """With the default durability, "async": a step's write overlaps the next step."""
        async with saver_at(path) as saver:
            graph = self.graph(script, saver)
            yield self.conversing(script, graph)
            self.verify(script, (await graph.aget_state(CONFIG)).values["messages"])


class LangGraph(GraphAgent):
    def chain(self, size):
        nodes = [(f"n{index}", incrementer()) for index in range(size)]
        return invoking(StateGraph(Counter).add_sequence(nodes).set_entry_point("n0"), size)

    def cycle(self, size):
        async def route(state):  # A sync one would be sent to a thread.
            return "loop" if state["x"] < size else END

        builder = StateGraph(Counter).add_node("loop", incrementer()).set_entry_point("loop")
        return invoking(builder.add_conditional_edges("loop", route), size)

    def fanout(self, size):
        async def split(state):
            return [Send("work", item) for item in range(size)]

        async def work(item):
            await asyncio.sleep(0)
            return {"total": item}

        async def join(state):
            return {"x": state["total"]}

        builder = StateGraph(Sum).add_sequence([work, join]).add_conditional_edges(START, split)
        return invoking(builder, sum(range(size)))

    def channel(self):
        return operator.add

    def graph(self, script, saver=None):
        chat = PlainChat(script)

        class Chat(TypedDict):
            messages: Annotated[list, self.channel()]

        async def model(state):
            return {"messages": [await chat.reply(state["messages"])]}

        async def tool(state):
            return {"messages": [await chat.respond(state["messages"][-1])]}

        async def route(state):
            return "tool" if "call" in state["messages"][-1] else END

        builder = StateGraph(Chat).add_sequence([tool, model]).set_entry_point("model")
        return builder.add_conditional_edges("model", route).compile(saver)

    def prompt(self, script):
        return PlainChat(script).prompt

    def verify(self, script, messages):
        PlainChat(script).verify(messages)


class LangGraphDelta(LangGraph):
    """Stores only what each step adds to the history."""

    def channel(self):
        return DeltaChannel(lambda old, writes: old + [item for write in writes for item in write])
