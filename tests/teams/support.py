from adk import Agent, ChatModelAgent, Runner
from graphflow.testing import ScriptedModel, tool_call


def member(name, *replies, **options):
    """An agent that gives these replies in order, or asks a function for each."""
    model = ScriptedModel(replies[0] if replies and callable(replies[0]) else replies)
    agent = ChatModelAgent(name=name, model=model, **options)
    agent.requests = model.requests
    return agent


def heard(agent, request=-1):
    return [(message.role, message.text) for message in agent.requests[request].messages]


def final(**fields):
    return tool_call("final_answer", fields)


def leave(result):
    return tool_call("exit", {"result": result})


def speakers(result):
    return [message.name for message in result.messages if message.role == "assistant"]


async def run(target, value="go", **options):
    return await Runner(target).run(value, **options)


class Person(Agent):
    """Pauses the run, and says what it is then told."""

    async def run(self, ctx, messages) -> str:
        return await ctx.interrupt(messages[-1].text, str)
