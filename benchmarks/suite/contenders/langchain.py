"""LangGraph's agent API: LangChain's `create_agent`, with its messages, models and tools."""

from contextlib import asynccontextmanager
from typing import Annotated

from langchain.agents import AgentState, create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langgraph.channels import DeltaChannel
from langgraph.graph.message import _messages_delta_reducer

from benchmarks.suite.contenders.langgraph import CONFIG, GraphAgent, saver_at
from benchmarks.suite.script import ANSWER, API_KEY, CHUNK, PROMPT, Talk


def scripted(script):
    class Scripted(BaseChatModel):
        _llm_type = property(lambda self: "scripted")

        def bind_tools(self, tools, **kwargs):
            return self

        def _generate(self, *args, **kwargs):
            raise NotImplementedError("Only the async path is measured.")

        async def _agenerate(self, messages, stop=None, run_manager=None, **kwargs):
            turn = len(messages) // 2
            if await script.wants_tool(turn):
                call = {"name": "bump", "args": {"x": turn}, "id": f"c{turn}"}
                message = AIMessage("", tool_calls=[call])
            else:
                message = AIMessage(ANSWER)
            return ChatResult(generations=[ChatGeneration(message=message)])

        async def _astream(self, messages, stop=None, run_manager=None, **kwargs):
            for _ in range(script.chunks):
                yield ChatGenerationChunk(message=AIMessageChunk(CHUNK))

    return Scripted()


def remote(script, url):
    from langchain_openai import ChatOpenAI

    return ChatOpenAI(model=script.model_name, base_url=url, api_key=API_KEY)


class LangChain(GraphAgent):
    schema = None

    def graph(self, script, saver=None, *, url=None):
        model = remote(script, url) if url else scripted(script)
        return create_agent(model, [script.tool()], checkpointer=saver, state_schema=self.schema)

    def prompt(self, script):
        return ("user", PROMPT)

    def verify(self, script, messages):
        script.verify(messages[-1].content, [m.content for m in messages if m.type == "tool"])

    def http(self, script, url):
        return self.conversing(script, self.graph(script, url=url))

    def stream(self, script, url=None):
        graph = self.graph(script, url=url)

        async def run():
            events = graph.astream({"messages": [self.prompt(script)]}, stream_mode="messages")
            script.verify_chunks([chunk.content async for chunk, _ in events])

        return run

    http_stream = stream

    async def earlier_turns(self, path, turns):
        """In one run, since a run for each turn would take minutes and store a gigabyte."""
        async with saver_at(path) as saver:
            messages = Talk.history(turns)[:-1]
            await self.graph(Talk(0), saver).ainvoke({"messages": messages}, CONFIG)

    @asynccontextmanager
    async def conversation(self, talk, path):
        async def turn():
            state = await graph.ainvoke({"messages": [("user", talk.prompt)]}, CONFIG)
            talk.verify_turn(state["messages"][-1].content)

        async with saver_at(path) as saver:
            graph = self.graph(talk, saver)
            yield turn
            stored = (await graph.aget_state(CONFIG)).values["messages"]
            talk.verify_stored([message.content for message in stored])


class LangChainDelta(LangChain):
    """Stores only what each step adds to the history."""

    class DeltaState(AgentState):
        messages: Annotated[list, DeltaChannel(_messages_delta_reducer)]

    schema = DeltaState
