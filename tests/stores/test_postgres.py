"""Leases, lost connections, versions and secrets."""

import asyncio
import logging
import os
import signal
import socket
import subprocess
import sys
import threading
import traceback
from datetime import timedelta
from functools import partial

import anyio
import psycopg
import pytest

from adk.errors import RunConflictError
from adk.stores import PostgresStore
from graphflow.errors import DefinitionError, StoreError
from tests.services import new_schema
from tests.stores.support import DONE, NOW, Child, add_run, eventually, new_run, status_of

services = pytest.mark.services


@pytest.fixture
def schema():
    return new_schema()


@pytest.fixture
def open_store(postgres_url, schema):
    return partial(PostgresStore, postgres_url, schema=schema)


def in_full(error):
    return "".join(traceback.format_exception(error)) + repr(error) + repr(error.__context__)


async def has_crashed(store):
    return await status_of(store, "a") == "crashed"


def test_psycopg_is_needed_only_to_make_a_store():
    program = """
import sys
import adk, adk.stores, adk.testing
assert not {"psycopg", "pytest"} & set(sys.modules)
sys.modules["psycopg"] = None
adk.stores.PostgresStore("postgresql://127.0.0.1/db")
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert 'PostgresStore needs psycopg. Run pip install ".[postgres]"' in done.stderr


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://me:a@hunter2@127.0.0.1/db",
        "postgresql://me%40corp:a@hunter2%41@127.0.0.1/db",
        "postgresql://me:1/hunter2@127.0.0.1/db",
        "postgresql://me:hunter2/a?b@127.0.0.1/db",
        "postgresql://me:hunter2%zz@127.0.0.1/db",
        "postgresql+psycopg://me:hunter2@127.0.0.1/db",
        "host=127.0.0.1 password=a hunter2",
        "",
    ],
)
def test_a_bad_url_is_refused_without_quoting_it(url):
    with pytest.raises(DefinitionError, match="needs a URL like") as caught:
        PostgresStore(url)
    assert "hunter2" not in in_full(caught.value)


@pytest.mark.parametrize(
    "option", [{"lease": 0}, {"timeout": -1}, {"pool_size": 0}, {"schema": "x" * 64}]
)
def test_a_bad_option_is_named(option):
    with pytest.raises(DefinitionError, match=f"{next(iter(option))}=? must be"):
        PostgresStore("postgresql://127.0.0.1/db", **option)


@pytest.mark.parametrize(("listens", "reason"), [(False, "refused"), (True, "no answer")])
async def test_a_server_out_of_reach_is_named_without_the_password(listens, reason):
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        if listens:
            server.listen()
        port = server.getsockname()[1]
        url = f"postgresql://me:hunter2@127.0.0.1:{port}/db"
        store = PostgresStore(url, timeout=0.1 if listens else 30)
        with pytest.raises(StoreError, match=f"port={port}.*{reason}") as caught:
            await store.find()
    assert "hunter2" not in in_full(caught.value) + repr(store)


@services
async def test_no_password_is_shown_or_logged(postgres_server, open_store, caplog):
    caplog.set_level(logging.DEBUG)
    caplog.set_level(logging.DEBUG, "psycopg")
    right = open_store()
    await add_run(right, "a")
    wrong = PostgresStore(postgres_server.url.replace(postgres_server.password, "hunter2"))
    with pytest.raises(StoreError, match="password authentication failed") as caught:
        await wrong.find()
    shown = in_full(caught.value) + repr([right, wrong, vars(right)]) + caplog.text
    assert "127.0.0.1" in caplog.text
    assert "hunter2" not in shown and postgres_server.password not in shown


@services
async def test_many_runs_share_the_pool(postgres_server, schema):
    url = f"{postgres_server.url}?application_name={schema}"
    store = PostgresStore(url, schema=schema, pool_size=2)
    leases = await asyncio.gather(*(store.create(new_run(str(n)), []) for n in range(100)))
    assert await asyncio.gather(*map(store.renew, leases)) == [0] * 100
    query = "SELECT count(*) FROM pg_stat_activity WHERE application_name = %s"
    assert postgres_server.execute(query, [schema]) == [(3,)]


@services
async def test_a_slow_call_holds_up_only_its_own_run(open_store, postgres_url, schema):
    store = open_store(pool_size=2)
    lease = await store.create(new_run("slow"), [])
    with psycopg.connect(postgres_url) as blocker:
        blocker.execute(f"SELECT FROM {schema}.runs FOR UPDATE")
        writes = asyncio.gather(*(store.append(lease, n, [b"%d" % n]) for n in range(3)))
        with anyio.fail_after(20):
            for number in range(30):
                await add_run(store, str(number))
        assert not writes.done()
    await writes
    assert await store.read("slow") == [b"0", b"1", b"2"]


@services
async def test_busy_runs_starve_no_other(open_store):
    store, served = open_store(pool_size=2), anyio.Event()

    async def keep_busy(name):
        while not served.is_set():
            await store.database.fetch("SELECT pg_sleep(0.01)", key=name)

    async with anyio.create_task_group() as group:
        for name in "aaabbb":
            group.start_soon(keep_busy, name)
            await anyio.sleep(0.015)
        with anyio.fail_after(20):
            await add_run(store, "c")
        served.set()
    assert await store.read("c") == [b"first"]


@services
async def test_a_timeout_spares_a_younger_call(open_store):
    database = open_store(pool_size=2, timeout=timedelta(seconds=2)).database

    async def sleep(seconds, key):
        return await database.fetch(f"SELECT 1 FROM pg_sleep({seconds})", key=key)

    await asyncio.gather(sleep(0.01, "a"), sleep(0.01, "b"))
    calls = asyncio.gather(sleep(1.9, "a"), sleep(1.9, "a"), return_exceptions=True)
    await anyio.sleep(1.5)
    assert await sleep(1, "b") == [(1,)]
    assert "no answer within 2 seconds" in str((await calls)[1])


async def test_waiting_calls_share_a_failure_to_connect(monkeypatch):
    attempts, all_are_waiting = [], threading.Event()

    def connect(**params):
        attempts.append(params)
        all_are_waiting.wait(20)
        raise psycopg.OperationalError("connection timeout expired")

    monkeypatch.setattr(psycopg, "connect", connect)
    store = PostgresStore("postgresql://127.0.0.1/db", pool_size=2)
    calls = asyncio.gather(*(store.read(str(n)) for n in range(50)), return_exceptions=True)
    await anyio.wait_all_tasks_blocked()
    all_are_waiting.set()
    assert all("connection timeout expired" in str(error) for error in await calls)
    assert len(attempts) <= 4


@services
async def test_a_write_whose_connection_is_lost_fails_and_can_be_repeated(
    open_store, postgres_server, schema
):
    store = open_store()
    lease = await store.create(new_run("a"), [b"0"])

    async def cut_the_waiting_connection():
        return postgres_server.execute(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE wait_event_type = 'Lock'"
        )

    with psycopg.connect(postgres_server.url) as blocker:
        blocker.execute(f"SELECT FROM {schema}.runs FOR UPDATE")
        write = asyncio.ensure_future(store.append(lease, 1, [b"1"]))
        await eventually(cut_the_waiting_connection)
        with pytest.raises(StoreError, match="terminating connection"):
            await write
    await store.append(lease, 1, [b"1"], DONE)
    assert await store.read("a") == [b"0", b"1"]


@services
@pytest.mark.parametrize("sign_of_life", ["renew", "append"])
async def test_a_lease_lasts_while_its_owner_shows_life(open_store, sign_of_life):
    owner, other = open_store(lease=0.6), open_store()
    lease = await owner.create(new_run("a"), [])
    for _ in range(15):
        await (owner.renew(lease) if sign_of_life == "renew" else owner.append(lease, 0, []))
        await anyio.sleep(0.05)
    with pytest.raises(RunConflictError):
        await other.claim("a")
    await eventually(partial(has_crashed, other))
    assert await other.find(statuses=["running"]) == []
    assert await other.find(statuses=["crashed"]) == [await other.info("a")]


async def write_until_refused(pipe, open_store):
    store = open_store(lease=0.2)
    lease = await store.create(new_run("a"), [])
    pipe.send("writing")
    try:
        for position in range(10**6):
            await store.append(lease, position, [b"old" * 100_000])
    except RunConflictError:
        pipe.send("refused")


@services
async def test_a_frozen_writer_is_replaced_and_cannot_write_again(open_store):
    store = open_store()
    with Child(write_until_refused, open_store) as old:
        old.receive()
        await anyio.sleep(0.02)
        with old.frozen():
            await eventually(partial(has_crashed, store))
            lease, _ = await store.claim("a")
            journal = await store.read("a")
        assert old.receive() == "refused"
    await store.append(lease, len(journal), [b"new"], DONE)
    assert await store.read("a") == [*journal, b"new"]


async def freeze_before_the_commit(pipe, open_store):
    store = open_store(lease=0.2)
    await store.find()
    execute = psycopg.Connection.execute

    def execute_and_freeze(self, query, *arguments, **options):
        cursor = execute(self, query, *arguments, **options)
        if "INSERT INTO runs" in str(query):
            pipe.send("freezing")
            signal.raise_signal(signal.SIGSTOP)
        return cursor

    psycopg.Connection.execute = execute_and_freeze
    await store.create(new_run("a", "talk"), [b"frozen"], exclusive=True)


@services
async def test_a_process_frozen_in_a_transaction_does_not_block_for_ever(open_store):
    store = open_store()
    with Child(freeze_before_the_commit, open_store) as child:
        child.receive()
        await store.create(new_run("a", "talk"), [b"awake"], exclusive=True)
    assert await store.read("a") == [b"awake"]


@services
async def test_stale_connections_are_replaced_unnoticed(open_store, postgres_server):
    store = open_store()
    lease = await store.create(new_run("a"), [])
    for position, upset in enumerate([postgres_server.cut_connections, postgres_server.restart]):
        await store.renew(lease)
        upset()
        assert await store.renew(lease) == 0
        await store.append(lease, position, [b"on"])
    assert await store.read("a") == [b"on", b"on"]


@services
async def test_a_run_that_could_not_end_is_free_once_the_server_is_back(
    open_store, postgres_server
):
    store = open_store(lease=600)
    lease = await store.create(new_run("a"), [b"0"])
    postgres_server.stop("immediate")
    with pytest.raises(StoreError, match="Check the server"):
        await store.append(lease, 1, [b"1"], DONE)
    postgres_server.start()
    assert (await store.claim("a"))[1].status == "crashed"
    assert await store.read("a") == [b"0"]


@services
async def test_a_connection_that_hangs_is_cut_and_replaced(open_store, postgres_server, schema):
    await add_run(open_store(), "a")
    url = f"{postgres_server.url}?application_name={schema}"
    store = PostgresStore(url, schema=schema, pool_size=1, timeout=1)
    await store.info("a")
    query = "SELECT pid FROM pg_stat_activity WHERE application_name = %s"
    [(backend,)] = postgres_server.execute(query, [schema])
    os.kill(backend, signal.SIGSTOP)
    try:
        with pytest.raises(StoreError, match="no answer within 1 seconds"):
            await store.read("a")
        assert await store.read("a") == [b"first"]
    finally:
        os.kill(backend, signal.SIGCONT)


@services
async def test_other_code_can_keep_tables_beside_the_stores(open_store):
    databases = [open_store().database for _ in range(4)]
    ddl = "CREATE TABLE seats (number bigint); INSERT INTO seats VALUES (0)"
    await asyncio.gather(*(database.ensure_tables("seats", ddl) for database in databases))
    take = """
        INSERT INTO seats SELECT max(number) + :step FROM seats, pg_sleep(0.02) RETURNING number
    """
    takers = (database.fetch(take, lock="seats", step=1) for database in databases)
    assert sorted(await asyncio.gather(*takers)) == [[(1,)], [(2,)], [(3,)], [(4,)]]
    assert await databases[0].fetch("SELECT count(*) FROM seats") == [(5,)]
    with pytest.raises(StoreError, match='relation "tables" does not exist'):
        await databases[0].fetch("SELECT FROM tables")


@services
async def test_a_lease_that_is_expired_by_hand_can_be_taken_over(open_store):
    store = open_store(lease=600)
    old = await store.create(new_run("a"), [])
    await store.database.expire_lease("a")
    assert (await store.claim("a"))[1].status == "crashed"
    with pytest.raises(RunConflictError):
        await store.append(old, 0, [b"late"])


@services
async def test_a_newer_version_is_refused_and_left(open_store, postgres_server, schema):
    await add_run(open_store(), "a")
    postgres_server.execute(f"UPDATE {schema}.graphflow_format SET version = 3")
    with pytest.raises(StoreError, match=r"format version 3.*upgrade Graphflow"):
        await open_store().delete("a")
    assert postgres_server.execute(f"SELECT checkpoint_id FROM {schema}.runs") == [("a",)]


@services
async def test_another_applications_tables_are_left(open_store, postgres_server, schema):
    postgres_server.execute(f"CREATE SCHEMA {schema} CREATE TABLE letters (sender text)")
    with pytest.raises(StoreError, match="another application's tables"):
        await open_store().find()
    query = "SELECT tablename FROM pg_tables WHERE schemaname = %s"
    assert postgres_server.execute(query, [schema]) == [("letters",)]


@services
async def test_a_user_needs_rights_to_one_schema_only(postgres_server, schema):
    postgres_server.execute(f"CREATE ROLE {schema} LOGIN PASSWORD '{postgres_server.password}'")
    store = PostgresStore(postgres_server.url.replace("tester", schema), schema=schema)
    with pytest.raises(StoreError, match="Let this user create and use the schema"):
        await store.find()
    postgres_server.execute(f"CREATE SCHEMA {schema} AUTHORIZATION {schema}")
    await add_run(store, "a")
    assert await store.read("a") == [b"first"]


@services
async def test_any_schema_name_and_session_settings_work(postgres_url, schema):
    options = "options=-cTimeZone%3DAsia/Tokyo%20-cDateStyle%3DGerman&client_encoding=LATIN1"
    store = PostgresStore(f"{postgres_url}?{options}", schema=f'{schema} "Ü", %s; --')
    await add_run(store, "运行")
    assert (await store.info("运行")).created_at.isoformat() == NOW.isoformat()


@services
async def test_a_write_that_the_server_undoes_for_a_deadlock_is_made_again(
    open_store, postgres_url, schema
):
    import psycopg

    store = open_store()
    await store.create(new_run("holder"), [], blobs={"a": b"1", "b": b"2"})
    lock = f"SELECT FROM {schema}.blobs WHERE digest = %s FOR UPDATE"
    with psycopg.connect(postgres_url) as rival:
        rival.execute("SET deadlock_timeout = '1min'")  # So that the store's write is the loser.
        rival.execute(lock, ["b"])

        async def is_waited_for():
            return rival.execute("SELECT FROM pg_locks WHERE NOT granted").rowcount

        async with anyio.create_task_group() as group:
            group.start_soon(store.post, "holder", b"message", {"a": b"1", "b": b"2"})
            await eventually(is_waited_for)
            rival.execute(lock, ["a"])
            rival.commit()
    assert await store.inbox("holder") == [b"message"]
