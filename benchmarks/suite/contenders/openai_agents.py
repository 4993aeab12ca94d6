"""The OpenAI Agents SDK."""

from contextlib import asynccontextmanager, closing, contextmanager

from agents import (
    Agent,
    Model,
    ModelResponse,
    OpenAIChatCompletionsModel,
    Runner,
    Usage,
    function_tool,
)
from openai import AsyncOpenAI
from openai.types.responses import Response, ResponseCompletedEvent, ResponseTextDeltaEvent

from benchmarks.suite.contenders.synced import FULL
from benchmarks.suite.script import ANSWER, API_KEY, CHUNK, NO_LIMIT, PROMPT, Talk, check

DELTA = "response.output_text.delta"


def scripted(script):
    from agents.testing import assistant_message, function_call

    class Scripted(Model):  # The SDK's own ScriptedModel copies every request.
        async def get_response(self, system_instructions, input, *args, **kwargs):
            turn = len(input) // 2
            if await script.wants_tool(turn):
                item = function_call("bump", f'{{"x": {turn}}}', call_id=f"c{turn}")
            else:
                item = assistant_message(ANSWER)
            return ModelResponse(output=[item], usage=Usage(), response_id=None)

        async def stream_response(self, *args, **kwargs):
            for number in range(script.chunks):
                yield ResponseTextDeltaEvent(
                    type=DELTA,
                    delta=CHUNK,
                    sequence_number=number,
                    item_id="m",
                    output_index=0,
                    content_index=0,
                    logprobs=[],
                )
            whole = assistant_message(CHUNK * script.chunks)
            yield ResponseCompletedEvent(
                type="response.completed",
                response=Response.model_construct(id="r", output=[whole]),
                sequence_number=script.chunks,
            )

    return Scripted()


def remote(script, url):
    return OpenAIChatCompletionsModel(script.model_name, AsyncOpenAI(base_url=url, api_key=API_KEY))


def agent_for(script, url):
    model = remote(script, url) if url else scripted(script)
    return Agent(name="bench", model=model, tools=[function_tool(script.tool())])


@contextmanager
def session_at(path):
    from agents import SQLiteSession

    with closing(SQLiteSession("t", path)) as session:
        check(session._get_connection().execute("PRAGMA synchronous").fetchone(), (FULL,))
        yield session


def text_of(item):
    content = item["content"]
    return content if isinstance(content, str) else content[0]["text"]


class OpenAIAgents:
    def agent(self, script, url=None, session=None):
        agent = agent_for(script, url)

        async def run():
            result = await Runner.run(agent, PROMPT, max_turns=NO_LIMIT, session=session)
            outputs = [i.output for i in result.new_items if i.type == "tool_call_output_item"]
            script.verify(result.final_output, outputs)

        return run

    def stream(self, script, url=None):
        agent = agent_for(script, url)

        async def run():
            chunks = [
                event.data.delta
                async for event in Runner.run_streamed(agent, PROMPT).stream_events()
                if event.type == "raw_response_event" and event.data.type == DELTA
            ]
            script.verify_chunks(chunks)

        return run

    http, http_stream = agent, stream

    @asynccontextmanager
    async def sqlite(self, script, path):
        """SQLiteSession appends to the history once a turn. A run cannot be resumed from it."""
        with session_at(path) as session:
            yield self.agent(script, session=session)
            items = await session.get_items()
            results = [item["output"] for item in items if "output" in item]
            script.verify(text_of(items[-1]), results)

    async def earlier_turns(self, path, turns):
        """In one write, since a run for each turn would take a minute."""
        with session_at(path) as session:
            history = Talk.history(turns)
            await session.add_items([{"role": role, "content": text} for role, text in history])

    @asynccontextmanager
    async def conversation(self, talk, path):
        async def turn():
            talk.verify_turn((await Runner.run(agent, talk.prompt, session=session)).final_output)

        agent = agent_for(talk, None)
        with session_at(path) as session:
            yield turn
            talk.verify_stored([text_of(item) for item in await session.get_items()])
