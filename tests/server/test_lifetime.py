import signal
import socket
import sys
from contextlib import aclosing, asynccontextmanager, closing
from pathlib import Path

import anyio
import pytest
from fastapi import FastAPI

from adk import MemoryStore, Runner, SQLiteStore
from adk.server import Server
from graphflow import UsageError
from tests.server.support import (
    answer,
    client_of,
    desk,
    direct,
    echo,
    emitted,
    events_in,
    events_of,
    gated,
    get,
    listening,
    post,
)


@asynccontextmanager
async def process_in(folder):
    command = [sys.executable, Path(__file__).with_name("program.py")]
    async with await anyio.open_process(command, cwd=folder) as process:
        try:
            async with client_of((await process.stdout.receive()).decode().strip()) as client:
                yield process, client
        finally:
            if process.returncode is None:
                process.kill()


async def until_halfway(stream):
    while (event := await anext(stream))["kind"] != "custom":
        pass
    return event["seq"]


async def test_a_killed_server_goes_on_with_its_runs_and_so_does_a_stopped_one(tmp_path):
    names, last_seen = [f"job-{number}" for number in range(5)], {}
    async with process_in(tmp_path) as (process, client):
        paused = await post(client, "/runs", {"input": "asks"})
        for name in names:
            await client.post("/runs", json={"input": name, "checkpoint_id": name})
            async with (
                client.stream("GET", f"/runs/{name}/events") as response,
                aclosing(events_in(response)) as stream,
            ):
                last_seen[name] = await until_halfway(stream)
        process.kill()
        await process.wait()

    (tmp_path / "open").touch()
    async with process_in(tmp_path) as (process, client):
        for name in names:
            events = await events_of(client, name, headers={"Last-Event-ID": str(last_seen[name])})
            assert emitted(events) == ["halfway", "done"]  # The step that was cut off runs again.
            assert events[-1]["run"]["output"] == name
        assert (await answer(client, paused, True))["output"] == "asks"
        done = sorted((tmp_path / "work.log").read_text().splitlines())
        assert done == [f"{name} {step}" for name in ["asks", *names] for step in ("first", "last")]

        (tmp_path / "open").unlink()
        await client.post("/runs", json={"input": "late", "checkpoint_id": "late"})
        async with client.stream("GET", "/runs/late/events") as response:
            await until_halfway(stream := events_in(response))
            process.terminate()
            assert "end" not in [event["kind"] async for event in stream]
        assert await process.wait() == -signal.SIGTERM
        assert [line async for line in process.stderr] == []
    with closing(SQLiteStore(tmp_path / "runs.db")) as store:
        assert (await store.info("late")).status == "queued"


async def test_stopping_answers_those_who_wait_and_hands_the_runs_on():
    store, gate, replies = MemoryStore(), anyio.Event(), []

    async def wait(url):
        async with client_of(url) as client:
            replies.append(await post(client, "/runs", {"input": 1, "checkpoint_id": "r"}))

    async with anyio.create_task_group() as group, listening(gated, store=store, deps=gate) as http:
        group.start_soon(wait, http.base_url)
        while (await http.get("/runs/r")).status_code == 404:
            await anyio.sleep(0.01)
    assert replies[0]["status"] == "running"
    gate.set()
    async with listening(gated, store=store, deps=gate) as client:
        assert (await get(client, "/runs/r", wait=60))["output"] == "through"


async def test_a_port_that_is_taken_raises():
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(OSError):
        await Server(echo).serve(port=taken.getsockname()[1])


async def test_workers_that_cannot_start_are_reported(caplog):
    class Unreachable(Runner):
        def worker(self, **options):
            raise ConnectionError("no fleet")

    server = Server(echo, runner=Unreachable)
    with pytest.raises(ConnectionError):
        await server.serve(port=0)
    async with direct(server) as client:
        assert (await client.get("/health")).status_code == 503
    assert "no fleet" in caplog.text


async def use_mounted(app):
    async with direct(app) as client:
        assert await get(client, "/own") == "ours"
        client.base_url = "http://localhost/agents"
        assert (await client.get("/runs")).status_code == 401
        cookie = (await client.post("/sign-in", json={"token": "t"})).headers["set-cookie"]
        assert "Path=/agents;" in cookie
        run = await post(
            client, "/runs", {"target": "desk", "input": "Refund", "checkpoint_id": "a/b"}
        )
        done = await answer(client, run | {"checkpoint_id": "a%2Fb"}, True)
        assert (await events_of(client, "a%2Fb"))[-1]["run"] == done
        assert (await get(client, "/openapi.json"))["servers"] == [{"url": "/agents"}]
        listing = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}
        assert "Refunds orders." in (await client.post("/mcp", json=listing)).text
    return done["status"]


def host_of(server, **options):
    app = FastAPI(**options)
    app.get("/own")(lambda: "ours")
    app.mount("/agents", server)
    return app


def test_mounted_with_no_lifespan_it_starts_itself_on_each_loop():
    store = MemoryStore()
    app = host_of(Server(desk(), store=store, token="t"))
    for _ in range(2):
        assert anyio.run(use_mounted, app) == "completed"
        anyio.run(store.delete, "a/b")


async def test_mounted_with_its_lifespan_it_takes_up_runs_before_any_request():
    store, gate = MemoryStore(), anyio.Event()
    runner = Runner(gated, store=store)
    async with runner.worker(deps=gate, drain=0) as worker:
        await worker.start(1, checkpoint_id="left")
    gate.set()
    server = Server(desk(), gated, store=store, deps=gate, token="t")
    app = host_of(server, lifespan=server.lifespan)
    async with app.router.lifespan_context(app):
        while await runner.status("left") != "completed":
            await anyio.sleep(0.01)
        assert await use_mounted(app) == "completed"
        with pytest.raises(UsageError, match="already"):
            await server.lifespan().__aenter__()
