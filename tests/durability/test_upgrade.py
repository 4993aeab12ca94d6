"""Runs that the released code stored, cut off at every write and pause, finish on today's code."""

import json
import subprocess
from collections import Counter
from datetime import datetime
from pathlib import Path

import pytest

from adk import CheckpointMismatchError, InvalidAnswerError, MemoryStore, Runner, SQLiteStore
from graphflow.testing import FakeClock
from tests.durability.upgrade import newsletter, unbound
from tests.durability.upgrade.driving import Operator, have_first_turn
from tests.durability.upgrade.programs import PROGRAMS, SECOND_TURN
from tests.released import released_folder, start_released


def store_released_runs(open_store):
    options = open_store.keywords | ({"fsync": False} if open_store.func is SQLiteStore else {})
    arguments = open_store.func.__name__, *open_store.args, json.dumps(options)
    module = "tests.durability.upgrade.store_runs"
    with start_released(module, *arguments, stdout=subprocess.PIPE) as process:
        printed = process.stdout.read()
    assert process.returncode == 0
    report = json.loads(printed)
    assert Path(report["code"]).is_relative_to(released_folder().resolve())
    return open_store(**options), report["programs"]


def said(messages):
    return [
        (message.role, message.name, message.text, [call.name for call in message.tool_calls])
        for message in messages
    ]


def outcome(result):
    return result.output, result.stop_reason, result.usage, said(result.messages)


async def run_unbroken(name):
    """On today's code alone. Return the result, the conversation and the effects."""
    target, value = PROGRAMS[name]
    operator = Operator(target, store := MemoryStore(), "a")
    if name == SECOND_TURN:
        await have_first_turn(target, store, "a")
    result = await operator.finish(await operator.start(value))
    return result, await operator.runner.messages("a"), operator.effects


def assert_nothing_repeated(run, effects, unbroken_effects):
    assert dict(effects).keys() == dict(unbroken_effects).keys()
    repeated = [
        address
        for address, _ in effects[len(run["effects"]) :]
        if any(f"{address}/".startswith(f"{committed}/") for committed in run["committed"])
    ]
    assert repeated == [], "a committed step ran again"
    if not run["is_fork"]:  # A fork has keys of its own.
        assert len(set(map(tuple, effects))) == len(dict(effects)), "a step's key changed"
    payments = Counter(address for address, _ in effects if address.endswith(("/pay", "/wire")))
    assert set(payments.values()) <= {1}, "a tool that must not repeat ran again"


async def finish_released_run(store, name, run, unbroken):
    expected, conversation, unbroken_effects = unbroken
    clock = FakeClock(datetime.fromisoformat(run["now"]))
    operator = Operator(PROGRAMS[name][0], store, id := run["id"], clock, run["effects"])
    runner, effects = operator.runner, operator.effects
    result = await runner.read(id)
    assert result.status == run["status"]
    await runner.check(id, deps=effects)
    if result.status != "interrupted":
        result = await operator.resume()
    assert outcome(await operator.finish(result)) == outcome(expected)
    assert outcome(await runner.read(id)) == outcome(expected)
    assert_nothing_repeated(run, effects, unbroken_effects)
    if not run["is_fork"]:
        assert said(await runner.messages(id)) == said(conversation)


@pytest.mark.services  # On SQLite too, since it takes half a minute.
@pytest.mark.timeout(600)
async def test_released_runs_finish_as_unbroken_ones_do(open_store, subtests):
    store, programs = store_released_runs(open_store)
    assert programs.keys() == PROGRAMS.keys()
    for name, stored in programs.items():
        with subtests.test(name):
            unbroken = await run_unbroken(name)
            assert repr(unbroken[0].output) == stored["output"]
            statuses = {run["status"] for run in stored["runs"]}
            assert statuses >= {"crashed", "interrupted", "queued", "cancelled", "completed"}

            # Today's code also forks what the release has stored.
            paused = next(run for run in stored["runs"] if run["id"] == f"{name}: pause 1")
            fork = paused | {"id": f"{name}: forked today", "is_fork": True}
            await Runner(PROGRAMS[name][0], store=store).fork(paused["id"], fork["id"])

            for run in [*stored["runs"], fork]:
                try:
                    await finish_released_run(store, name, run, unbroken)
                except Exception as error:
                    error.add_note(f"In the run {run['id']!r}.")
                    raise
    store.close()


async def test_an_answer_to_a_released_question_does_not_confirm_another(tmp_path):
    with start_released(newsletter.__name__, path := tmp_path / "runs.db") as process:
        assert process.wait() == 0
    runner = Runner(newsletter.asking("Delete all data?"), store=(store := SQLiteStore(path)))
    [old] = (await runner.read("a")).interrupts
    assert (await runner.check("a")).asked_again == (old,)
    with pytest.raises(InvalidAnswerError, match="asks something else"):
        await runner.resume("a", {old.id: True})

    [new] = (await runner.read("a")).interrupts
    assert new.info == "Delete all data?"
    [last] = (await runner.resume("a", {new.id: False})).interrupts
    assert (await runner.resume("a", {last.id: True})).output == [False, True]
    store.close()


@pytest.fixture
def unbound_store(tmp_path):
    with start_released(unbound.__name__, path := tmp_path / "runs.db") as process:
        assert process.wait() == 0
    yield (store := SQLiteStore(path))
    store.close()


async def test_a_released_approval_does_not_cover_a_changed_default(unbound_store):
    runner = Runner(unbound.paying("USD"), store=unbound_store)
    [old] = (await runner.read("pay")).interrupts
    with pytest.raises(InvalidAnswerError, match="asks something else"):
        await runner.resume("pay", {old.id: True})
    [new] = (await runner.read("pay")).interrupts
    assert new.info.arguments == {"cents": 5, "currency": "USD"}
    assert (await runner.resume("pay", {new.id: True})).output == "5 USD"


@pytest.mark.parametrize(
    ("kind", "seen"), [("rows", ["{'name': 'Ann'}", "{'name': 'Bob'}"]), ("text", ["Ann", "Bob"])]
)
async def test_a_reader_does_not_get_a_released_stream_fused(unbound_store, kind, seen):
    runner = Runner(unbound.READING, store=unbound_store)
    await runner.send_event(kind, "next")
    with pytest.raises(CheckpointMismatchError, match="stored joined"):
        await runner.resume(kind)
    await runner.fork(kind, "again", at="reading/source")
    for _ in seen:
        await runner.send_event("again", "next")
    assert (await runner.resume("again")).output == seen
