import os
import sys
from pathlib import Path

import anyio

from graphflow import Chain

SERVER = [sys.executable, Path(__file__).with_name("server.py")]
TOKEN = 'tok-4f9a"c2d17e'


async def call(tool, /, **arguments):
    return await Chain(dict).then(tool).compile().invoke(arguments)


async def tools_of(client, **options):
    return {tool.remote_name: tool for tool in await client.tools(**options)}


async def until(condition):
    with anyio.fail_after(30):
        while not condition():
            await anyio.sleep(0.01)


def holds(path, text):
    return lambda: path.exists() and path.read_text() == text


def is_running(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True
