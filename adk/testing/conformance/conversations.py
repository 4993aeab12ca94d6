"""What every store must do with conversations."""

import os
from dataclasses import replace
from functools import partial
from typing import Any

from adk.errors import CheckpointExistsError, RunConflictError
from adk.stores.store import UNFINISHED, ConversationInfo, Ending, Item, Store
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


class ConversationConformance:
    """Their entries, their facts, and deleting them."""

    async def test_one_of_many_exclusive_runs_wins(self, store: Store) -> None:
        runs = [run_info(str(number), conversation_id="c") for number in range(RACERS)]
        calls = [partial(store.create, run, [], exclusive=True) for run in runs]
        assert_equal(await count_successes(calls, RunConflictError), 1)
        assert_equal(len(await store.find()), 1)

    async def test_only_unfinished_runs_hold_up_a_conversation(self, store: Store) -> None:
        for status in ENDINGS:
            await add_released(store, run_info(status, conversation_id=status), status)
            following = run_info(f"after {status}", conversation_id=status)
            if status in UNFINISHED:
                with raises(RunConflictError):
                    await store.create(following, [], exclusive=True)
            await store.create(following, [], exclusive=status not in UNFINISHED)
        for name in ("alone", "also alone"):
            await store.create(run_info(name), [], exclusive=True)

    async def test_a_conversation_outlives_its_runs(self, store: Store) -> None:
        for name, entry in (("b", b"first"), ("c", None), ("a", b"second")):
            run = run_info(name, conversation_id="talk")
            await add_released(store, run, "completed", conversation_entry=entry)
        for name in "abc":
            await store.delete(name)
        await store.delete_conversation("unknown")
        assert_equal(await store.conversation("talk"), [b"first", b"second"])
        assert_equal(await store.conversation("unknown"), [])
        assert_equal(await _conversation_ids(store, target="agent"), ["talk"])

    async def test_entries_come_with_any_status_and_are_read_from_any_offset(
        self, store: Store
    ) -> None:
        entries = [status.encode() for status in ENDINGS]
        for status in ENDINGS:
            for id in ("talk", "other"):
                run = run_info(f"{id} {status}", conversation_id=id)
                await add_released(store, run, status, conversation_entry=status.encode())
        for start in range(len(entries) + 2):
            assert_equal(await store.conversation("talk", start), entries[start:])

    async def test_an_entry_never_turns_up_before_one_that_was_read(self, store: Store) -> None:
        readings = []

        async def add_and_read(racer: int) -> None:
            for turn in range(4):
                # A large entry takes longer to commit than small ones that began after it.
                entry = b"%d %d " % (racer, turn) + os.urandom(0 if racer else 500_000)
                run = run_info(f"{racer} {turn}", conversation_id="talk")
                await add_released(store, run, "completed", conversation_entry=entry)
                readings.append([entry[:4] for entry in await store.conversation("talk")])

        await count_successes([partial(add_and_read, racer) for racer in range(RACERS)])
        final = [entry[:4] for entry in await store.conversation("talk")]
        assert_equal(len(set(final)), 4 * RACERS)
        for reading in readings:
            assert_equal(reading, final[: len(reading)])

    async def test_a_conversation_begins_with_its_first_run(self, store: Store) -> None:
        lease = await store.create(run_info("a", conversation_id="talk", user="ann"), [])
        begun = ConversationInfo(
            conversation_id="talk",
            user="ann",
            targets=frozenset({"agent"}),
            length=0,
            created_at=NOW - HOUR,
            updated_at=NOW,
        )
        assert_equal(replace(await _info(store, "talk"), cursor=""), begun)
        ending = Ending(status="completed", at=NOW + HOUR, conversation_entry=b"entry")
        await store.append(lease, 0, [], ending)
        # Another user's run does not take it over, and an earlier time does not turn it back.
        second = run_info("b", conversation_id="talk", user="bob", target="other", created_at=NOW)
        await add_released(store, second, "failed")
        assert_equal(
            replace(await _info(store, "talk"), cursor=""),
            replace(begun, targets=frozenset({"agent", "other"}), length=1, updated_at=NOW + HOUR),
        )

    async def test_a_refused_run_begins_no_conversation(self, store: Store) -> None:
        await store.create(run_info("a"), [])
        with raises(CheckpointExistsError):
            await store.create(run_info("a", conversation_id="talk"), [])
        assert_equal(await store.conversations(), [])

    async def test_conversations_are_filtered_and_paged(self, store: Store) -> None:
        for id, user, target, hours in (
            ("a", "ann", "agent", 3),
            ("b", "bob", "agent", 1),
            ("c", "ann", "other", 1),
            ("d", None, "agent", 0),
            ("e", "ann", "agent", 2),
        ):
            run = run_info(id, conversation_id=id, user=user, target=target)
            await add_released(store, run, "completed", at=NOW + hours * HOUR)
        found, cursor = "", None
        while len(found) < 9 and (page := await store.conversations(cursor=cursor, limit=3)):
            found += "".join(conversation.conversation_id for conversation in page)
            cursor = page[-1].cursor
        assert_equal(found, "aecbd")
        assert_equal(await _conversation_ids(store, user="ann"), ["a", "e", "c"])
        assert_equal(await _conversation_ids(store, user="ann", target="other"), ["c"])
        assert_equal(await _conversation_ids(store, updated_before=NOW + HOUR), ["d"])
        assert_equal(await _conversation_ids(store, updated_since=NOW + HOUR), list("aecb"))
        assert_equal(await _conversation_ids(store, id_contains="e"), ["e"])
        assert_equal(await _conversation_ids(store, id_contains="%"), [])
        assert_equal(await _conversation_ids(store, conversation_id="b", user="ann"), [])

    async def test_one_of_many_entries_for_an_index_is_added(self, store: Store) -> None:
        run = run_info("a", conversation_id="talk")
        await add_released(store, run, "completed", conversation_entry=b"first")
        calls = [partial(store.add_entry, "talk", 1, b"second", NOW + HOUR)] * RACERS
        assert_equal(await count_successes(calls, RunConflictError), 1)
        for id, index in (("talk", 0), ("talk", 3), ("unknown", 0)):
            with raises(RunConflictError):
                await store.add_entry(id, index, b"refused", NOW + 2 * HOUR)
        assert_equal(await store.conversation("talk"), [b"first", b"second"])
        info = await _info(store, "talk")
        assert_equal((info.length, info.updated_at), (2, NOW + HOUR))

    async def test_a_conversation_is_deleted_with_its_runs_and_forks(self, store: Store) -> None:
        for name, id in (("a", "talk"), ("other", "other")):
            run = run_info(name, conversation_id=id, user="ann")
            await add_released(store, run, "interrupted", conversation_entry=b"old")
        for live in (
            run_info("fork", origin_conversation_id="talk"),
            run_info("b", conversation_id="talk"),
        ):
            lease = await store.create(live, [])
            with raises(RunConflictError):
                await store.delete_conversation("talk", if_unchanged=await _info(store, "talk"))
        assert_equal(await run_ids(store), ["b", "fork", "other", "a"])
        await store.delete_conversation("talk")
        await assert_void(store, lease)
        assert_equal(await run_ids(store), ["other"])
        assert_equal(await store.conversation("talk"), [])
        assert_equal(await _conversation_ids(store), ["other"])
        again = run_info("a", conversation_id="talk", user="bob", target="new")
        await add_released(store, again, "completed", conversation_entry=b"new")
        info = await _info(store, "talk")
        assert_equal((info.user, info.targets, info.length), ("bob", {"new"}, 1))
        assert_equal(await store.conversation("talk"), [b"new"])

    async def test_a_conditional_delete_spares_a_conversation_that_has_changed(
        self, store: Store
    ) -> None:
        await add_released(store, run_info("a", conversation_id="talk"), "completed")
        for name, at, entry in (("b", NOW, b"entry"), ("c", NOW + HOUR, None)):
            seen = await _info(store, "talk")
            run = run_info(name, conversation_id="talk")
            await add_released(store, run, "interrupted", at, conversation_entry=entry)
            with raises(RunConflictError):
                await store.delete_conversation("talk", if_unchanged=seen)
        assert_equal(await run_ids(store), ["c", "b", "a"])
        await store.delete_conversation("talk", if_unchanged=await _info(store, "talk"))
        assert_equal(await store.conversations(), [])

    async def test_erasing_a_user_leaves_only_what_is_other_users(self, store: Store) -> None:
        leases = {}
        for user in ("ann", "bob"):
            blobs = {user: b"photo", "shared": b"logo"}
            turn = run_info(f"{user} turn", conversation_id=user, user=user)
            ending = Ending(
                status="completed", at=NOW, conversation_entry=b"entry", entry_blobs=list(blobs)
            )
            await store.append(await store.create(turn, [], blobs=blobs), 0, [], ending)
            await store.create(run_info(f"{user} staff", conversation_id=user), [])
            await store.create(run_info(f"{user} fork", origin_conversation_id=user), [])
            leases[user] = await store.create(run_info(f"{user} job", user=user), [])
            item = Item(namespace=user, key="", data=b"")
            await store.put_item(replace(item, key="memory", user=user))
            await store.put_item(replace(item, key="queue", conversation_id=user))
            await store.put_item(replace(item, key="rating", checkpoint_id=f"{user} job"))
        await store.delete_user("ann")
        await store.delete_user("unknown")
        assert_equal(await run_ids(store), ["bob job", "bob fork", "bob staff", "bob turn"])
        assert_equal(await _conversation_ids(store), ["bob"])
        assert_equal([await store.conversation(id) for id in leases], [[], [b"entry"]])
        assert_equal([len(await store.items(user, now=NOW)) for user in leases], [0, 3])
        assert_equal(set(await store.blobs(["ann", "bob", "shared"])), {"bob", "shared"})
        await assert_void(store, leases["ann"])
        assert_equal(await store.renew(leases["bob"]), 0)


async def _info(store: Store, conversation_id: str) -> ConversationInfo:
    (found,) = await store.conversations(conversation_id=conversation_id)
    return found


async def _conversation_ids(store: Store, **filters: Any) -> list[str]:
    return [found.conversation_id for found in await store.conversations(**filters)]
