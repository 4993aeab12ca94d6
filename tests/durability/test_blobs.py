"""Large values are on disk once, outlast crashes, and are refused by name when they are damaged."""

import os
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from adk import (
    ChatModelAgent,
    CheckpointNotFoundError,
    MemoryStore,
    Runner,
    SQLiteStore,
    StoreError,
)
from adk.testing import CrashingStore, SimulatedCrash
from graphflow import Attachment, Context, Message, UnstorableValueError
from graphflow.journal.blobs import MIN_BLOB_LENGTH, LongTexts, digests_in
from graphflow.journal.framing import decode, encode
from graphflow.testing import ScriptedModel
from tests.runner.support import echo
from tests.stores.support import run_sql

TEXT = os.urandom(20_000).hex()


def viewer():
    return ChatModelAgent(name="viewer", model=ScriptedModel(lambda _: "Seen."))


async def test_each_image_of_a_conversation_is_on_disk_once(tmp_path):
    runner = Runner(viewer(), store=SQLiteStore(tmp_path / "runs.db", fsync=False))
    photos = [Attachment.from_bytes(os.urandom(300_000), media_type="image/png") for _ in range(5)]
    for turn, photo in enumerate(photos * 2):
        message = Message.user("Look.", attachments=[photo])
        await runner.run(message, conversation_id="c", checkpoint_id=str(turn))
        await runner.fork(str(turn), f"fork {turn}")
    runner.store.close()
    once = sum(len(photo.url) for photo in photos)
    assert once < (tmp_path / "runs.db").stat().st_size < 1.1 * once


async def test_a_growing_text_is_stored_by_what_it_adds():
    async def job(ctx: Context, text: str) -> str:
        for number in range(50):
            text = await ctx.step("add", echo, text + f"{number:1000}")
        await ctx.interrupt("Go on?", bool)
        for number in range(50):
            text = await ctx.step("add", echo, text + f"{number:1000}")
        return text

    runner = Runner(job)
    paused = await runner.run(TEXT, checkpoint_id="a")
    done = await runner.resume("a", {paused.interrupts[0].id: True})
    assert (await runner.read("a")).output == done.output
    records = await runner.store.read("a")
    blobs = await runner.store.blobs(digests_in(records))
    # The input, the first result, which extends no other, and the message of the run's output.
    assert sorted(map(len, blobs.values())) == [40_000, 41_000, 140_000]
    assert sum(map(len, records)) < 100 * 1300


async def test_a_blob_is_sent_once_and_small_values_ask_for_none():
    class Counting(MemoryStore):
        sent, fetches = 0, 0

        async def append(self, lease, start, records, ending=None, blobs=None):
            self.sent += len(blobs or ())
            await super().append(lease, start, records, ending, blobs)

        async def blobs(self, digests):
            self.fetches += 1
            return await super().blobs(digests)

    async def job(ctx: Context, text: str) -> str:
        for number in range(3):
            await ctx.step("wrap", lambda: [*range(number), text + "!"])  # noqa: B023
            await ctx.step("other", lambda: ["y" * 500] * 100)
        return text

    runner = Runner(job, store=(store := Counting()))
    for id in "ab":
        await runner.run("short", checkpoint_id=id, conversation_id="c")
        await runner.read(id)
    assert (store.sent, store.fetches) == (0, 0)
    await runner.run(TEXT, checkpoint_id="long")
    await runner.read("long")
    assert (store.sent, store.fetches) == (1, 1)


@pytest.mark.parametrize("side", ["before", "after"])
async def test_a_crash_at_any_write_loses_no_blob_and_leaves_none_behind(open_store, side):
    async def job(ctx: Context, text: str) -> str:
        for letter in "ab":
            text = await ctx.step("add", echo, letter + text)
        return text

    store = open_store()
    for write in range(1, 5):
        with pytest.raises(SimulatedCrash):
            crashing = CrashingStore(store, **{side: write})
            await Runner(job, store=crashing).run(TEXT, checkpoint_id="a", conversation_id="c")
        runner = Runner(job, store=store)
        if (side, write) != ("before", 1):
            assert (await runner.resume("a")).output == "ba" + TEXT
            assert [message.text for message in await runner.messages("c")] == [TEXT, "ba" + TEXT]
        await runner.delete_conversation("c")
        assert run_sql(open_store, "SELECT count(*) FROM {schema}.blobs") == [(0,)]


@pytest.mark.parametrize(
    ("change", "told"),
    [
        ("UPDATE {schema}.blobs SET data = substr(data, 2)", "damaged"),
        ("DELETE FROM {schema}.blobs", "missing"),
    ],
)
async def test_a_bad_blob_is_refused_by_name_until_it_is_stored_again(open_store, change, told):
    runner = Runner(echo, store=open_store())
    await runner.run(TEXT, checkpoint_id="a", conversation_id="c")
    await runner.run("short", checkpoint_id="b")
    (digest,) = digests_in(await runner.store.read("a"))
    run_sql(open_store, change)
    for call, where in (
        (runner.read("a"), "Record 0 of run 'a'"),
        (runner.messages("c"), "Entry 0 of conversation 'c'"),
    ):
        expected = f"{where} refers to the large value {digest}, which is {told}"
        with pytest.raises(StoreError, match=re.escape(expected)):
            await call
    assert (await runner.read("b")).output == "short"
    await runner.run(TEXT)
    assert (await runner.read("a")).output == TEXT


async def test_what_is_deleted_while_it_is_read_is_not_taken_for_damaged():
    class Deleting(MemoryStore):
        async def blobs(self, digests):
            await self.delete_conversation("c")
            return await super().blobs(digests)

    runner = Runner(echo, store=Deleting())
    await runner.run(TEXT, checkpoint_id="a", conversation_id="c")
    with pytest.raises(CheckpointNotFoundError):
        await runner.history("a")
    await runner.run(TEXT, conversation_id="c")
    assert await runner.messages("c") == []


async def test_too_many_long_texts_in_one_value_are_refused(monkeypatch):
    monkeypatch.setattr("graphflow.journal.framing.MAX_BLOB_BYTES", 1 << 20)

    async def job(ctx: Context) -> None:
        await ctx.step("fetch", lambda: [letter * 600_000 for letter in "ab"])

    with pytest.raises(UnstorableValueError, match="'job/fetch' has long texts of more than 1 MiB"):
        await Runner(job).run()


keys = st.sampled_from(["blobs", "format", "$", "0", ""])
long_texts = st.sampled_from(["a", "é", "\udcff", '"']).map(lambda letter: letter * MIN_BLOB_LENGTH)
values = st.recursive(
    st.none() | st.integers() | keys | long_texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=3),
    max_leaves=8,
)


@given(values)
def test_any_value_is_whole_again_and_was_not_changed(value):
    item, blobs = {"value": value, "again": (value,)}, {}
    inline = encode(item)
    stored = encode(item, blobs=blobs)
    assert len(stored) < MIN_BLOB_LENGTH and digests_in([stored]) == set(blobs)
    assert encode(item) == inline
    loaded = decode(stored, where="It", texts=LongTexts(blobs))
    assert encode({key: loaded[key] for key in item}) == inline
