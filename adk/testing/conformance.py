"""What every store must do, as tests."""

from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta, timezone
from functools import partial
from typing import Any

import anyio

from adk.errors import CheckpointExistsError, CheckpointNotFoundError, RunConflictError
from adk.stores.store import UNFINISHED, Ending, Lease, RunInfo, Status, Store

_NOW = datetime(2030, 1, 2, 3, 4, 5, 678901, tzinfo=UTC)
_HOUR = timedelta(hours=1)
_ENDINGS: tuple[Status, ...] = ("interrupted", "completed", "cancelled", "failed", "crashed")
_RACERS = 8


class StoreConformance:
    """Inherit this in a pytest file, and give it a fixture `store` that returns an empty store.

    The tests are async, so mark the class with `pytest.mark.anyio`. They stay in one process:
    how your store learns that an owner has died is for tests of your own.
    """

    async def test_a_new_run_is_running(self, store: Store) -> None:
        run = _run_info("a", conversation_id="c")
        lease = await store.create(run, [b"first", b"second"])
        _assert_equal(lease.checkpoint_id, "a")
        _assert_equal(replace(await store.info("a"), cursor=""), run)
        _assert_equal(await store.read("a"), [b"first", b"second"])
        _assert_equal(await store.inbox("a"), [])

    async def test_an_id_is_used_once(self, store: Store) -> None:
        await store.create(_run_info("a", conversation_id="c"), [b"kept"])
        for exclusive in (False, True):
            with _raises(CheckpointExistsError):
                await store.create(
                    _run_info("a", conversation_id="c"), [b"new"], exclusive=exclusive
                )
        _assert_equal(await store.read("a"), [b"kept"])

    async def test_an_unknown_id_is_not_found(self, store: Store) -> None:
        for method in (store.claim, store.read, store.info, store.inbox, store.delete):
            with _raises(CheckpointNotFoundError):
                await method("unknown")
        with _raises(CheckpointNotFoundError):
            await store.post("unknown", b"message")

    async def test_names_are_any_text(self, store: Store) -> None:
        names = ["a", "A", "a ", "1", "01", "", "%s_", "'; --", '"\\{,}', "../é\n", "NULL"]
        for name in [*names, "🦀" * 255]:
            lease = await store.create(_run_info(name, target=name, conversation_id=name), [])
            _assert_equal(await store.renew(lease), 0)
            ending = Ending(status="completed", at=_NOW, conversation_entry=name.encode())
            await store.append(lease, 0, [name.encode()], ending)
            _assert_equal(await store.read(name), [name.encode()])
            _assert_equal(await store.conversation(name), [name.encode()])
            _assert_equal(await _ids(store, target=name), [name])
            _assert_equal(await _ids(store, conversation_id=name), [name])

    async def test_records_and_inbox_messages_are_any_bytes(self, store: Store) -> None:
        items = [b"", b"\0", b"\xff\\x00'", bytes(range(256)) * 4096]
        await store.append(await store.create(_run_info("a"), items), len(items), items)
        for item in items:
            await store.post("a", item)
        _assert_equal(await store.read("a"), items * 2)
        _assert_equal(await store.inbox("a"), items)

    async def test_lists_are_not_shared_with_the_caller(self, store: Store) -> None:
        records = [b"0"]
        await store.create(_run_info("a"), records)
        records.clear()
        (await store.read("a")).clear()
        _assert_equal(await store.read("a"), [b"0"])

    async def test_filled_positions_are_skipped(self, store: Store) -> None:
        lease = await store.create(_run_info("a"), [b"0"])
        await store.append(lease, 1, [b"1", b"2"])
        await store.append(lease, 1, [b"other"])
        await store.append(lease, 2, [b"other", b"3"])
        await store.append(lease, 4, [])
        _assert_equal(await store.read("a"), [b"0", b"1", b"2", b"3"])

    async def test_a_claim_returns_the_run_as_it_was_left(self, store: Store) -> None:
        at = (_NOW + _HOUR).astimezone(timezone(-5 * _HOUR))
        for status in _ENDINGS:
            wake_at = _NOW + 2 * _HOUR if status == "interrupted" else None
            await _add_released(store, _run_info(status), status, at=at, wake_at=wake_at)
            left = await store.info(status)
            expected = replace(_run_info(status), status=status, updated_at=at, wake_at=wake_at)
            _assert_equal(replace(left, cursor=""), expected)
            _assert_equal((await store.claim(status))[1], left)
            _assert_equal(await store.info(status), replace(left, status="running", wake_at=None))
        _assert_equal(await _ids(store, wake_by=_NOW + 3 * _HOUR), [])

    async def test_a_live_owner_keeps_its_run(self, store: Store) -> None:
        lease = await store.create(_run_info("a"), [])
        for method in (store.claim, store.delete):
            with _raises(RunConflictError):
                await method("a")
        await store.append(lease, 0, [b"mine"])
        _assert_equal(await store.read("a"), [b"mine"])

    async def test_a_void_lease_changes_nothing(self, store: Store) -> None:
        old = await _add_released(store, _run_info("a", conversation_id="c"), "interrupted")
        await _assert_void(store, old)
        new, _ = await store.claim("a")
        await _assert_void(store, old)
        _assert_equal((await store.info("a")).status, "running")
        _assert_equal((await store.read("a"), await store.conversation("c")), ([], []))
        await store.append(new, 0, [], Ending(status="failed", at=_NOW))
        await store.delete("a")
        await _assert_void(store, new)
        await store.create(_run_info("a"), [])
        await _assert_void(store, old)

    async def test_one_of_many_creates_wins(self, store: Store) -> None:
        calls = [partial(store.create, _run_info("a"), [])] * _RACERS
        _assert_equal(await _count_successes(calls, CheckpointExistsError), 1)

    async def test_one_of_many_claims_wins(self, store: Store) -> None:
        await _add_released(store, _run_info("a"), "interrupted")
        _assert_equal(
            await _count_successes([partial(store.claim, "a")] * _RACERS, RunConflictError), 1
        )

    async def test_one_of_many_exclusive_runs_wins(self, store: Store) -> None:
        runs = [_run_info(str(number), conversation_id="c") for number in range(_RACERS)]
        calls = [partial(store.create, run, [], exclusive=True) for run in runs]
        _assert_equal(await _count_successes(calls, RunConflictError), 1)
        _assert_equal(len(await store.find()), 1)

    async def test_only_unfinished_runs_hold_up_a_conversation(self, store: Store) -> None:
        for status in _ENDINGS:
            await _add_released(store, _run_info(status, conversation_id=status), status)
            following = _run_info(f"after {status}", conversation_id=status)
            if status in UNFINISHED:
                with _raises(RunConflictError):
                    await store.create(following, [], exclusive=True)
            await store.create(following, [], exclusive=status not in UNFINISHED)
        for name in ("alone", "also alone"):
            await store.create(_run_info(name), [], exclusive=True)

    async def test_a_conversation_outlives_its_runs(self, store: Store) -> None:
        for name, entry in (("b", b"first"), ("c", None), ("a", b"second")):
            run = _run_info(name, conversation_id="talk")
            await _add_released(store, run, "completed", conversation_entry=entry)
        await store.delete("b")
        _assert_equal(await store.conversation("talk"), [b"first", b"second"])
        _assert_equal(await store.conversation("unknown"), [])
        await store.delete_conversation("unknown")
        _assert_equal(await store.conversation("talk"), [b"first", b"second"])
        await store.delete_conversation("talk")
        _assert_equal((await store.conversation("talk"), await _ids(store)), ([], ["a", "c"]))

    async def test_a_deleted_run_leaves_nothing(self, store: Store) -> None:
        await store.create(_run_info("other"), [b"kept"])
        lease = await store.create(_run_info("a", conversation_id="c"), [b"old"])
        await store.post("a", b"old")
        await store.append(lease, 1, [], Ending(status="interrupted", at=_NOW))
        await store.delete("a")
        _assert_equal(await _ids(store), ["other"])
        lease = await store.create(_run_info("a", conversation_id="c"), [], exclusive=True)
        _assert_equal((await store.read("a"), await store.inbox("a")), ([], []))
        _assert_equal((await store.renew(lease), await store.read("other")), (0, [b"kept"]))

    async def test_an_owner_hears_of_every_inbox_message(self, store: Store) -> None:
        lease = await store.create(_run_info("a"), [])
        messages = [bytes([number]) for number in range(_RACERS)]
        await _count_successes([partial(store.post, "a", message) for message in messages])
        with anyio.fail_after(5):
            while await store.renew(lease) != len(messages):
                await anyio.sleep(0.05)
        _assert_equal(sorted(await store.inbox("a")), messages)

    async def test_an_unread_inbox_message_wakes_a_run_that_waits(self, store: Store) -> None:
        for name, wake_at in (("untimed", None), ("timed", _NOW + _HOUR)):
            lease = await store.create(_run_info(name), [])
            await store.post(name, b"seen")
            waiting = Ending(status="interrupted", at=_NOW, wake_at=wake_at, inbox_seen=1)
            await store.append(lease, 0, [], waiting)
            _assert_equal((await store.info(name)).wake_at, wake_at)
            await store.post(name, b"unseen")
            _assert_equal(await _ids(store, wake_by=_NOW, limit=1), [name])
            # This time the message is there before the run is released.
            lease, _ = await store.claim(name)
            await store.append(lease, 0, [], waiting)
            _assert_equal(await _ids(store, wake_by=_NOW, limit=1), [name])

    async def test_an_inbox_message_wakes_no_other_run(self, store: Store) -> None:
        await _add_released(store, _run_info("asks a person"), "interrupted")
        await _add_released(store, _run_info("cancelled"), "cancelled", inbox_seen=0)
        for name in ("asks a person", "cancelled"):
            await store.post(name, b"message")
            _assert_equal((await store.info(name)).wake_at, None)

    async def test_find_applies_every_filter(self, store: Store) -> None:
        later = _NOW + _HOUR
        await _add_released(store, _run_info("b", conversation_id="c"), "completed")
        await _add_released(store, _run_info("d", target="other"), "interrupted", wake_at=_NOW)
        await _add_released(
            store, _run_info("a", conversation_id="c"), "interrupted", at=later, wake_at=later
        )
        await _add_released(store, _run_info("e"), "crashed")
        await store.create(_run_info("c"), [])
        _assert_equal(await store.find(), [await store.info(name) for name in "ceadb"])
        _assert_equal(await _ids(store, statuses=["running", "completed"]), ["c", "b"])
        _assert_equal(await _ids(store, statuses=["crashed"]), ["e"])
        _assert_equal(await _ids(store, statuses=[]), [])
        _assert_equal(await _ids(store, target="other"), ["d"])
        _assert_equal(await _ids(store, conversation_id="c"), ["a", "b"])
        _assert_equal(await _ids(store, wake_by=_NOW), ["d"])
        _assert_equal(await _ids(store, updated_before=later), ["c", "e", "d", "b"])
        _assert_equal(
            await _ids(store, statuses=["interrupted"], target="agent", wake_by=later), ["a"]
        )

    async def test_pages_hold_while_runs_come_and_go(self, store: Store) -> None:
        for number in range(12):
            await _add_released(store, _run_info(str(number)), "completed")
        page = await store.find(limit=2)
        _assert_equal([run.checkpoint_id for run in page], ["11", "10"])
        await store.delete("10")
        await store.create(_run_info("new"), [])
        _assert_equal(await _ids(store, cursor=page[-1].cursor, limit=3), ["9", "8", "7"])

    async def test_a_new_run_never_lands_on_a_later_page(self, store: Store) -> None:
        for name in "abc":
            await _add_released(store, _run_info(name), "completed")
        (last,) = await store.find(limit=1)
        for name in "bc":
            await store.delete(name)
        await store.create(_run_info("new"), [])
        _assert_equal(await _ids(store, cursor=last.cursor), ["a"])

    async def test_threads_with_their_own_loops_share_a_store(self, store: Store) -> None:
        records = [b"0", b"1", b"2"]

        async def write(name: str) -> None:
            lease = await store.create(_run_info(name), [])
            for position, record in enumerate(records):
                await store.append(lease, position, [record])

        await _count_successes(
            [partial(anyio.to_thread.run_sync, anyio.run, write, n) for n in "abcd"]
        )
        _assert_equal([await store.read(name) for name in "abcd"], [records] * 4)


def _run_info(name: str, *, target: str = "agent", conversation_id: str | None = None) -> RunInfo:
    return RunInfo(
        checkpoint_id=name,
        target=target,
        status="running",
        conversation_id=conversation_id,
        created_at=_NOW - _HOUR,
        updated_at=_NOW,
    )


async def _add_released(
    store: Store, run: RunInfo, status: Status, at: datetime = _NOW, **ending: Any
) -> Lease:
    """Create a run and release it with this status. Return the lease, which is then void."""
    lease = await store.create(run, [])
    await store.append(lease, 0, [], Ending(status=status, at=at, **ending))
    return lease


async def _ids(store: Store, **filters: Any) -> list[str]:
    return [run.checkpoint_id for run in await store.find(**filters)]


async def _assert_void(store: Store, lease: Lease) -> None:
    for ending in (None, Ending(status="completed", at=_NOW, conversation_entry=b"stale")):
        with _raises(RunConflictError):
            await store.append(lease, 0, [b"stale"], ending)
    with _raises(RunConflictError):
        await store.renew(lease)


async def _count_successes(
    calls: Sequence[Callable[[], Awaitable[object]]], *expected: type[Exception]
) -> int:
    """Make the calls at once, and count those that do not raise one of `expected`."""
    results = []

    async def race(call: Callable[[], Awaitable[object]]) -> None:
        with suppress(*expected):
            results.append(await call())

    async with anyio.create_task_group() as group:
        for call in calls:
            group.start_soon(race, call)
    return len(results)


def _assert_equal(actual: object, expected: object) -> None:
    """Show both values on failure. pytest does that for `assert` only in test files."""
    if actual != expected:
        raise AssertionError(f"expected {expected!r:.1000}, got {actual!r:.1000}")


@contextmanager
def _raises(error: type[Exception]) -> Iterator[None]:
    try:
        yield
    except error:
        return
    raise AssertionError(f"expected {error.__name__}")
