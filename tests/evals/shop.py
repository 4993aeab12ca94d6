"""An application under test. Its effects and its model's calls go to files that end in .log."""

import os
import signal
from pathlib import Path

import anyio

from adk import ChatModelAgent
from graphflow import Chain, Context, Message, Usage, pure, tool
from graphflow.testing import ScriptedModel, tool_call

INSTRUCTION = "Refund orders."


def note(name, text):
    with Path(f"{name}.log").open("a") as file:
        print(text, file=file)


@tool
def lookup(order_id: str) -> str:
    """Find an order."""
    note("effects", f"lookup {order_id}")
    return f"{order_id} is on its way."


@tool
def refund(order_id: str) -> str:
    """Refund an order."""
    note("effects", f"refund {order_id}")
    return f"{order_id} is refunded."


def reply(request):
    instruction, last = request.messages[0].text, request.messages[-1]
    if last.role == "tool":
        return Message.assistant(last.text, usage=Usage(10, 2))
    if (stop := Path("stop.log")).exists() and last.text in stop.read_text():
        name = stop.read_text().split()[0]
        stop.unlink()
        os.kill(os.getpid(), signal.Signals[name])
    note("paid", last.text)
    if last.text == "boom" or "Crash" in instruction:
        raise ValueError("The model is down.")
    if last.text == "Say half":
        return "\ud83d"  # Half a surrogate pair, which is no UTF-8.
    if last.text.startswith("Say "):
        return last.text.removeprefix("Say ") + ("!" if "Shout" in instruction else "")
    name = "refund" if "Refund" in instruction else "lookup"
    return tool_call(name, {"order_id": last.text.split()[-1]})


def desk(instruction):
    model = ScriptedModel(reply)
    return ChatModelAgent(name="desk", instruction=instruction, model=model, tools=[lookup, refund])


agent = desk(INSTRUCTION)
careful, loud, down = desk("Look orders up."), desk("Refund. Shout."), desk("Crash.")


def from_a_file() -> str:
    return Path(os.environ["INSTRUCTION_FILE"]).read_text()


def delegate(request):
    last = request.messages[-1]
    return last.text if last.role == "tool" else tool_call("clerk", {"request": last.text})


@pure
def prompt(text: str) -> list[Message]:
    return [Message.system(from_a_file()), Message.user(text)]


reading = desk(lambda ctx: from_a_file())
clerk = reading.as_tool(name="clerk", description="Ask.")
delegating = ChatModelAgent(model=ScriptedModel(delegate), tools=[clerk])
chain = Chain(str).then(prompt).then(ScriptedModel(reply)).compile()


def double(number: int) -> int:
    note("effects", f"double {number}")
    return 2 * number


doubling = Chain(int, name="doubling").then(double).compile()


async def billing(ctx: Context, cents: int) -> dict[str, int]:
    return {"charged": await ctx.step("charge", double, cents)}


def brevity(ctx):
    return 1 / len(ctx.output)


def fussy(ctx):
    return "!" not in ctx.output or 1 / 0


everyone = []


async def meets_another(ctx):
    everyone.append(ctx.name)
    with anyio.fail_after(5):
        while len(everyone) < 2:
            await anyio.lowlevel.checkpoint()
    return True
