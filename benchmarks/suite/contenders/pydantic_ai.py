"""Pydantic AI."""

from contextlib import asynccontextmanager

from pydantic_ai import Agent, ModelResponse, RequestUsage, TextPart, ToolCallPart, UsageLimits
from pydantic_ai.models.function import FunctionModel, FunctionStreamedResponse

from benchmarks.suite.script import ANSWER, API_KEY, CHUNK, PROMPT


def scripted(script):
    async def reply(messages, info):
        turn = len(messages) // 2
        if await script.wants_tool(turn):
            part = ToolCallPart("bump", {"x": turn}, f"c{turn}")
        else:
            part = TextPart(ANSWER)
        # Without a usage, FunctionModel would count the tokens of the whole history.
        return ModelResponse([part], usage=RequestUsage(input_tokens=1, output_tokens=1))

    class Stream(FunctionStreamedResponse):  # Likewise: no token estimate for each chunk.
        async def _get_event_iterator(self):
            for _ in range(script.chunks):
                for event in self._parts_manager.handle_text_delta(vendor_part_id=0, content=CHUNK):
                    yield event

    class Scripted(FunctionModel):
        @asynccontextmanager
        async def request_stream(self, messages, settings, parameters, run_context=None):
            yield Stream(model_request_parameters=parameters, _model_name="scripted", _iter=None)

    return Scripted(reply)


def remote(script, url):
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    provider = OpenAIProvider(base_url=url, api_key=API_KEY)
    return OpenAIChatModel(script.model_name, provider=provider)


def agent_for(script, url=None):
    model = remote(script, url) if url else scripted(script)
    return Agent(model, tools=[script.tool()], name="bench")


def conversing(script, agent):
    async def run():
        result = await agent.run(PROMPT, usage_limits=UsageLimits(request_limit=None))
        parts = [part for message in result.all_messages() for part in message.parts]
        script.verify(result.output, [p.content for p in parts if p.part_kind == "tool-return"])

    return run


def streaming(script, agent):
    async def run():
        async with agent.run_stream(PROMPT) as result:
            chunks = result.stream_text(delta=True, debounce_by=None)
            script.verify_chunks([text async for text in chunks])

    return run


def traced(consuming, script):
    """Without content, as Graphflow's spans are by default."""
    from pydantic_ai import InstrumentationSettings

    from benchmarks.suite.tracing import Tracing

    tracing, agent = Tracing(), agent_for(script)
    agent.instrument = InstrumentationSettings(
        tracer_provider=tracing.provider, include_content=False
    )
    return tracing.checked(consuming(script, agent), script)


class PydanticAI:
    def agent(self, script, url=None):
        return conversing(script, agent_for(script, url))

    def stream(self, script, url=None):
        return streaming(script, agent_for(script, url))

    http, http_stream = agent, stream

    def traced(self, script):
        return traced(conversing, script)

    def traced_stream(self, script):
        return traced(streaming, script)
