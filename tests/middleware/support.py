from adk import ChatModelAgent, Handler, Runner
from graphflow import Message, tool
from graphflow.testing import ScriptedModel, tool_call


def runner_for(handlers, script, *, store=None, clock=None, **options):
    """The model and a Runner. The script is a list of replies, or a function."""
    model = ScriptedModel(script)
    agent = ChatModelAgent(model=model, handlers=handlers, **{"tools": [page], **options})
    return model, Runner(agent, store=store, **({"clock": clock} if clock else {}))


@tool(inline=True)
def page(n: int, size: int = 400) -> str:
    """Read a page."""
    return f"page {n} ".ljust(size, ".")


def pages(count, **arguments):
    """Calls for so many pages, one a turn."""
    return [tool_call("page", {"n": n, **arguments}) for n in range(count)]


def noting(ledger, name="read", result=lambda key: f"value of {key}", **options):
    """A tool that adds each key that it is called with to `ledger`."""

    def fn(key: str) -> str:
        ledger.append(key)
        return result(key)

    return tool(fn, name=name, inline=True, **options)


def use(key, name="read"):
    return tool_call(name, {"key": key})


def say(text="", *calls, usage):
    return Message.assistant(text, tool_calls=calls, usage=usage)


def wrapping(hook):
    """A handler whose wrap_model is `hook(ctx, request, call)`."""
    return type("Wrapping", (Handler,), {"wrap_model": lambda self, *given: hook(*given)})()


class Screen:
    """What a client that follows the events shows."""

    def __init__(self):
        self.attempts, self.ever = {}, ""

    @property
    def text(self):
        return "".join(self.attempts.values())

    async def follow(self, stream):
        async with stream as run:
            async for event in run:
                if event.kind == "text_delta":
                    self.attempts[event.attempt_id] = (
                        self.attempts.get(event.attempt_id, "") + event.text
                    )
                    self.ever += event.text
                elif event.kind == "attempt_discarded":
                    self.attempts.pop(event.attempt_id, None)
            return await run.result()
