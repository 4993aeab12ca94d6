"""What is stored stays readable, and what is not ours or is damaged is refused and left alone."""

import json
import re
import shutil
import sqlite3
import zlib
from contextlib import closing
from pathlib import Path

import pytest

from adk import Runner, SQLiteStore, StoreError
from graphflow import Usage
from tests.agents.support import texts
from tests.durability.sample import Basket, Fragile, Gift, clerk, shop, store_runs
from tests.runner.support import answer

ROOT = Path(__file__).parents[2]
PACKED = [Gift("kettle", True)], b"\xff", {1: "一", "$": Usage(1)}, [Fragile("cup", False)]
OUTPUT = [
    2,
    True,
    PACKED,
    [400, 410, 410],
    12,
    "refunded",
    Basket("opened, filled", [0, 7]),
    {"user": "u1"},
]


@pytest.fixture
def path(tmp_path):
    return shutil.copy(ROOT / "tests/data/format-1.db", tmp_path)


def execute(path, query, *values):
    with closing(sqlite3.connect(path)) as db, db:
        return db.execute(query, values).fetchall()


def items_in(path):
    tables = ("records", "letters", "entries")
    return [data[8:] for name in tables for (data,) in execute(path, f"SELECT data FROM {name}")]


@pytest.mark.parametrize("id", ["paused", "cancelled fork"])
async def test_the_sample_goes_on_to_its_end(path, id):
    ledger = []
    runner = Runner(shop(ledger), store=SQLiteStore(path))
    assert (await runner.read("completed")).output == "welcome"
    assert texts(await runner.messages("talk")) == ["hello", "welcome"]
    assert [step.actor for step in await runner.history(id) if step.actor] == ["desk"]
    await runner.check(id, rerun=True)
    done = await answer(runner, await runner.read(id), True)
    assert done.output == repr(OUTPUT)
    assert (ledger, done.usage.total_tokens) == ([9], 4)


async def test_the_samples_other_runs_are_as_they_were_left(path):
    runner = Runner(shop([]), store=SQLiteStore(path))
    assert await runner.status("queued") == "queued"
    assert (await runner.resume("queued")).output == repr(OUTPUT)
    assert [step.actor for step in await runner.history("queued") if step.actor][-1] == "night"
    assert (await runner.read("adopted")).output == "welcome"
    assert (await runner.read("failed")).error.type_name == "ValueError"
    chat = await Runner(clerk(), store=runner.store).run("three", conversation_id="brief")
    assert texts(chat.messages) == ["two", "1 seen", "three", "3 seen"]


async def test_the_sample_the_manual_and_the_code_have_the_same_forms(path, tmp_path):
    manual = (ROOT / "docs/storage-format.md").read_text(encoding="utf-8")
    forms = manual.partition("## Records")[2]
    forms = re.sub(r"(?s)## Exceptions.*?(?=## )|\[`exception`]", "", forms)  # Format 2.
    words = {*re.findall(r"`(\w+)`", forms), *re.findall(r'"(\w+)":', forms)}
    words -= {"null", "pool", "run", "parent"}  # The last three need a Temporal server.
    words -= {"ahead_of", "changed", "choice", "cut_off", "digest", "on_changed"}  # Format 2.
    words -= {"classes", "fold", "module", "set", "steps", "zone"}  # Likewise.
    words -= {"added", "attempt", "attempts", "cancelled", "crashed", "sent", "setup", "step"}
    words -= {"unfinished", "model", "provider", "options", "tools", "extra", "text", "quoted"}
    words -= {"chunks", "consumers", "order", "read"}  # Likewise.
    words -= {"renamed", "path"}  # Likewise.
    marks = [*(f'"{word}"' for word in words), '"delta":null', *re.findall(r'`(\[".",)', forms)]
    await store_runs(tmp_path / "today.sqlite")
    for items in (items_in(path), items_in(tmp_path / "today.sqlite")):
        assert [mark for mark in marks if mark.encode() not in b"".join(items)] == []
        keys = {key for item in map(json.loads, items) for key in (*item, item.get("type", "type"))}
        assert [key for key in keys if f"`{key}`" not in manual] == []


def newer(data):
    body = data[8:].replace(b'"format":1', b'"format":3')
    return b"%08x%b" % (zlib.crc32(body), body)


@pytest.mark.parametrize(
    ("run", "position", "change", "told"),
    [
        ("paused", 0, newer, "Record 0 of run 'paused' has format 3.*Upgrade"),
        ("paused", 5, lambda data: data[:-2] + b"0}", "Record 5 of run 'paused' is damaged"),
        ("paused", 5, lambda data: data[:20], "Record 5 of run 'paused' is damaged"),
        ("paused", 5, None, "Record 5 of run 'paused' is damaged or missing"),
        ("paused", 0, None, "Record 0 of run 'paused' is damaged or missing"),
        ("completed", -1, None, "Run 'completed' has lost its last record"),
    ],
)
async def test_a_bad_record_is_refused_by_name_and_left_alone(path, run, position, change, told):
    query = "SELECT key, data FROM records JOIN runs ON key >> 32 = id WHERE checkpoint_id = ?"
    key, data = execute(path, f"{query} ORDER BY key", run)[position]
    execute(path, "DELETE FROM records WHERE key = ?", key)
    if change:
        execute(path, "INSERT INTO records (key, data) VALUES (?, ?)", key, change(data))
    runner = Runner(shop([]), store=SQLiteStore(path))
    before = await runner.store.read(run), await runner.list_runs()
    for method in (runner.resume, runner.read):
        with pytest.raises(StoreError, match=told):
            await method(run)
    assert (await runner.store.read(run), await runner.list_runs()) == before
    assert (await runner.read("cancelled fork")).status == "cancelled"


async def test_a_foreign_file_is_refused_by_name_and_left_alone(tmp_path):
    path = tmp_path / "notes.txt"
    path.write_text("my notes")
    with pytest.raises(StoreError, match=r"notes\.txt.*not a Graphflow store"):
        await Runner(shop([]), store=SQLiteStore(path)).run("hello")
    assert path.read_text() == "my notes"
