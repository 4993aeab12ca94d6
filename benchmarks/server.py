"""What the server costs, in the CPU time of its process.

Events go to 200 clients in another process, beside a bare FastAPI route that sends the same.
Then a run of 5,000 steps is opened, beside `Runner.history` of the same run.

Run: python benchmarks/server.py
"""

import json
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable
from contextlib import closing, nullcontext
from functools import partial
from pathlib import Path

import anyio
import httpx2
from fastapi import FastAPI
from sse_starlette import EventSourceResponse

from adk import Runner, SQLiteStore
from adk.server import Server
from adk.server.http.listening import listen
from graphflow import Context

CLIENTS, EVENTS, STEPS = 200, 200, 5000


async def talk(ctx: Context) -> None:
    for number in range(EVENTS):
        await ctx.emit(number)
        await anyio.lowlevel.checkpoint()


async def same(number: int) -> int:
    return number


async def long(ctx: Context) -> None:
    for number in range(STEPS - 1):
        await ctx.call(same, number)


def bare() -> FastAPI:
    async def events():
        for number in range(EVENTS):
            event = {"kind": "custom", "seq": number, "address": "talk", "value": number}
            yield {"id": str(number), "data": json.dumps(event, separators=(",", ":"))}
            await anyio.lowlevel.checkpoint()

    async def start() -> dict[str, str]:
        return {"checkpoint_id": "bare"}

    async def stream() -> EventSourceResponse:
        return EventSourceResponse(events())

    app = FastAPI()
    app.post("/runs")(start)
    app.get("/runs/{id}/events")(stream)
    return app


async def one_client(url: str) -> None:
    async with httpx2.AsyncClient(base_url=url, trust_env=False, verify=False, timeout=600) as http:
        run = (await http.post("/runs", json={"target": "talk"})).json()
        text = (await http.get(f"/runs/{run['checkpoint_id']}/events")).text
    events = [json.loads(line[6:]) for line in text.splitlines() if line.startswith("data: ")]
    assert [event["value"] for event in events if "value" in event] == list(range(EVENTS))


async def all_clients(url: str) -> None:
    async with anyio.create_task_group() as group:
        for _ in range(CLIENTS):
            group.start_soon(one_client, url)


async def best(job: Callable[[], Awaitable[object]]) -> float:
    times = []
    for _ in range(3):
        began = time.process_time()
        await job()
        times.append(time.process_time() - began)
    return min(times)


async def fetch(http: httpx2.AsyncClient, path: Callable[[], str]) -> None:
    (await http.get(path())).raise_for_status()


async def main(store: SQLiteStore) -> None:
    async with anyio.create_task_group() as group:
        urls: list[str] = []
        servers = [
            partial(Server(talk, long, store=store).serve, port=0, on_ready=urls.append),
            partial(listen, bare(), nullcontext(), ("127.0.0.1", 0), urls.append, lambda: None),
        ]
        for count, serve in enumerate(servers):
            group.start_soon(serve)
            while len(urls) == count:
                await anyio.sleep(0.01)
        commands = [[sys.executable, __file__, url] for url in urls]
        ours, theirs = [await best(partial(anyio.run_process, args)) for args in commands]
        print(f"{CLIENTS} clients, {EVENTS} events each: {ours:.1f} s, {ours / theirs:.1f}x bare")

        async with httpx2.AsyncClient(base_url=urls[0], trust_env=False, timeout=600) as http:
            await http.post("/runs?wait=300", json={"target": "long", "checkpoint_id": "long"})
            floor = await best(partial(Runner(long, store=store).history, "long"))
            copies = [f"copy-{number}" for number in range(3)]
            for id in copies:
                await Runner(long, store=store).fork("long", id)
            paths = {
                "the first page": lambda: f"/runs/{copies.pop()}/steps",
                "a later page": lambda: "/runs/long/steps?offset=200",
                "node totals": lambda: "/runs/long/nodes",
            }
            for name, path in paths.items():
                took = await best(partial(fetch, http, path))
                print(f"{name}: {took * 1000:.0f} ms, {took / floor:.2f}x history()")
        group.cancel_scope.cancel()


if __name__ == "__main__" and sys.argv[1:]:
    anyio.run(all_clients, sys.argv[1])
elif __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, closing(SQLiteStore(Path(folder, "db"))) as store:
        anyio.run(main, store)
