"""What every store must do with large values."""

from dataclasses import replace
from functools import partial

from adk.errors import CheckpointExistsError, CheckpointNotFoundError, RunConflictError
from adk.stores.store import Ending, Store
from adk.testing.conformance.support import (
    NOW,
    RACERS,
    add_released,
    assert_equal,
    count_successes,
    raises,
    run_info,
)

_ENDED = Ending(status="completed", at=NOW)


class BlobConformance:
    """A blob lasts exactly as long as some run or conversation holds it."""

    async def test_every_write_can_bring_blobs(self, store: Store) -> None:
        blobs = {"a": b"", "b": b"\0\xff", "c": bytes(range(256)) * 4096, "d": b"last"}
        lease = await store.create(run_info("a"), [], blobs={"a": blobs["a"]})
        for _ in range(2):  # A write can be repeated.
            await store.append(lease, 0, [b"record"], None, {"b": blobs["b"]})
        await store.post("a", b"message", {"c": blobs["c"]})
        await store.append(lease, 1, [], _ENDED, {"d": blobs["d"], "a": blobs["a"]})
        assert_equal(await store.blobs([*blobs, "unknown"]), blobs)
        assert_equal(await store.blobs([]), {})
        await store.delete("a")
        assert_equal(await store.blobs(blobs), {})

    async def test_a_refused_write_leaves_no_blob(self, store: Store) -> None:
        blobs = {"refused": b"data"}
        void = await add_released(store, run_info("a", conversation_id="c"), "interrupted")
        with raises(CheckpointExistsError):
            await store.create(run_info("a"), [], blobs=blobs)
        with raises(RunConflictError):
            await store.create(run_info("b", conversation_id="c"), [], exclusive=True, blobs=blobs)
        with raises(RunConflictError):
            await store.append(void, 0, [b"record"], None, blobs)
        with raises(CheckpointNotFoundError):
            await store.post("unknown", b"message", blobs)
        assert_equal(await store.blobs(blobs), {})

    async def test_a_blob_is_deleted_with_its_last_holder(self, store: Store) -> None:
        blobs = {"said": b"1", "shared": b"2", "own": b"3"}
        lease = await store.create(run_info("turn", conversation_id="talk"), [])
        ending = replace(_ENDED, conversation_entry=b"entry", entry_blobs=["said"])
        await store.append(lease, 0, [], ending, blobs)
        await _add_holder(store, "fork", {"shared": b"2"})
        await store.delete("turn")
        assert_equal(set(await store.blobs(blobs)), {"said", "shared"})
        await _add_holder(store, "later", {"said": b"1"})
        await store.delete_conversation("talk")
        await store.delete("fork")
        assert_equal(await store.blobs(blobs), {"said": b"1"})
        await store.delete("later")
        assert_equal(await store.blobs(blobs), {})

    async def test_a_blob_goes_with_a_conversation_that_holds_it_last(self, store: Store) -> None:
        for name in "ab":
            lease = await store.create(run_info(name, conversation_id="c"), [], blobs={"x": b"1"})
            ending = replace(_ENDED, conversation_entry=b"entry", entry_blobs=["x"])
            await store.append(lease, 0, [], ending)
        await store.delete("a")
        await store.delete_conversation("c")
        assert_equal(await store.blobs(["x"]), {})

    async def test_holders_can_come_and_go_at_once(self, store: Store) -> None:
        blobs = {"a": b"1", "b": b"2"}

        async def hold_and_delete(name: str) -> None:
            for _ in range(10):
                await _add_holder(store, name, blobs)
                assert_equal(await store.blobs(blobs), blobs)
                await store.delete(name)

        for racers in (2, RACERS):
            await count_successes([partial(hold_and_delete, str(n)) for n in range(racers)])
            assert_equal(await store.blobs(blobs), {})


async def _add_holder(store: Store, name: str, blobs: dict[str, bytes]) -> None:
    await store.append(await store.create(run_info(name), [], blobs=blobs), 0, [], _ENDED)
