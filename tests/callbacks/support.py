from adk import ChatModelAgent
from graphflow import Message, Usage, tool
from graphflow.testing import ScriptedModel, tool_call


def say(text="", *calls, usage=(10, 5)):
    reason = "tool_calls" if calls else "stop"
    return Message.assistant(text, tool_calls=calls, usage=Usage(*usage), finish_reason=reason)


@tool
def lookup(id: str) -> str:
    """Look an order up."""
    return f"order {id} shipped"


@tool(approval=True)
def refund(id: str) -> str:
    return "refunded"


def agent(*replies, name="support", tools=(lookup, refund), model="small", **options):
    scripted = ScriptedModel(replies, name=model)
    return ChatModelAgent(name=name, description="Helps.", model=scripted, tools=tools, **options)


def looks_up(id="A1", **options):
    return agent(
        say("", tool_call("lookup", {"id": id}, id="c1")), say("It has shipped."), **options
    )


def refunds():
    calls = [tool_call(name, {"id": "A1"}) for name in ("lookup", "refund")]
    return agent(say("", *calls), say("Done."))
