"""Burr. It has no models or tools, so its agent is two hand-written actions over plain dicts.

An Application holds one run's state, so making it from the built graph is timed.
"""

import asyncio
from contextlib import asynccontextmanager
from itertools import pairwise

from burr.core import ApplicationBuilder, Condition, action
from burr.core.action import streaming_action
from burr.core.graph import GraphBuilder

from benchmarks.suite.contenders.synced import check_synced
from benchmarks.suite.script import CHUNK, PlainChat, check


@action(reads=[], writes=[])
async def end(state):
    return state


def graph_of(transitions, **actions):
    return GraphBuilder().with_actions(end=end, **actions).with_transitions(*transitions).build()


def application(graph, start, **state):
    return ApplicationBuilder().with_graph(graph).with_entrypoint(start).with_state(**state)


def incrementer():
    @action(reads=["x"], writes=["x"])
    async def increment(state):
        return state.update(x=state["x"] + 1)

    return increment


def invoking(graph, start, expected):
    async def run():
        app = await application(graph, start, x=0).abuild()
        *_, state = await app.arun(halt_before=["end"])
        check(state["x"], expected)

    return run


class Burr:
    def chain(self, size):
        actions = {f"n{index}": incrementer() for index in range(size)}
        return invoking(graph_of(pairwise([*actions, "end"]), **actions), "n0", size)

    def cycle(self, size):
        again = Condition.lmda(lambda state: state["x"] < size, ["x"])
        graph = graph_of([("loop", "loop", again), ("loop", "end")], loop=incrementer())
        return invoking(graph, "loop", size)

    def fanout(self, size):
        from burr.core.parallelism import MapStates

        @action(reads=["x"], writes=[])
        async def work(state):
            await asyncio.sleep(0)
            return state

        class Fan(MapStates):
            reads = writes = property(lambda self: ["x"])

            def is_async(self):
                return True

            def action(self, state, inputs):
                return work

            async def states(self, state, context, inputs):
                for item in range(size):
                    yield state.update(x=item)

            async def reduce(self, state, states):
                return state.update(x=sum([branch["x"] async for branch in states]))

        return invoking(graph_of([("fan", "end")], fan=Fan()), "fan", sum(range(size)))

    def stream(self, script):
        @streaming_action(reads=[], writes=["text"])
        async def model(state):
            for _ in range(script.chunks):
                yield {"delta": CHUNK}, None
            yield {"delta": ""}, state.update(text=CHUNK * script.chunks)

        graph = graph_of([("model", "end")], model=model)

        async def run():
            app = await application(graph, "model").abuild()
            _, items = await app.astream_result(halt_after=["model"])
            script.verify_chunks([item["delta"] async for item in items])

        return run

    def agent(self, script, persister=None):
        chat = PlainChat(script)

        @action(reads=["messages"], writes=["messages"])
        async def model(state):
            return state.append(messages=await chat.reply(state["messages"]))

        @action(reads=["messages"], writes=["messages"])
        async def tool(state):
            return state.append(messages=await chat.respond(state["messages"][-1]))

        called = Condition.lmda(lambda state: "call" in state["messages"][-1], ["messages"])
        transitions = [("model", "tool", called), ("model", "end"), ("tool", "model")]
        graph = graph_of(transitions, model=model, tool=tool)

        async def run():
            builder = application(graph, "model", messages=[chat.prompt])
            if persister:
                builder = builder.with_state_persister(persister).with_identifiers("t", "p")
            *_, state = await (await builder.abuild()).arun(halt_before=["end"])
            chat.verify(state["messages"])

        return run

    @asynccontextmanager
    async def sqlite(self, script, path):
        from burr.integrations.persisters.b_aiosqlite import AsyncSQLitePersister

        async with AsyncSQLitePersister.from_values(path) as persister:
            await persister.initialize()
            await check_synced(persister.connection)
            yield self.agent(script, persister)
            PlainChat(script).verify((await persister.load("p", "t"))["state"]["messages"])
