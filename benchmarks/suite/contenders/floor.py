"""No framework: bare steps, a memory stream for chunks, and a commit for each message."""

import asyncio
import json
import sqlite3
from contextlib import asynccontextmanager, closing

import anyio

from benchmarks.suite.script import CHUNK, PlainChat, check


async def gather(function, arguments):
    results = []

    async def collect(argument):
        results.append(await function(argument))

    async with anyio.create_task_group() as group:
        for argument in arguments:
            group.start_soon(collect, argument)
    return results


async def step(function, argument):
    """A lone step needs no task, only a cancel scope and one turn of the event loop."""
    with anyio.CancelScope():
        await anyio.lowlevel.checkpoint()
        return await function(argument)


async def increment(x):
    return x + 1


class Floor:
    def chain(self, size):
        async def run():
            x = 0
            for _ in range(size):
                x = await step(increment, x)
            check(x, size)

        return run

    cycle = chain

    def fanout(self, size):
        async def work(item):
            await asyncio.sleep(0)
            return item

        async def run():
            check(sum(await gather(work, range(size))), sum(range(size)))

        return run

    def stream(self, script):
        async def produce(send):
            with send:
                for _ in range(script.chunks):
                    await send.send(CHUNK)

        async def run():
            send, receive = anyio.create_memory_object_stream(256)
            async with receive, anyio.create_task_group() as group:
                group.start_soon(produce, send)
                script.verify_chunks([chunk async for chunk in receive])

        return run

    def agent(self, script, save=None):
        chat = PlainChat(script)

        async def run():
            messages = [chat.prompt]
            while True:
                if save:
                    await anyio.to_thread.run_sync(save, messages[-1])
                if "call" in messages[-1]:
                    messages.append(await step(chat.respond, messages[-1]))
                elif messages[-1]["by"] != "assistant":
                    messages.append(await step(chat.reply, messages))
                else:
                    return chat.verify(messages)

        return run

    @asynccontextmanager
    async def sqlite(self, script, path):
        def save(message):
            with db:
                db.execute("INSERT INTO log VALUES (?)", [json.dumps(message)])

        with closing(sqlite3.connect(path, check_same_thread=False)) as db:
            db.executescript(
                "PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; CREATE TABLE log (body TEXT)"
            )
            yield self.agent(script, save)
            rows = db.execute("SELECT body FROM log ORDER BY rowid")
            PlainChat(script).verify([json.loads(body) for (body,) in rows])
