"""A shop's assistant, and a day's runs of it that another process has stored."""

import base64
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from adk import ChatModelAgent, MemoryStore, Runner
from adk.server import Server, Staff
from graphflow import Attachment, Message, Usage
from graphflow.testing import BrokenStream, tool_call
from tests.console.targets import Halting, careful, lookup, refund

NOON = datetime(2026, 3, 1, 12, tzinfo=UTC)
_PIXEL = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)
PHOTO = Attachment.from_bytes(_PIXEL, media_type="image/png", name="kettle.png")


def script(request):
    last, usage = request.messages[-1], Usage(100 * len(request.messages), 20)
    is_kind = "kind" in request.messages[0].text
    if last.role == "tool":
        return Message.assistant(f"{'Good news! ' * is_kind}{last.text}", usage=usage)
    if last.text.startswith("Where"):
        call = tool_call("lookup", {"query": last.text.split()[-1] if is_kind else last.text})
        return Message.assistant(tool_calls=[call], usage=usage)
    if last.text.startswith("Refund"):
        return tool_call("refund", {"order": 17, "cents": 900})
    if last.text == "Break":
        return BrokenStream("One moment")
    return f"You said {last.text}"  # It stops at the gate before the word "Finished."


def assistant(instruction="You help customers. Be brief."):
    return ChatModelAgent(
        name="shop", instruction=instruction, model=Halting(script), tools=[lookup, refund]
    )


def auth(request):
    return request.headers.get("x-user") or Staff("sam")


def server_after(prepare, store=None):
    """What serves the shop, once `prepare(store)` has stored some runs."""

    async def serve(**options):
        await prepare(used := store or MemoryStore())
        await Server(assistant(), careful, store=used, auth=auth, drain=0).serve(**options)

    return serve


async def a_day(store):
    """A run at each hour from noon on. Ann's conversation has three turns, of which one failed."""
    now = NOON
    runner = Runner(assistant(), store=store, clock=lambda: now)
    ann = {"user": "ann", "conversation_id": "kettle", "labels": {"tenant": "acme"}}
    bob = {"user": "bob", "conversation_id": "toaster", "labels": {"tenant": "acme", "plan": "pro"}}
    for id, input, options in [
        ("ann-photo", Message.user("My kettle leaks.", attachments=[PHOTO]), ann),
        ("ann-break", "Break", ann),
        ("ann-where", "Where is order A17", ann),
        ("bob-refund", "Refund my toaster", bob),
    ]:
        with suppress(Exception):
            await runner.run(input, checkpoint_id=id, **options)
        now += timedelta(hours=1)
    await runner.give_feedback("ann-where", 0, comment="It only repeats my question.")
    kind = Runner(assistant("You help customers. Be kind."), store=store, clock=lambda: now)
    await kind.run("Where is order A17", checkpoint_id="kind-where")
    await Runner(careful, store=store, clock=lambda: now).run("Hello", checkpoint_id="other")
