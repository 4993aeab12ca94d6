"""No framework: the loop that one would write by hand on the openai client."""

import json

from openai import AsyncOpenAI

from benchmarks.suite.script import API_KEY, PROMPT

PARAMETERS = {"type": "object", "properties": {"x": {"type": "integer"}}, "required": ["x"]}
BUMP = {"name": "bump", "description": "Add one.", "parameters": PARAMETERS}


def asking(script, url):
    client = AsyncOpenAI(base_url=url, api_key=API_KEY)
    fixed = {"model": script.model_name, "tools": [{"type": "function", "function": BUMP}]}
    return lambda **request: client.chat.completions.create(**fixed, **request)


class OpenAILoop:
    def http(self, script, url):
        ask, bump = asking(script, url), script.tool()

        async def run():
            messages = [{"role": "user", "content": PROMPT}]
            while (reply := (await ask(messages=messages)).choices[0].message).tool_calls:
                messages.append(reply.model_dump(exclude_none=True))
                for call in reply.tool_calls:
                    result = await bump(**json.loads(call.function.arguments))
                    messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
            script.verify(reply.content, [m["content"] for m in messages if m["role"] == "tool"])

        return run

    def http_stream(self, script, url):
        ask = asking(script, url)

        async def run():
            chunks = await ask(messages=[{"role": "user", "content": PROMPT}], stream=True)
            script.verify_chunks([c.choices[0].delta.content async for c in chunks if c.choices])

        return run
