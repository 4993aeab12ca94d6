"""What the parts of the conformance suite share."""

from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import Any

import anyio

from adk.errors import RunConflictError
from adk.stores.store import Ending, Lease, RunInfo, Status, Store

NOW = datetime(2030, 1, 2, 3, 4, 5, 678901, tzinfo=UTC)
HOUR = timedelta(hours=1)
ENDINGS: tuple[Status, ...] = ("interrupted", "completed", "cancelled", "failed", "crashed")
RACERS = 8


def run_info(name: str, **facts: Any) -> RunInfo:
    """A new run, with any of its fields set."""
    run = RunInfo(
        checkpoint_id=name,
        target="agent",
        status="running",
        conversation_id=None,
        created_at=NOW - HOUR,
        updated_at=NOW,
    )
    return replace(run, **facts)


async def add_released(
    store: Store, run: RunInfo, status: Status, at: datetime = NOW, **ending: Any
) -> Lease:
    """Create a run and release it with this status. Return the lease, which is then void."""
    lease = await store.create(run, [])
    await store.append(lease, 0, [], Ending(status=status, at=at, **ending))
    return lease


async def run_ids(store: Store, **filters: Any) -> list[str]:
    """The ids of the runs that are found."""
    return [run.checkpoint_id for run in await store.find(**filters)]


async def assert_void(store: Store, lease: Lease) -> None:
    """Check that nothing can be done with a lease."""
    for ending in (None, Ending(status="completed", at=NOW, conversation_entry=b"stale")):
        with raises(RunConflictError):
            await store.append(lease, 0, [b"stale"], ending)
    with raises(RunConflictError):
        await store.replace(lease, 0, [b"stale"], 0, {})
    with raises(RunConflictError):
        await store.renew(lease)


async def count_successes(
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


def assert_equal(actual: object, expected: object) -> None:
    """Show both values on failure. pytest does that for `assert` only in test files."""
    if actual != expected:
        raise AssertionError(f"expected {expected!r:.1000}, got {actual!r:.1000}")


@contextmanager
def raises(error: type[Exception]) -> Iterator[None]:
    """As in pytest, which the suite does not import."""
    try:
        yield
    except error:
        return
    raise AssertionError(f"expected {error.__name__}")
