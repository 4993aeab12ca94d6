"""What every store must do to find runs and to sum their usage."""

from dataclasses import replace
from typing import Any

from adk.errors import CheckpointNotFoundError, RunConflictError
from adk.stores.store import Ending, Store
from adk.testing.conformance.support import (
    HOUR,
    NOW,
    add_released,
    assert_equal,
    raises,
    run_ids,
    run_info,
)


class FindingConformance:
    """Filters, orders, pages and sums."""

    async def test_find_applies_every_filter(self, store: Store) -> None:
        later = NOW + HOUR
        await add_released(store, run_info("b", conversation_id="c"), "completed")
        await add_released(store, run_info("d", target="other"), "interrupted", wake_at=NOW)
        await add_released(
            store, run_info("a", conversation_id="c"), "interrupted", at=later, wake_at=later
        )
        await add_released(store, run_info("e"), "crashed")
        await store.create(run_info("c"), [])
        assert_equal(await store.find(), [await store.info(name) for name in "ceadb"])
        assert_equal(await run_ids(store, statuses=["running", "completed"]), ["c", "b"])
        assert_equal(await run_ids(store, statuses=["crashed"]), ["e"])
        assert_equal(await run_ids(store, statuses=[]), [])
        assert_equal(await run_ids(store, target="other"), ["d"])
        assert_equal(await run_ids(store, conversation_id="c"), ["a", "b"])
        assert_equal(await run_ids(store, wake_by=NOW), ["d"])
        assert_equal(await run_ids(store, updated_before=later), ["c", "e", "d", "b"])
        assert_equal(
            await run_ids(store, statuses=["interrupted"], target="agent", wake_by=later), ["a"]
        )

    async def test_an_ending_may_rename_the_target(self, store: Store) -> None:
        await add_released(store, run_info("a"), "interrupted", wake_at=NOW)
        renamed = run_info("b", conversation_id="talk")
        void = await add_released(store, renamed, "interrupted", wake_at=NOW, target="new")
        with raises(RunConflictError):
            await store.append(void, 0, [], Ending(status="failed", at=NOW, target="stale"))
        lease, before = await store.claim("b")
        assert_equal(before.target, "new")
        await store.append(lease, 0, [], Ending(status="interrupted", at=NOW, wake_at=NOW))
        assert_equal(await run_ids(store, target="agent"), ["a"])
        assert_equal(await run_ids(store, target="new"), ["b"])
        assert_equal(await run_ids(store, target="new", wake_by=NOW, order="due"), ["b"])
        assert_equal(await run_ids(store, target=["new", "unknown"]), ["b"])
        assert_equal(await run_ids(store, target=["new", "agent"]), await run_ids(store))
        assert_equal(await run_ids(store, target=[]), [])
        assert_equal(len(await store.conversations(target=["new", "agent", "unknown"])), 1)
        assert_equal(await store.conversations(target=["unknown", "other"]), [])
        (conversation,) = await store.conversations(target="new")
        assert_equal(conversation.targets, {"agent", "new"})
        await store.delete("b")
        assert_equal(await run_ids(store, target="new"), [])

    async def test_pages_hold_while_runs_come_and_go(self, store: Store) -> None:
        for number in range(12):
            await add_released(store, run_info(str(number)), "completed")
        page = await store.find(limit=2)
        assert_equal([run.checkpoint_id for run in page], ["11", "10"])
        await store.delete("10")
        await store.create(run_info("new"), [])
        assert_equal(await run_ids(store, cursor=page[-1].cursor, limit=3), ["9", "8", "7"])

    async def test_a_new_run_never_lands_on_a_later_page(self, store: Store) -> None:
        for name in "abc":
            await add_released(store, run_info(name), "completed")
        (last,) = await store.find(limit=1)
        for name in "bc":
            await store.delete(name)
        await store.create(run_info("new"), [])
        assert_equal(await run_ids(store, cursor=last.cursor), ["a"])

    async def test_a_run_keeps_its_user_labels_and_origin(self, store: Store) -> None:
        labels = {"tenant": "acme", '"\\{é': "'; --\n", "": "", "🦀" * 100: "🦀" * 500}
        facts = {"user": "ann", "origin_id": "gone", "origin_conversation_id": "talk"}
        run = run_info("a", labels=labels, **facts)
        await add_released(store, run, "failed")
        expected = replace(run, status="failed")
        for found in (await store.info("a"), *await store.find(), (await store.claim("a"))[1]):
            assert_equal(replace(found, cursor=""), expected)
        assert_equal(await run_ids(store, labels=labels, **facts), ["a"])

    async def test_runs_are_found_by_user_label_origin_and_age(self, store: Store) -> None:
        for run in (
            run_info("a", user="ann", labels={"tenant": "acme", "plan": "free"}),
            run_info("b", user="bob", labels={"tenant": "acme"}, created_at=NOW),
            run_info("c", user="ann", labels={"plan": "acme"}, origin_id="a"),
            run_info("d", user="", origin_id="b", origin_conversation_id="talk"),
            run_info("e"),
        ):
            await store.create(run, [])
        cases: list[tuple[dict[str, Any], str]] = [
            ({"user": "ann"}, "ca"),
            ({"user": "Ann"}, ""),
            ({"user": ""}, "d"),
            ({"user": None, "labels": {}}, "edcba"),
            ({"labels": {"tenant": "acme"}}, "ba"),
            ({"labels": {"tenant": "acme", "plan": "free"}}, "a"),
            ({"labels": {"tenant": "acme"}, "user": "bob", "statuses": ["running"]}, "b"),
            ({"origin_id": "a"}, "c"),
            ({"origin_conversation_id": "talk"}, "d"),
            ({"conversation_id": "talk"}, ""),
            ({"created_since": NOW}, "b"),
            ({"created_since": NOW - HOUR, "created_before": NOW}, "edca"),
        ]
        for filters, expected in cases:
            assert_equal((filters, await run_ids(store, **filters)), (filters, list(expected)))

    async def test_runs_are_found_by_a_part_of_their_id(self, store: Store) -> None:
        for id in ("order-17", "Order-1", "7%_"):
            await store.create(run_info(id), [])
        for part, expected in (
            ("der-1", ["Order-1", "order-17"]),
            ("order", ["order-17"]),
            ("%_", ["7%_"]),
            ("", ["7%_", "Order-1", "order-17"]),
        ):
            assert_equal(await run_ids(store, id_contains=part), expected)

    async def test_labels_can_be_added_and_changed(self, store: Store) -> None:
        await store.create(run_info("a", labels={"tenant": "acme", "rating": "good"}), [])
        await store.set_labels("a", {"rating": "bad", "seen": "yes"})
        expected = {"tenant": "acme", "rating": "bad", "seen": "yes"}
        assert_equal((await store.info("a")).labels, expected)
        assert_equal(await run_ids(store, labels=expected), ["a"])
        assert_equal(await run_ids(store, labels={"rating": "good"}), [])
        with raises(CheckpointNotFoundError):
            await store.set_labels("unknown", {"rating": "bad"})

    async def test_every_order_can_be_paged(self, store: Store) -> None:
        for name, hours in (("a", 2), ("b", 0), ("c", 1), ("d", 1), ("e", 9)):
            await add_released(store, run_info(name), "interrupted", wake_at=NOW + hours * HOUR)
        await add_released(store, run_info("f"), "crashed")
        cases: list[tuple[dict[str, Any], str]] = [
            ({"order": "newest"}, "fedcba"),
            ({"order": "oldest", "statuses": ["crashed", "interrupted"]}, "abcdef"),
            ({"order": "due"}, "bcdae"),
            ({"order": "due", "wake_by": NOW + 2 * HOUR, "target": "agent"}, "bcda"),
        ]
        for filters, expected in cases:
            found, cursor = "", None
            while len(found) < 9 and (page := await store.find(cursor=cursor, limit=2, **filters)):
                found += "".join(run.checkpoint_id for run in page)
                cursor = page[-1].cursor
            assert_equal(found, expected)

    async def test_usage_is_summed_by_user_or_by_label(self, store: Store) -> None:
        for name, user, labels, usage in (
            ("a", "ann", {"tenant": "acme"}, {"tokens": 2**40, "cost": 7}),
            ("b", "ann", {}, {"tokens": 20}),
            ("c", "bob", {"tenant": "acme"}, {"tokens": 300}),
            ("d", None, {"tenant": "zeta"}, {"tokens": 4000}),
            ("e", "eve", {"tenant": "idle"}, None),
        ):
            run = run_info(name, user=user, labels=labels)
            await add_released(store, run, "completed", usage=usage)
        assert_equal(
            await store.usage(),
            {
                "ann": {"tokens": 2**40 + 20, "cost": 7},
                "bob": {"tokens": 300},
                None: {"tokens": 4000},
            },
        )
        assert_equal(
            await store.usage(by_label="tenant", user="ann"),
            {"acme": {"tokens": 2**40, "cost": 7}, None: {"tokens": 20}},
        )
        assert_equal(await store.usage(labels={"tenant": "zeta"}), {None: {"tokens": 4000}})
        assert_equal(await store.usage(created_since=NOW), {})

    async def test_an_ending_replaces_a_runs_usage_or_keeps_it(self, store: Store) -> None:
        await add_released(store, run_info("a"), "interrupted", usage={"tokens": 1, "cost": 1})
        for usage in ({"tokens": 5}, None):
            lease, _ = await store.claim("a")
            await store.append(lease, 0, [], Ending(status="interrupted", at=NOW, usage=usage))
            assert_equal(await store.usage(), {None: {"tokens": 5}})
