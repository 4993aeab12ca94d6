"""The client's CPU time for a model call: OpenAIChatModel beside the bare openai client.

Run from the repository's root: python -m benchmarks.providers
"""

import json
import statistics
import time

import anyio
import openai

from graphflow.messages.chunks import concat_messages
from graphflow.messages.message import Message, ToolCall
from graphflow.models.chat_model import ModelRequest
from graphflow.providers import OpenAIChatModel
from tests.fake_endpoint import FakeEndpoint, Say, sse

CHUNKS = 5000
TEXT = "Some words about an order. " * 8


def history(length):
    """The same messages in our form and in the SDK's."""
    ours, theirs = [Message.user(TEXT)], [{"role": "user", "content": TEXT}]
    for turn in range(length // 2):
        id, arguments = f"call_{turn}", {"order": turn}
        ours.append(Message.assistant(tool_calls=[ToolCall("lookup", arguments, id=id)]))
        ours.append(Message.tool(TEXT, id))
        function = {"name": "lookup", "arguments": json.dumps(arguments)}
        call = {"id": id, "type": "function", "function": function}
        theirs.append({"role": "assistant", "tool_calls": [call]})
        theirs.append({"role": "tool", "tool_call_id": id, "content": TEXT})
    return ModelRequest(ours), theirs


async def compare(label, ours, theirs, repeats):
    """Medians of this thread's CPU time, which leaves the server's threads out."""
    times = {ours: [], theirs: []}
    for _ in range(repeats + 1):
        texts = set()
        for call, samples in times.items():
            start = time.thread_time()
            texts.add(await call())
            samples.append(time.thread_time() - start)
        assert len(texts) == 1
    medians = (statistics.median(samples[1:]) * 1000 for samples in times.values())
    print(f"{label:<32}" + "".join(f"{median:>11.2f} ms" for median in medians))


async def compare_calls(model, client, length):
    request, messages = history(length)

    async def ours():
        return (await model.generate(request)).text

    async def theirs():
        reply = await client.chat.completions.create(model="m", messages=messages)
        return reply.choices[0].message.content

    await compare(f"a call with {length:,} messages", ours, theirs, 30)


async def compare_streams(model, client):
    request, messages = history(1)

    async def ours():
        return concat_messages([chunk async for chunk in model.stream(request)]).text

    async def theirs():
        chunks = await client.chat.completions.create(model="m", messages=messages, stream=True)
        return "".join([c.choices[0].delta.content or "" async for c in chunks if c.choices])

    await compare(f"a stream of {CHUNKS:,} chunks", ours, theirs, 7)


async def main():
    print(f"{'':<32}{'Graphflow':>14}{'openai':>14}")
    with FakeEndpoint(default="Done.") as server:
        model = OpenAIChatModel("m", base_url=server.base_url, api_key="none")
        async with openai.AsyncOpenAI(base_url=server.base_url, api_key="none") as client:
            for length in (1, 101, 1001):
                await compare_calls(model, client, length)
            # Sent in one piece, so that the reading of chunks is measured and not the socket.
            server.default = lambda r: sse(b"".join(Say(" word" * CHUNKS).render(r).parts))
            await compare_streams(model, client)


if __name__ == "__main__":
    anyio.run(main)
