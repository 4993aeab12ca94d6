"""Finding runs and conversations, from code and over HTTP."""

from datetime import UTC, datetime, timedelta

import pytest

from adk import MemoryStore, Runner, SQLiteStore
from adk.server import Staff
from graphflow import InvalidValueError
from tests.server.support import echo, get, serving

NOON = datetime(2026, 3, 1, 12, tzinfo=UTC)
HOUR = timedelta(hours=1)


@pytest.fixture(params=["memory", "sqlite"])
async def runner(request, tmp_path):
    """It has a run at each hour from noon on, in a conversation of its own, and then a fork."""
    store = MemoryStore() if request.param == "memory" else SQLiteStore(tmp_path / "runs.db")
    now = NOON
    runner = Runner(echo, store=store, clock=lambda: now)
    for id in ("order-1", "order-2", "other", "order-3"):
        await runner.run("Hi", checkpoint_id=id, conversation_id=f"on-{id}", user="ann")
        now += HOUR
    await runner.fork("other", "copy")
    return runner


async def paged(client, path, key, **filters):
    """The ids on all pages, of one item each."""
    ids, cursor = [], {}
    while True:
        page = await get(client, f"/{path}", limit=1, **filters, **cursor)
        ids += [item[key] for item in page[path]]
        if page["next_cursor"] is None:
            return ids
        cursor = {"cursor": page["next_cursor"]}


async def test_code_and_the_routes_find_the_same(runner):
    async with serving(echo, store=runner.store) as client:
        for filters, expected in [
            ({"id_contains": "der-"}, ["order-3", "order-2", "order-1"]),
            ({"id_contains": "der-", "since": NOON + HOUR}, ["order-3", "order-2"]),
            ({"since": NOON + HOUR, "before": NOON + 3 * HOUR}, ["other", "order-2"]),
            ({"id_contains": "_"}, []),
        ]:
            assert [run.checkpoint_id for run in await runner.list_runs(**filters)] == expected
            assert await paged(client, "runs", "checkpoint_id", **filters) == expected
            talks = [f"on-{id}" for id in expected]
            assert [talk.conversation_id for talk in await runner.conversations(**filters)] == talks
            assert await paged(client, "conversations", "conversation_id", **filters) == talks
        for path in ("/runs", "/conversations"):
            for wrong in ({"since": "2026-03-01T12:00"}, {"id_contains": "\0"}):
                assert (await client.get(path, params=wrong)).status_code == 422
            assert await get(client, path, before="9999-12-31T23:59:59-23:00")
    with pytest.raises(InvalidValueError, match="time zone"):
        await runner.list_runs(since=datetime(2026, 3, 1))


def auth(request):
    return request.headers.get("x-user") or Staff("sam")


async def test_a_fork_and_its_origin_find_each_other_for_staff(runner):
    assert [run.checkpoint_id for run in await runner.list_runs(origin_id="other")] == ["copy"]
    async with serving(echo, store=runner.store, auth=auth) as client:
        assert (await get(client, "/runs/copy"))["origin_id"] == "other"
        assert await paged(client, "runs", "checkpoint_id", origin_id="other") == ["copy"]
        client.headers["x-user"] = "ann"
        assert await paged(client, "runs", "checkpoint_id", origin_id="other") == []
