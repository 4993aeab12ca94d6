"""Conversations on SQLite that are summarized, or that hold images and files."""

import random
from contextlib import closing

from adk import ChatModelAgent, Runner, SQLiteStore
from benchmarks.suite.contenders.graphflow import Scripted, on_sqlite
from benchmarks.suite.sampler import TIMED_TURNS, disk
from benchmarks.suite.script import ANSWER, NO_LIMIT, Script, Talk, check
from graphflow import Attachment, Message
from graphflow.testing import ScriptedModel, tool_call
from middleware import Summarization

MAX_MESSAGES = 40
IMAGE_TURNS, IMAGE_BYTES, FILE_BYTES = 20, 2_000_000, 5_000_000


def _summarizing():
    return [Summarization(Scripted(Script()), max_messages=MAX_MESSAGES)]


async def _after_summaries(sampler, turns, *, untimed, timed):
    async def fill(path):
        async with on_sqlite(Talk(0), path, handlers=_summarizing(), fsync=False) as runner:
            for turn in range(turns):
                await runner.run(Talk.prompt_of(turn), conversation_id="t")

    async def take_turn():
        result = await runner.run(talk.prompt, conversation_id="t")
        check((result.output, talk.turns_seen <= MAX_MESSAGES // 2), (ANSWER, True))
        talk.turns_taken += 1

    talk = Talk(turns)
    async with (
        sampler.copied_file(f"summarized-{turns}", fill) as path,
        on_sqlite(talk, path, handlers=_summarizing()) as runner,
    ):
        for _ in range(untimed):
            await take_turn()
        sample = await sampler.timed(take_turn, times=timed)
        talk.verify_stored([message.text for message in await runner.messages("t")])
    return sample


async def summarized(sampler, turns):
    return await _after_summaries(sampler, turns, untimed=1, timed=TIMED_TURNS)


async def reopened(sampler, turns):
    """The agent, the Runner and the store are new, and have read nothing of the conversation."""
    return await _after_summaries(sampler, turns, untimed=0, timed=1)


def _attachment(number, size, media_type):
    return Attachment.from_bytes(random.Random(number).randbytes(size), media_type=media_type)


def _attachments(messages):
    return [attachment for message in messages for attachment in message.attachments]


async def images(sampler, count):
    """The conversation has as many turns with no images as with twenty."""
    turns = max(count, IMAGE_TURNS)
    sent = [_attachment(number, IMAGE_BYTES, "image/png") for number in range(count)]

    async def fill(path):
        async with on_sqlite(Talk(0), path, fsync=False) as runner:
            for turn in range(turns):
                message = Message.user(Talk.prompt_of(turn), attachments=sent[turn : turn + 1])
                await runner.run(message, conversation_id="t")

    async def take_turn():
        talk.verify_turn((await runner.run(talk.prompt, conversation_id="t")).output)

    talk = Talk(turns)
    async with sampler.copied_file(f"images-{count}", fill) as path:
        async with on_sqlite(talk, path) as runner:
            await take_turn()
            sample = await sampler.timed(take_turn, times=TIMED_TURNS)
            check(_attachments(await runner.messages("t")) == sent, True)
        return sample | {"disk": disk(path.parent), "added": count * IMAGE_BYTES}


async def files(sampler, count):
    sent = [_attachment(number, FILE_BYTES, "application/pdf") for number in range(count)]

    async def fetch(number: int) -> Attachment:
        """Fetch a report."""
        return sent[number]

    async def run():
        check((await runner.run("Compare them.", conversation_id="t")).output, ANSWER)

    model = ScriptedModel([*(tool_call("fetch", {"number": n}) for n in range(count)), ANSWER])
    agent = ChatModelAgent(model=model, tools=[fetch], max_iterations=NO_LIMIT)
    with sampler.new_file() as path:
        with closing(SQLiteStore(path)) as store:
            runner = Runner(agent, store=store)
            sample = await sampler.timed(run)
            check(_attachments(await runner.messages("t")) == sent, True)
        return sample | {"disk": disk(path.parent), "added": count * FILE_BYTES}
