"""A rehearsal lets code open a file for reading, however it says so, and never for writing."""

import codecs
import gzip
import os
import sys
import tarfile
from pathlib import Path
from types import SimpleNamespace

import pytest

from adk import Runner
from graphflow import Context

pytestmark = pytest.mark.anyio

READ, WRITE = "rb", "w"
READING = [
    "open(path)",
    "open(path, 'rb')",
    "open(path, READ)",
    "open(path, reading, size)",
    "open(path, encoding=str('ascii'))",
    "open(file=path, mode='r', buffering=-size * 2)",
    "open(path, 'r', errors=held.errors, encoding='ascii'.lower())",
    "Path(path).open()",
    "codecs.open(path, encoding='ascii')",
    "gzip.open(path)",
]
WRITING = [
    "open(path, 'w')",
    "open(path, 'r+')",
    "open(path, WRITE)",
    "open(path, writing, size)",
    "open(path, held.mode)",
    "open(path, 'w' if path else 'r')",
    "open(mode='a', file=path)",
    "open(path, 'w', errors=reading)",
    "open(*(path, 'w'))",
    "open(path, **{'mode': 'w'})",
    "Path(path).open('w')",
    "gzip.open(path, 'wt')",
    "tarfile.open(path, 'w')",
    "os.fdopen(os.open(path, os.O_WRONLY | os.O_TRUNC), 'rb')",
]


@pytest.mark.filterwarnings("ignore:codecs.open")  # Python 3.14 deprecates it.
@pytest.mark.parametrize("call", READING + WRITING)
async def test_a_file_is_opened_only_for_reading(call, tmp_path, monkeypatch):
    names = {"Path": Path, "READ": READ, "WRITE": WRITE}
    names |= {module.__name__: module for module in (codecs, gzip, os, tarfile)}
    opens = eval(f"lambda path, reading, writing, size, held: {call}", names)
    path, held = tmp_path / "notes", SimpleNamespace(mode="w", errors="strict")

    async def target(ctx: Context, text: str) -> str:
        await ctx.step("look up", int)
        opens(str(path), "r", "w", 64, held).close()
        return text

    path.touch()
    await (runner := Runner(target)).run("Go", checkpoint_id="a")
    path.write_text("as it was")
    monkeypatch.delattr(sys, "addaudithook")  # Such a hook slows the whole process for good.

    assert (await runner.rehearse("a")).status == ("completed" if call in READING else "failed")
    assert path.read_text() == "as it was"
