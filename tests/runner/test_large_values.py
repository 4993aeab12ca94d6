"""A long text or an attachment comes back whole by every door, on every kind of runner."""

import os

import pytest

from adk import ChatModelAgent
from graphflow import Attachment, Context, Message, tool
from graphflow.journal.blobs import digests_in
from graphflow.testing import ScriptedModel, tool_call
from tests.runner.support import answer, echo


def long_text():
    return os.urandom(20_000).hex() + "é\0"


async def test_long_texts_come_back_and_go_with_their_last_run(make_runner):
    given, kept, asked, answered, sent = (long_text() for _ in range(5))

    async def job(ctx: Context, text: str) -> list[str]:
        return [
            await ctx.step("echo", echo, text),
            await ctx.interrupt(asked, str),
            await ctx.wait_for_event("go", str),
            ctx.session["kept"],
        ]

    runner = make_runner(job)
    store, expected = runner.store, [given, answered, sent, kept]
    await runner.run(given, checkpoint_id="a", session={"kept": kept})
    paused = await make_runner(job).read("a")
    assert paused.interrupts[0].info == asked
    await runner.send_event("a", "go", sent)
    assert (await answer(make_runner(job), paused, answered)).output == expected
    stored = [*await store.read("a"), *await store.inbox("a")]
    assert sum(map(len, stored)) < 10_000
    assert len(await store.blobs(digests := digests_in(stored))) == 5
    await runner.fork("a", "b")
    await runner.delete("a")
    assert (await make_runner(job).resume("b")).output == expected
    await runner.delete("b")
    assert await store.blobs(digests) == {}


async def test_a_conversation_keeps_its_images_when_its_runs_are_gone(make_runner):
    photo = Attachment.from_bytes(os.urandom(50_000), media_type="image/png")
    runner = make_runner(ChatModelAgent(name="viewer", model=ScriptedModel(lambda _: "Seen.")))
    await runner.run(
        Message.user("Look.", attachments=[photo]), conversation_id="c", checkpoint_id="a"
    )
    await runner.delete("a")
    result = await runner.run("Again.", conversation_id="c")
    assert result.messages[0].attachments == (photo,)
    digests = digests_in(await runner.store.conversation("c"))
    assert list((await runner.store.blobs(digests)).values()) == [photo.url.encode()]
    await runner.delete_conversation("c")
    assert await runner.store.blobs(digests) == {}


@pytest.mark.timeout(300)
async def test_a_turn_with_eleven_files_of_5_mb_pauses_and_completes(make_runner):
    files = []

    @tool
    def fetch() -> Attachment:
        """Fetch a report."""
        files.append(Attachment.from_bytes(os.urandom(5_000_000), media_type="application/pdf"))
        return files[-1]

    @tool(approval=True)
    def publish() -> str:
        """Publish the comparison."""
        return "published"

    def attachments(messages):
        return [file for message in messages for file in message.attachments]

    model = ScriptedModel([*(tool_call("fetch") for _ in range(11)), tool_call("publish"), "Done."])
    runner = make_runner(ChatModelAgent(name="analyst", model=model, tools=[fetch, publish]))
    paused = await runner.run("Compare them.", conversation_id="ann")
    assert len(files) == 11 and attachments(paused.messages) == files
    assert (await answer(runner, paused, True)).output == "Done."
    assert attachments(await runner.messages("ann")) == files
