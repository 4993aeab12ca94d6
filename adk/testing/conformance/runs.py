"""What every store must do with a run."""

from dataclasses import replace
from datetime import datetime, timezone
from functools import partial

import anyio

from adk.errors import CheckpointExistsError, CheckpointNotFoundError, RunConflictError
from adk.stores.store import Ending, Status, Store
from adk.testing.conformance.support import (
    ENDINGS,
    HOUR,
    NOW,
    RACERS,
    add_released,
    assert_equal,
    assert_void,
    count_successes,
    raises,
    run_ids,
    run_info,
)


class RunConformance:
    """Journals, leases and inboxes."""

    async def test_a_new_run_is_running(self, store: Store) -> None:
        run = run_info("a", conversation_id="c")
        lease = await store.create(run, [b"first", b"second"])
        assert_equal(lease.checkpoint_id, "a")
        assert_equal(replace(await store.info("a"), cursor=""), run)
        assert_equal(await store.read("a"), [b"first", b"second"])
        assert_equal(await store.inbox("a"), [])

    async def test_an_id_is_used_once(self, store: Store) -> None:
        await store.create(run_info("a", conversation_id="c"), [b"kept"])
        for exclusive in (False, True):
            with raises(CheckpointExistsError):
                await store.create(
                    run_info("a", conversation_id="c"), [b"new"], exclusive=exclusive
                )
        assert_equal(await store.read("a"), [b"kept"])

    async def test_an_unknown_id_is_not_found(self, store: Store) -> None:
        for method in (store.claim, store.read, store.info, store.inbox, store.delete):
            with raises(CheckpointNotFoundError):
                await method("unknown")
        with raises(CheckpointNotFoundError):
            await store.post("unknown", b"message")

    async def test_names_are_any_text(self, store: Store) -> None:
        names = ["a", "A", "a ", "1", "01", "", "%s_", "'; --", '"\\{,}', "../é\n", "NULL"]
        for name in [*names, "🦀" * 255]:
            lease = await store.create(run_info(name, target=name, conversation_id=name), [])
            assert_equal(await store.renew(lease), 0)
            ending = Ending(status="completed", at=NOW, conversation_entry=name.encode())
            await store.append(lease, 0, [name.encode()], ending)
            assert_equal(await store.read(name), [name.encode()])
            assert_equal(await store.conversation(name), [name.encode()])
            assert_equal(await run_ids(store, target=name), [name])
            assert_equal(await run_ids(store, conversation_id=name), [name])

    async def test_records_and_inbox_messages_are_any_bytes(self, store: Store) -> None:
        items = [b"", b"\0", b"\xff\\x00'", bytes(range(256)) * 4096]
        await store.append(await store.create(run_info("a"), items), len(items), items)
        for item in items:
            await store.post("a", item)
        assert_equal(await store.read("a"), items * 2)
        assert_equal(await store.inbox("a"), items)

    async def test_lists_are_not_shared_with_the_caller(self, store: Store) -> None:
        records = [b"0"]
        await store.create(run_info("a"), records)
        records.clear()
        (await store.read("a")).clear()
        assert_equal(await store.read("a"), [b"0"])

    async def test_filled_positions_are_skipped(self, store: Store) -> None:
        lease = await store.create(run_info("a"), [b"0"])
        await store.append(lease, 1, [b"1", b"2"])
        await store.append(lease, 1, [b"other"])
        await store.append(lease, 2, [b"other", b"3"])
        await store.append(lease, 4, [])
        assert_equal(await store.read("a"), [b"0", b"1", b"2", b"3"])

    async def test_what_follows_replaced_records_keeps_its_position(self, store: Store) -> None:
        lease = await store.create(run_info("a"), [b"0", b"1"])
        await store.create(run_info("other"), [b"kept"])
        for message in (b"0", b"1", b"2"):
            await store.post("a", message)
        for _ in range(2):  # A write of unknown outcome is repeated.
            await store.replace(lease, 2, [b"2", b"3"], 2, {})
        await store.append(lease, 4, [b"4"])
        await store.post("a", b"3")
        assert_equal(await store.read("a"), [b"2", b"3", b"4"])
        assert_equal(await store.read("a", 3), [b"3", b"4"])
        assert_equal((await store.inbox("a"), await store.inbox("a", 3)), ([b"2", b"3"], [b"3"]))
        assert_equal((await store.renew(lease), await store.read("other")), (4, [b"kept"]))
        await store.append(lease, 5, [], Ending(status="interrupted", at=NOW, inbox_seen=4))
        assert_equal((await store.info("a")).wake_at, None)

    async def test_replacing_releases_blobs_once_no_message_needs_them(self, store: Store) -> None:
        blobs = {name: name.encode() for name in ("old", "sent", "new")}
        lease = await store.create(run_info("a"), [b"0"], blobs={"old": b"old"})
        await store.post("a", b"0", {"sent": b"sent"})
        await store.replace(lease, 1, [b"1"], 0, {"new": b"new"})
        assert_equal(await store.blobs(blobs), blobs)
        await store.replace(lease, 2, [b"2"], 1, {"new": b"new"})
        assert_equal(await store.blobs(blobs), {"new": b"new"})

    async def test_a_claim_returns_the_run_as_it_was_left(self, store: Store) -> None:
        at = (NOW + HOUR).astimezone(timezone(-5 * HOUR))
        for status in ENDINGS:
            wake_at = NOW + 2 * HOUR if status == "interrupted" else None
            await add_released(store, run_info(status), status, at=at, wake_at=wake_at)
            left = await store.info(status)
            expected = replace(run_info(status), status=status, updated_at=at, wake_at=wake_at)
            assert_equal(replace(left, cursor=""), expected)
            assert_equal((await store.claim(status))[1], left)
            assert_equal(await store.info(status), replace(left, status="running", wake_at=None))
        assert_equal(await run_ids(store, wake_by=NOW + 3 * HOUR), [])

    async def test_a_live_owner_keeps_its_run(self, store: Store) -> None:
        lease = await store.create(run_info("a"), [])
        for method in (store.claim, store.delete):
            with raises(RunConflictError):
                await method("a")
        await store.append(lease, 0, [b"mine"])
        assert_equal(await store.read("a"), [b"mine"])

    async def test_a_void_lease_changes_nothing(self, store: Store) -> None:
        old = await add_released(store, run_info("a", conversation_id="c"), "interrupted")
        await assert_void(store, old)
        new, _ = await store.claim("a")
        await assert_void(store, old)
        assert_equal((await store.info("a")).status, "running")
        assert_equal((await store.read("a"), await store.conversation("c")), ([], []))
        await store.append(new, 0, [], Ending(status="failed", at=NOW))
        await store.delete("a")
        await assert_void(store, new)
        await store.create(run_info("a"), [])
        await assert_void(store, old)

    async def test_one_of_many_creates_wins(self, store: Store) -> None:
        calls = [partial(store.create, run_info("a"), [])] * RACERS
        assert_equal(await count_successes(calls, CheckpointExistsError), 1)

    async def test_one_of_many_claims_wins(self, store: Store) -> None:
        await add_released(store, run_info("a"), "interrupted")
        assert_equal(
            await count_successes([partial(store.claim, "a")] * RACERS, RunConflictError), 1
        )

    async def test_a_deleted_run_leaves_nothing(self, store: Store) -> None:
        await store.create(run_info("other"), [b"kept"])
        lease = await store.create(run_info("a", conversation_id="c", labels={"a": "b"}), [b"old"])
        await store.post("a", b"old")
        await store.append(lease, 1, [], Ending(status="interrupted", at=NOW))
        await store.delete("a")
        assert_equal(await run_ids(store), ["other"])
        lease = await store.create(run_info("a", conversation_id="c"), [], exclusive=True)
        assert_equal((await store.read("a"), await store.inbox("a")), ([], []))
        assert_equal(await run_ids(store, labels={"a": "b"}), [])
        assert_equal((await store.renew(lease), await store.read("other")), (0, [b"kept"]))

    async def test_an_owner_hears_of_every_inbox_message(self, store: Store) -> None:
        lease = await store.create(run_info("a"), [])
        messages = [bytes([number]) for number in range(RACERS)]
        await count_successes([partial(store.post, "a", message) for message in messages])
        with anyio.fail_after(5):
            while await store.renew(lease) != len(messages):
                await anyio.sleep(0.05)
        assert_equal(sorted(await store.inbox("a")), messages)

    async def test_an_unread_inbox_message_wakes_a_run_that_waits(self, store: Store) -> None:
        for name, wake_at in (("untimed", None), ("timed", NOW + HOUR)):
            lease = await store.create(run_info(name), [])
            await store.post(name, b"seen")
            waiting = Ending(status="interrupted", at=NOW, wake_at=wake_at, inbox_seen=1)
            await store.append(lease, 0, [], waiting)
            assert_equal((await store.info(name)).wake_at, wake_at)
            await store.post(name, b"unseen")
            assert_equal(await run_ids(store, wake_by=NOW, limit=1), [name])
            # This time the message is there before the run is released.
            lease, _ = await store.claim(name)
            await store.append(lease, 0, [], waiting)
            assert_equal(await run_ids(store, wake_by=NOW, limit=1), [name])

    async def test_an_inbox_message_wakes_no_other_run(self, store: Store) -> None:
        await add_released(store, run_info("asks a person"), "interrupted")
        await add_released(store, run_info("cancelled"), "cancelled", inbox_seen=0)
        for name in ("asks a person", "cancelled"):
            await store.post(name, b"message")
            assert_equal((await store.info(name)).wake_at, None)

    async def test_threads_with_their_own_loops_share_a_store(self, store: Store) -> None:
        records = [b"0", b"1", b"2"]

        async def write(name: str) -> None:
            lease = await store.create(run_info(name), [])
            for position, record in enumerate(records):
                await store.append(lease, position, [record])

        await count_successes(
            [partial(anyio.to_thread.run_sync, anyio.run, write, n) for n in "abcd"]
        )
        assert_equal([await store.read(name) for name in "abcd"], [records] * 4)

    async def test_a_journal_and_an_inbox_are_read_from_any_offset(self, store: Store) -> None:
        items = [b"0", b"1", b"2"]
        for name in "abc":
            await store.create(run_info(name), items)
            for item in items:
                await store.post(name, item)
        for start in range(5):
            assert_equal(await store.read("b", start), items[start:])
            assert_equal(await store.inbox("b", start), items[start:])
        for method in (store.read, store.inbox):
            with raises(CheckpointNotFoundError):
                await method("unknown", 1)

    async def test_a_conditional_delete_spares_a_run_that_has_changed(self, store: Store) -> None:
        changes: list[tuple[Status, datetime]] = [("crashed", NOW), ("failed", NOW + HOUR)]
        for status, at in changes:
            await add_released(store, run_info(status), "failed")
            seen = await store.info(status)
            lease, _ = await store.claim(status)
            await store.append(lease, 0, [], Ending(status=status, at=at))
            with raises(RunConflictError):
                await store.delete(status, if_unchanged=seen)
            await store.delete(status, if_unchanged=await store.info(status))
        assert_equal(await run_ids(store), [])
        with raises(CheckpointNotFoundError):
            await store.delete(seen.checkpoint_id, if_unchanged=seen)
        await add_released(store, run_info(seen.checkpoint_id, created_at=NOW), "failed")
        with raises(RunConflictError):
            await store.delete(seen.checkpoint_id, if_unchanged=seen)
