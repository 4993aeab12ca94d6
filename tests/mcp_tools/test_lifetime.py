import os
import signal
import socket
import subprocess
import sys
import threading
import traceback

import anyio
import pytest

from adk.mcp import MCPClient, MCPConnectionError, MCPNoReplyError
from graphflow import DefinitionError
from tests.mcp_tools.support import SERVER, call, holds, is_running, tools_of, until

SILENT = "import os, sys; print(os.getpid(), file=open('pid', 'w'), flush=True); sys.stdin.read()"


def owners():
    return {thread for thread in threading.enumerate() if thread.name == "graphflow-mcp"}


@pytest.fixture
def leaves_nothing_open():
    before = owners()
    yield
    assert owners() <= before


pytestmark = pytest.mark.usefixtures("leaves_nothing_open")


async def pid_in(folder):
    await until(lambda: (folder / "pid").exists() and (folder / "pid").read_text())
    return int((folder / "pid").read_text())


async def test_a_server_that_dies_is_started_again_and_any_task_may_close_it(tmp_path):
    client, log = MCPClient.stdio("shop", SERVER), tmp_path / "log"
    async with anyio.create_task_group() as group:
        group.start_soon(client.__aenter__)
    tools = await tools_of(client)
    first = int((await call(tools["pid"])).text)

    os.kill(first, signal.SIGKILL)
    await until(lambda: not is_running(first))
    await anyio.sleep(0.1)
    pids = set()

    async def ask():
        pids.add(int((await call(tools["pid"])).text))

    async with anyio.create_task_group() as group:
        for _ in range(3):
            group.start_soon(ask)
    [second] = pids

    async def cut_off():
        with pytest.raises(MCPNoReplyError, match="may or may not have run"):
            await call(tools["hang"], path=str(log))

    async with anyio.create_task_group() as group:
        group.start_soon(cut_off)
        await until(holds(log, "started"))
        group.start_soon(client.__aexit__, None, None, None)
        group.start_soon(client.aclose)
    assert not is_running(second)
    with pytest.raises(MCPConnectionError, match="closed"):
        await call(tools["pid"])


async def test_a_cancelled_connect_ends_its_process_and_can_be_tried_again(tmp_path):
    client = MCPClient.stdio("mute", [sys.executable, "-c", SILENT], cwd=tmp_path)
    for connect in (client.__aenter__, client.tools):
        async with anyio.create_task_group() as group:
            group.start_soon(connect)
            pid = await pid_in(tmp_path)
            group.cancel_scope.cancel()
        assert not is_running(pid)
        (tmp_path / "pid").unlink()


async def test_a_connect_may_be_cancelled_at_any_moment(origin):
    client = MCPClient.http("shop", f"{origin}/old/mcp")
    child = MCPClient.stdio("mute", [sys.executable, "-S", "-c", "open(0).read()"])
    for delay in (0, 0.001, 0.003, 0.01, 0.03):
        for mcp_client in (client, child):
            with anyio.move_on_after(delay):
                async with mcp_client:
                    await anyio.sleep_forever()
    async with client:
        assert await client.tools()


async def test_one_cancelled_caller_does_not_take_the_session_from_another(origin):
    client, found = MCPClient.http("shop", f"{origin}/mcp"), []

    async def patient():
        found.extend(await client.tools())

    async def hasty():
        with anyio.move_on_after(0.001):
            await client.tools()

    async with anyio.create_task_group() as group:
        group.start_soon(hasty)
        group.start_soon(patient)
    await client.aclose()
    assert len(found) == 13


async def test_a_silent_server_times_out_and_is_ended(tmp_path):
    command = [sys.executable, "-S", "-c", SILENT]
    client = MCPClient.stdio("mute", command, cwd=tmp_path, connect_timeout=0.3)
    with pytest.raises(MCPConnectionError, match=r"did not answer in time.*connect_timeout="):
        await client.tools()
    assert not is_running(await pid_in(tmp_path))


async def test_an_error_in_the_block_comes_out_as_itself(origin):
    with pytest.raises(KeyError):
        async with MCPClient.http("shop", f"{origin}/mcp"):
            raise KeyError


async def test_a_forgotten_session_is_replaced_and_the_call_runs_once(origin, tmp_path):
    async with MCPClient.http("shop", f"{origin}/old/mcp") as client:
        tools = await tools_of(client)
        await call(tools["forget"])
        await call(tools["append"], path=str(tmp_path / "log"))
    assert (tmp_path / "log").read_text() == "ran\n"


@pytest.mark.parametrize(
    ("status", "error"),
    [(401, MCPConnectionError), (503, MCPConnectionError), (504, MCPNoReplyError)],
)
async def test_a_status_tells_whether_the_tool_may_have_run(origin, status, error):
    async with MCPClient.http("shop", f"{origin}/{status}/mcp") as client:
        [pid] = await client.tools(include=["pid"])
        with pytest.raises(error):
            await call(pid)


async def test_failures_to_connect_name_their_cause_and_no_secret(origin, tmp_path):
    secret = "s3cr3t-value"
    headers, env = {"X-Key": secret}, {"SETTING": secret}
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        dead = f"http://127.0.0.1:{unused.getsockname()[1]}/mcp"
        for client, cause in [
            (MCPClient.stdio("s", [tmp_path / "absent", secret], env=env), "No such file.*absent"),
            (MCPClient.stdio("s", [sys.executable, "-S", "-c", ""], env=env), "standard error"),
            (MCPClient.http("s", f"{dead}?key={secret}", headers=headers), "connection.*its URL"),
            (MCPClient.http("s", f"{origin}/locked/mcp?key={secret}"), "HTTP 401.*headers"),
            (MCPClient.http("s", f"{origin}/nowhere/mcp", headers=headers), "Not Found.*/mcp"),
        ]:
            with pytest.raises(MCPConnectionError, match=f"server 's' .*{cause}") as caught:
                await client.tools()
            assert secret not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize(
    ("make", "says"),
    [
        (lambda: MCPClient.stdio("s", "python server.py"), "list of words"),
        (lambda: MCPClient.stdio("s", []), "list of words"),
        (lambda: MCPClient.stdio("my server", ["x"]), "short name"),
        (lambda: MCPClient.stdio("s", ["x"], env={"KEY": None}), "'KEY' must be text"),
        (lambda: MCPClient.stdio("s", ["x"], connect_timeout=0), "above zero"),
        (lambda: MCPClient.http("s", "me:hunter2@127.0.0.1/mcp"), "needs http://"),
        (lambda: MCPClient.http("s", "http://127.0.0.1:hunter2/"), "needs http://"),
        (lambda: MCPClient.http("s", "http://127.0.0.1", headers={"A": "hunter2\nB"}), "one line"),
        (lambda: MCPClient.http("s", "http://127.0.0.1", headers={"A: hunter2": ""}), "valid name"),
        (lambda: MCPClient.http("s", "http://127.0.0.1", auth="hunter2"), "httpx2.Auth"),
    ],
)
def test_bad_settings_are_refused_at_once(make, says):
    with pytest.raises(DefinitionError, match=says) as caught:
        make()
    assert "hunter2" not in str(caught.value)


def test_the_sdk_is_optional():
    code = """
import sys, adk
assert "adk.mcp" not in sys.modules
from adk.mcp import MCPClient
assert "mcp" not in sys.modules
sys.modules["mcp"] = None
MCPClient.stdio("s", ["x"])
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.stderr.endswith('pip install ".[mcp]"\n')
