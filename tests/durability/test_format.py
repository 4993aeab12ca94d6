"""What is stored stays readable, and what is not ours or is damaged is refused and left alone.

`python -m tests.durability.test_format` writes the sample of today's format anew. Never replace the
sample of a format that has been released.
"""

import json
import re
import shutil
import sqlite3
import zlib
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import is_typeddict

import anyio
import pytest

from adk import Completed, Runner, SQLiteStore, StoreError
from graphflow import Usage
from graphflow.journal import records
from graphflow.journal.framing import FORMAT
from graphflow.testing import tool_call
from tests.agents.support import texts
from tests.durability import sample_2
from tests.durability.sample import Basket, Fragile, Gift, Item, clerk, shop
from tests.durability.sample_2 import CHANGE, QUESTION, REPLY, Change, Tone, store_runs
from tests.runner.support import answer

ROOT = Path(__file__).parents[2]
NEEDS_TEMPORAL = {"handlers", "parent", "pool", "run", "length", "failure_told", "edit", "answer"}
"""The fields that only child runs and their parents have."""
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


def sample_of(format):
    return ROOT / f"tests/data/format-{format}.db"


@pytest.fixture(params=[1, 2], ids="format {}".format)
def path(request, tmp_path):
    return shutil.copy(sample_of(request.param), tmp_path)


@pytest.fixture
def store(tmp_path):
    with closing(SQLiteStore(shutil.copy(sample_of(2), tmp_path))) as store:
        yield store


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
    open_turn = ["refund"] if any(b'"said"' in item for item in items_in(path)) else []  # Format 2
    assert texts(await runner.messages("talk")) == ["hello", "welcome", *open_turn]
    assert [step.actor for step in await runner.history(id) if step.actor] == ["desk"]
    await runner.check(id, rerun=True)
    paused = await (runner.resume if id == "cancelled fork" else runner.read)(id)
    done = await answer(runner, paused, True)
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


async def finish(runner, id, value=True, **options):
    answers = {interrupt.id: value for interrupt in (await runner.read(id)).interrupts}
    return (await runner.resume(id, answers, **options)).output


async def test_each_form_of_input_still_has_its_digest(store):
    ledger = []
    runner = Runner(sample_2.inputs(ledger), store=store)
    output = await finish(runner, "inputs", "yes", deps={"client": sample_2.Item("other")})
    assert (output, ledger) == (["captured", "A", "B", "yes"], [])


async def test_values_and_options_come_back_whole(store):
    ledger = []
    runner = Runner(sample_2.values(ledger), store=store)
    made = CHANGE, Item("cup"), {"$:set": "text"}, sample_2.NOON
    expected = [True, *made, True, CHANGE, Change(title="event"), 0.5, Tone("wry")]
    assert (await runner.resume("values", options=[Tone("wry")])).output == (
        repr(expected),
        [["end", "start"], ["end", "start"], ["title"]],
    )
    assert ledger == []


async def test_failures_are_caught_by_their_classes(store):
    ledger = []
    output = await finish(Runner(sample_2.failures(ledger), store=store), "failures")
    hint = "('call', datetime.date(2030, 1, 2))"
    assert (output, ledger) == (f"[True, ('k',), {hint}, 5000, 2, ('start',), 404]", [])


async def test_readers_get_the_same_chunks(store):
    ledger = []
    runner = Runner(sample_2.streams(ledger, tapped=True), store=store)
    assert await finish(runner, "streams") == {
        "text": "['a', 'bc', 'def']",
        "many": repr([1, 2] * 70),
        "rows": "[{'n': 1}, {'n': 2}]",
        "reply": "['one ', 'word ', 'each', '']",
        "merged": "[{'left': '1'}, {'right': '1'}, {'left': '2'}, {'right': '2'}]",
        "endless": "first",
        "tap": "first",
    }
    assert ledger == []


async def test_a_rename_and_the_choices_of_a_resume_still_hold(store):
    ledger = []
    target = sample_2.payroll("payroll", ledger, ["bob", "ann"], 2)
    output = await finish(Runner(target, store=store), "changed")
    assert (output, ledger) == (["1", "paid bob", "paid ann"], [])


async def test_objects_are_still_told_apart_by_their_traits(store):
    ledger = []
    runner = Runner(sample_2.salaries(ledger, ["bob", "ann"]), store=store)
    assert (await finish(runner, "objects"), ledger) == (["paid bob", "paid ann"], [])


async def test_attempts_and_their_requests_are_read_back(store):
    ledger = []
    runner = Runner(sample_2.support(ledger), store=store)
    call, cut_off, _ = await runner.history("support")
    assert (cut_off.address, cut_off.status) == ("support/tools/price", "crashed")
    assert [(attempt.request.model, attempt.status) for attempt in call.attempts] == [
        ("first", "failed"),
        ("spare", "completed"),
    ]
    assert (await finish(runner, "support", Completed(9)), ledger) == (REPLY, [])
    *_, last = (step.request for step in await runner.history("support") if step.request)
    assert texts(last.messages) == ["Help.", QUESTION, "", "9"]
    assert (last.model, last.options["seed"], len(last.tools)) == ("spare", 7, 1)


async def test_a_request_that_quotes_others_is_read_back(store):
    runner = Runner(sample_2.team(), store=store)
    *_, last = (step.request for step in await runner.history("team 2") if step.request)
    turn = [QUESTION, f"writer said:\nwriter: {REPLY}"]
    reminder = f"Remember the question:\n{QUESTION}"
    assert texts(last.messages) == [*turn, f"editor: {REPLY}", *turn, reminder]


async def test_a_masked_input_and_an_edit_still_hold(store):
    items = b"".join(items_in(store.path))
    assert [name for name in (b'":redactions"', b"/:edit-run") if name not in items] == []
    ledger = []
    output = await finish(Runner(sample_2.guarded(ledger), store=store), "guarded")
    assert (output, ledger) == ("Card ****.", [100])


async def test_a_conversation_still_has_its_files_and_to_dos(store):
    agent = sample_2.author(tool_call("read_file", {"path": "a.md"}), tool_call("read_todos"))
    result = await Runner(agent, store=store).run("Show.", conversation_id="files")
    file, todos = texts(result.messages, "tool")[-2:]
    assert "white tea" in file
    assert "Brew" in todos


async def test_a_continued_run_still_has_what_it_carried_over(store):
    runner = Runner(sample_2.watch, store=store)
    assert await finish(runner, "continued") == [2, 3]
    assert (await runner.read("continued")).usage == Usage(3, 2)


async def test_a_run_still_has_its_front_ends_tools(store):
    runner = Runner(sample_2.author(), store=store)
    [asked] = (await runner.read("front end")).interrupts
    result = await runner.resume("front end", {asked.id: {"text": "Oslo"}})
    assert [message.text for message in result.messages[-2:]] == ["Oslo", "Done."]


async def test_a_reply_still_has_its_hosted_parts(store):
    runner = Runner(sample_2.researcher(), store=store)
    [asked] = (await runner.read("hosted")).interrupts
    _, reply, found, _, answer = (await runner.resume("hosted", {asked.id: True})).messages
    assert replace(reply, tool_calls=(), finish_reason="") == sample_2.SEARCHED
    assert found.citations == sample_2.SEARCHED.citations
    assert [citation.url for citation in answer.citations] == ["https://tea.example"]


async def test_an_mcp_call_starts_over_with_the_answer_to_its_stored_round(store):
    assert b"/:mcp-round" in b"".join(items_in(store.path))
    async with sample_2.asking() as agent:
        assert await finish(Runner(agent, store=store), "elicitation", {"sure": True}) == "accept"


async def test_what_the_tables_keep_beside_the_journals(store):
    assert (await store.info("cancelled fork")).origin_id == "paused"
    assert (await store.info("cancelled fork")).origin_conversation_id == "talk"
    assert [run.checkpoint_id for run in await store.find(labels={"tenant": "acme"})] == ["support"]
    assert (await store.usage(conversation_id="talk"))[None]["input_tokens:scripted"] == 3
    listed = {talk.conversation_id: talk.length for talk in await store.conversations()}
    assert listed == {"talk": 1, "brief": 2, "team": 2, "led": 2, "files": 2, "chat": 19}
    assert (await Runner(str.strip, store=store).memory("u1").get("likes")).text == "Tea."
    [given] = await Runner(str.strip, store=store).feedback("hosted")
    assert (given.score, given.comment, given.actor) == (0.25, "Slow.", None)


def keys_in(data, path=()):
    """The path of each key in JSON data. Lists are left out of it, and ids and digests blanked."""
    if isinstance(data, list):
        for item in data:
            yield from keys_in(item, path)
    elif isinstance(data, dict):
        for key, item in data.items():
            inner = (*path, re.sub(r"[0-9a-f]{16,}", "*", key))
            yield inner
            if key != "schema":  # That is pydantic's, and differs between its versions.
                yield from keys_in(item, inner)


def forms_in(path):
    items = map(json.loads, items_in(path))
    return {keys for item in items for keys in keys_in(item, (item.get("type", "type"),))}


async def test_the_code_still_stores_the_forms_of_the_latest_sample(tmp_path):
    await store_runs(tmp_path / "today.db")
    assert forms_in(tmp_path / "today.db") == forms_in(shutil.copy(sample_of(FORMAT), tmp_path))


def test_the_latest_sample_the_manual_and_the_code_have_the_same_fields(tmp_path):
    path = shutil.copy(sample_of(FORMAT), tmp_path)
    manual = (ROOT / "docs/storage-format.md").read_text(encoding="utf-8")
    forms = manual.partition("## Records")[2].partition("## Format 1")[0]
    forms = re.sub(r"(?s)```.*?```", "", forms)
    # A word with a capital is a class's name, and null is JSON's.
    described = {*re.findall(r"`(?!null)([a-z_]+)`", forms), *re.findall(r'"([\w$:]+)":', forms)}
    classes = filter(is_typeddict, vars(records).values())
    declared = {field for cls in classes for field in cls.__annotations__}
    stored = {key for keys in forms_in(path) for key in keys[:2]}
    assert (declared | stored) - described == set()

    marks = [f'"{word}"' for word in described - NEEDS_TEMPORAL]
    marks += ['"delta":null', *re.findall(r'`(\[".",)', forms)]
    keyed = [data for (data,) in execute(path, "SELECT data FROM items")]
    items = b"".join([*items_in(path), *keyed])
    assert [mark for mark in marks if mark.encode() not in items] == []


def newer(data):
    body = re.sub(rb'"format":\d+', b'"format":%d' % (FORMAT + 1), data[8:])
    return b"%08x%b" % (zlib.crc32(body), body)


@pytest.mark.parametrize(
    ("run", "position", "change", "told"),
    [
        ("paused", 0, newer, f"Record 0 of run 'paused' has format {FORMAT + 1}.*Upgrade"),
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


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        anyio.run(store_runs, written := Path(folder, "sample.db"))
        sample_of(FORMAT).unlink(missing_ok=True)
        execute(written, "VACUUM INTO ?", str(sample_of(FORMAT)))
