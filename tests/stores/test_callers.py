"""Both SQL stores, under callers that crowd them or leave early."""

import asyncio
import gc
import random
import threading
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta

import anyio
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from adk import RunConflictError
from adk.stores import Ending, Item, MemoryStore
from graphflow.errors import GraphflowError, InvalidValueError, StoreError
from tests.stores.support import DONE, NOW, add_run, eventually, new_run, status_of


async def cancel_by_scope(call):
    with anyio.CancelScope() as scope:
        scope.cancel()
        await call
    assert scope.cancelled_caught


async def cancel_the_task(call, after=0):
    task = asyncio.ensure_future(call)
    await asyncio.sleep(0)
    threading.Event().wait(after)  # blocks the loop, so the answer cannot arrive
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task


async def cancel_after_the_commit(call):
    await cancel_the_task(call, after=0.03)


@pytest.mark.parametrize("cancel", [cancel_by_scope, cancel_the_task, cancel_after_the_commit])
async def test_a_cancelled_caller_owns_nothing(open_store, cancel):
    store = open_store()
    await add_run(store, "a", Ending(status="interrupted", at=NOW, wake_at=NOW + timedelta(1)))
    before = await store.info("a")
    await cancel(store.claim("a"))
    assert await store.info("a") == before

    await cancel(store.create(new_run("b"), [b"unwanted"]))
    lease = await store.create(new_run("b"), [b"0"])
    await cancel(store.append(lease, 1, [b"1"]))
    await cancel(store.append(lease, 2, [b"2"], DONE))
    assert await store.read("b") == [b"0", b"1", b"2"]
    assert await status_of(store, "b") == "completed"


def test_a_loop_may_end_before_its_answer_comes(open_store):
    store = open_store()

    async def leave():
        await cancel_the_task(store.create(new_run("a"), []))

    asyncio.run(leave())
    asyncio.run(add_run(store, "a"))
    assert asyncio.run(store.read("a")) == [b"first"]


async def test_a_store_works_while_sync_tools_fill_the_thread_pool(open_store):
    limiter = anyio.to_thread.current_default_thread_limiter()
    for borrower in range(int(limiter.total_tokens)):
        limiter.acquire_on_behalf_of_nowait(f"tool {borrower}")
    try:
        with anyio.fail_after(20):
            await add_run(open_store(), "a")
    finally:
        for borrower in limiter.statistics().borrowers:
            limiter.release_on_behalf_of(borrower)
    assert await open_store().read("a") == [b"first"]


async def test_calls_keep_their_order_and_closing_waits_for_them(open_store):
    store = open_store(timeout=timedelta(minutes=1))
    leases = [await store.create(new_run(name), []) for name in "abcdef"]
    records = [b"%d" % position for position in range(20)]
    for position, record in enumerate(records):
        for lease in leases:
            await cancel_by_scope(store.append(lease, position, [record]))
    store.close()
    other = open_store()
    assert [await other.read(name) for name in "abcdef"] == [records] * 6


async def test_a_blocked_event_loop_holds_up_no_other(open_store):
    store = open_store()
    await add_run(store, "a")
    unanswered = asyncio.ensure_future(store.read("a"))
    await asyncio.sleep(0)
    other = threading.Thread(target=anyio.run, args=(add_run, store, "b"))
    other.start()
    other.join(20)  # blocks this loop
    assert not other.is_alive()
    assert await unanswered == await store.read("b") == [b"first"]


async def test_one_callers_fault_spares_the_others(open_store):
    store = open_store()
    leases = await asyncio.gather(*(store.create(new_run(str(n)), []) for n in range(40)))
    await store.append(leases[10], 0, [], DONE)
    records = {n: [b"good", object() if n == 20 else b"too"] for n in range(40)}
    writes = (store.append(lease, 0, records[n]) for n, lease in enumerate(leases))
    for outcomes, failed in (
        (await asyncio.gather(*writes, return_exceptions=True), [10, 20]),
        (await asyncio.gather(*map(store.renew, leases), return_exceptions=True), [10]),
    ):
        assert [n for n, got in enumerate(outcomes) if isinstance(got, Exception)] == failed
    for n in range(40):
        assert await store.read(str(n)) == ([] if n in (10, 20) else records[n])


async def test_an_ending_that_fails_leaves_the_run_crashed(open_store):
    for store in (open_store(), MemoryStore()):
        lease = await store.create(new_run("a"), [b"0"])
        with pytest.raises(StoreError, match="has 1 records, so a write at position 2"):
            await store.append(lease, 2, [b"2"], DONE)
        assert (await store.claim("a"))[1].status == "crashed"
        assert await store.read("a") == [b"0"]


async def test_a_made_up_cursor_is_refused(open_store):
    for store in (open_store(), MemoryStore()):
        for cursor in ("", "1 OR 1", "-1", "²", "9" * 30):
            with pytest.raises(InvalidValueError, match="is not a cursor"):
                await store.find(cursor=cursor)


@pytest.mark.parametrize(
    "name", ["a\0b", "\udcff", "x" * 501, 42], ids=lambda name: ascii(name)[:9]
)
async def test_a_name_that_a_database_would_mangle_is_refused(open_store, name):
    store = open_store()
    for call in (
        store.create(new_run(name), []),
        store.create(new_run("a", name), []),
        store.create(replace(new_run("a"), target=name), []),
        store.claim(name),
        store.read(name),
        store.conversation(name),
        store.find(target=name),
    ):
        with pytest.raises(InvalidValueError, match="at most 500 characters"):
            await call
    assert await store.find() == []


async def test_the_longest_name_works(open_store):
    store, noise = open_store(), random.Random(0)
    name = "".join(chr(noise.randrange(0x20000, 0x2A000)) for _ in range(500))
    lease = await store.create(replace(new_run(name, name), target=name), [])
    await store.append(lease, 0, [], replace(DONE, conversation_entry=b"entry"))
    assert await store.conversation(name) == [b"entry"]


async def test_a_closed_store_opens_again_and_a_dropped_one_frees_its_threads(open_store):
    before = set(threading.enumerate())
    store = open_store()
    await add_run(store, "a")
    store.close()
    store.close()
    assert set(threading.enumerate()) <= before
    assert await store.read("a") == [b"first"]
    del store
    gc.collect()

    async def threads_have_ended():
        return set(threading.enumerate()) <= before

    await eventually(threads_have_ended)


names = st.sampled_from("ab")
moments = st.integers(0, 2).map(lambda days: NOW + timedelta(days))
records = st.lists(st.binary(max_size=2), max_size=2)
statuses = st.sampled_from(["interrupted", "running", "completed", "failed", "crashed"])
endings = st.builds(
    Ending,
    status=statuses,
    at=moments,
    wake_at=st.none() | moments,
    inbox_seen=st.none() | st.integers(0, 1),
    conversation_entry=st.none() | st.binary(max_size=2),
    usage=st.none() | st.dictionaries(names, st.integers(0, 9)),
)
filters = st.fixed_dictionaries(
    {},
    optional={
        "statuses": st.sets(statuses),
        "wake_by": moments,
        "updated_before": moments,
        "labels": st.dictionaries(names, names),
        "order": st.sampled_from(["newest", "oldest", "due"]),
    },
)
moves = st.one_of(
    st.tuples(st.just("create"), names, records, st.booleans()),
    st.tuples(st.just("append"), names, st.integers(0, 1), records, st.none() | endings),
    st.tuples(st.just("append"), names, st.just(0), records, endings),
    st.tuples(st.sampled_from(["claim", "renew", "delete", "post", "delete_conversation"]), names),
    st.tuples(st.just("set_labels"), names, st.dictionaries(names, names)),
    st.tuples(st.just("add_entry"), names, st.integers(0, 1), st.binary(max_size=2), moments),
    st.tuples(st.just("find"), names, filters),
)


async def play(store, prefix, script):
    """Return all that can be seen of a store while it follows the script."""
    leases, seen = {}, []

    def facts(run):
        return run.checkpoint_id, run.status, run.updated_at, run.wake_at, run.labels

    for move, name, *rest in script:
        name = prefix + name
        try:
            if move == "create":
                leases[name] = await store.create(new_run(name, prefix), rest[0], exclusive=rest[1])
            elif move == "claim":
                leases[name], before = await store.claim(name)
                seen.append(facts(before))
            elif move == "find":
                seen.append(list(map(facts, await store.find(conversation_id=prefix, **rest[0]))))
            elif move == "post":
                await store.post(name, b"letter", {prefix: b"blob"})
            elif move == "set_labels":
                await store.set_labels(name, *rest)
            elif move == "add_entry":
                await store.add_entry(prefix, *rest)
            elif move == "delete_conversation":
                await store.delete_conversation(prefix)
            elif move == "delete":
                await store.delete(name)
            elif name in leases:
                seen.append(await getattr(store, move)(leases[name], *rest))
        except GraphflowError as error:
            seen.append(type(error))
        with suppress(LookupError):
            seen += [facts(await store.info(name)), await store.read(name), await store.inbox(name)]
        seen.append(await store.blobs([prefix]))
    listed = [
        replace(found, cursor="") for found in await store.conversations(conversation_id=prefix)
    ]
    return seen, listed, await store.conversation(prefix), await store.usage(conversation_id=prefix)


async def test_an_owner_whose_last_write_was_refused_writes_no_more(open_store):
    for store in (open_store(), MemoryStore()):
        lease = await store.create(new_run("a"), [])
        with pytest.raises(StoreError, match="gap"):
            await store.append(lease, 1, [], DONE)
        with pytest.raises(RunConflictError):
            await store.append(lease, 0, [b"late"])
        assert (await store.info("a")).status == "crashed"


async def test_a_wrong_filter_or_cursor_is_refused(open_store):
    for store in (open_store(), MemoryStore()):
        for method in (store.find, store.usage):
            with pytest.raises(TypeError, match="no filter 'users'"):
                await method(users="ann")
        for cursor in ("", "1", "x_1", "9" * 18 + "_1", "1_" + "9" * 19):
            for call in (
                store.conversations(cursor=cursor),
                store.find(order="due", cursor=cursor),
            ):
                with pytest.raises(InvalidValueError, match="is not a cursor"):
                    await call


async def test_a_label_or_key_that_a_database_would_mangle_is_refused(open_store):
    store = open_store()
    for call in (
        store.create(replace(new_run("a"), user="a\0"), []),
        store.create(replace(new_run("a"), labels={"x" * 101: ""}), []),
        store.set_labels("a", {"tenant": 7}),
        store.find(labels={"tenant": "\udcff"}),
        store.put_item(Item(namespace="n", key="x" * 301, data=b"")),
        store.items("a\0", now=NOW),
    ):
        with pytest.raises(InvalidValueError, match="Use text of at most"):
            await call


async def test_the_longest_labels_and_keys_work(open_store):
    store, noise = open_store(), random.Random(0)
    text = "".join(chr(noise.randrange(0x20000, 0x2A000)) for _ in range(600))
    run = replace(new_run(text[:500], text[:500]), user=text[:500], labels={text[500:]: text[:500]})
    lease = await store.create(run, [], blobs={"f" * 64: b""})
    await store.append(lease, 0, [], replace(DONE, conversation_entry=b"", entry_blobs=["f" * 64]))
    await store.put_item(item := Item(namespace=text[:300], key=text[300:], data=b""))
    assert await store.items(item.namespace, now=NOW) == [item]
    assert [found.labels for found in await store.find(user=run.user)] == [run.labels]


def test_any_script_goes_as_on_a_memory_store(open_store):
    store, numbers = open_store(), iter(range(10**6))

    @settings(max_examples=50)
    @given(st.lists(moves, min_size=8, max_size=25))
    def check(script):
        prefix = f"{next(numbers)} "
        script = [("create", "a", [], False), *script]
        expected = asyncio.run(play(MemoryStore(), prefix, script))
        assert asyncio.run(play(store, prefix, script)) == expected

    check()
