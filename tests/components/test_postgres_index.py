"""What only a `PostgresIndex` meets. test_index.py has what it shares with a `DocumentIndex`."""

import random
import subprocess
import sys
import traceback
from contextlib import ExitStack, closing

import anyio
import psycopg
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from adk import Runner, StoreError
from adk.stores import PostgresIndex, PostgresStore
from graphflow import DefinitionError
from graphflow.components import Document, DocumentIndex, TextSplitter
from tests.components.support import TopicEmbedder, ids, index_store
from tests.released import ROOT
from tests.services import free_port, new_schema, pgvector_server

pytestmark = pytest.mark.services

CAT = Document("A cat sleeps.", id="cat")


@pytest.fixture
def server():
    server = pgvector_server()
    yield server
    server.start()


@pytest.fixture
def new_database(server):
    """The URL of a database without pgvector."""
    server.execute(f"CREATE DATABASE {(name := new_schema())}")
    return server.url.removesuffix("postgres") + name


def execute(url, statement):
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement)
        return cursor.description and cursor.fetchall()


async def assert_same_search(ours, theirs, query, **options):
    found, expected = await ours.search(query, **options), await theirs.search(query, **options)
    assert ids(found) == ids(expected), (query, options)
    assert [hit.score for hit in found] == pytest.approx([hit.score for hit in expected])


words = st.lists(st.sampled_from(["cat", "cars", "the", "on", "退款", "getUser"]), max_size=5)
edits = st.tuples(st.sampled_from(["add", "replace_all", "delete"]), st.sampled_from("abc"), words)


@settings(max_examples=15)
@given(st.lists(edits, max_size=5), words, st.sampled_from([None, TopicEmbedder()]))
async def test_any_edits_leave_it_like_an_index_in_memory(edits, query, embedder):
    ours = PostgresIndex(index_store("postgres"), new_schema(), embedder=embedder)
    theirs = DocumentIndex(embedder=embedder)
    for method, id, text in edits:
        chunks = TextSplitter(size=10, overlap=0)([Document(" ".join(text), id=id)])
        for index in (ours, theirs):
            if method == "delete":
                await index.delete(where={"parent_id": id})
            else:
                await getattr(index, method)(chunks)
        await assert_same_search(ours, theirs, " ".join(query), top_k=3)


async def test_skipping_common_terms_changes_no_ranking():
    dice, vocabulary = random.Random(1), ["the", *map(str, range(300))]
    often = [1 / place for place in range(1, len(vocabulary) + 1)]

    def text(longest):
        return " ".join(dice.choices(vocabulary, often, k=dice.randint(1, longest)))

    documents = [Document(text(40), id=str(n), metadata={"shelf": n % 9}) for n in range(1100)]
    ours, theirs = PostgresIndex(index_store("postgres"), new_schema()), DocumentIndex()
    for index in (ours, theirs):
        await index.add(documents)
        await index.replace_all(documents[550:])
    for where in [None, None, {"shelf": 3}] * 15:
        await assert_same_search(ours, theirs, text(8), top_k=dice.randint(1, 9), where=where)


async def test_a_document_or_a_query_may_have_more_terms_than_a_tsvector_holds():
    numbers = " ".join(f"{number:0100}" for number in range(11_000))
    ours, theirs = PostgresIndex(index_store("postgres"), new_schema()), DocumentIndex()
    for index in (ours, theirs):
        await index.add([Document(f"cat {numbers} {'dog ' * 300}"), CAT])
    for query in ("cat dog", numbers[-100:]):
        await assert_same_search(ours, theirs, query)
    assert await ours.search(numbers + " sleeps", top_k=1)


async def test_processes_that_make_an_index_and_write_one_document_at_once(new_database):
    with ExitStack() as stack:
        writers = [
            stack.enter_context(
                subprocess.Popen(
                    [sys.executable, "-m", "tests.components.index_writer", new_database, str(n)],
                    cwd=ROOT,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    bufsize=0,
                )
            )
            for n in range(3)
        ]
        for writer in writers:
            writer.stdout.readline()
        for writer in writers:
            writer.stdin.write(b"\n")
        assert [writer.wait() for writer in writers] == [0, 0, 0]
    [(documents, counted, holders)] = execute(
        new_database,
        "SELECT (SELECT count(*) FROM graphflow.index_documents_main), documents, holders "
        "FROM graphflow.index_info_main, graphflow.index_holders_main WHERE term = 'cat'",
    )
    assert documents == counted == holders


async def test_only_an_embedder_needs_pgvector_and_it_may_be_in_any_schema(server, new_database):
    user, name = new_schema(), new_database.rpartition("/")[2]
    server.execute(
        f"CREATE USER {user} PASSWORD '{server.password}'; "
        f"GRANT CREATE ON DATABASE {name} TO {user}"
    )
    store = PostgresStore(new_database.replace("tester", user))
    await PostgresIndex(store, "words").add([CAT])
    assert ids(await PostgresIndex(store, "words").search("cats")) == ["cat"]

    index = PostgresIndex(store, "meaning", embedder=(embedder := TopicEmbedder()))
    with pytest.raises(StoreError, match="install pgvector and run CREATE EXTENSION vector"):
        await index.add([CAT])
    assert embedder.texts == []
    execute(
        new_database,
        'CREATE SCHEMA "Odd %s:x"; CREATE EXTENSION vector SCHEMA "Odd %s:x"; '
        f'GRANT USAGE ON SCHEMA "Odd %s:x" TO {user}',
    )
    await index.add([CAT])
    assert ids(await index.search("kitten")) == ["cat"]


async def test_it_goes_on_after_a_crash_of_the_server_and_shows_no_password(server):
    index = PostgresIndex(index_store("pgbouncer"), name := new_schema(), embedder=TopicEmbedder())
    direct = PostgresIndex(index_store("postgres"), name, embedder=TopicEmbedder())
    for written in (index, direct):
        await written.add([CAT])
    server.stop("immediate")
    with pytest.raises(StoreError, match="Check the server") as caught:
        await direct.search("kitten")
    assert server.password not in "".join(traceback.format_exception(caught.value))
    server.start()
    for read in (index, direct):
        assert ids(await read.search("kitten")) == ["cat"]


async def test_mistakes_are_named_without_the_password(server):
    url = f"postgresql://tester:hunter2@127.0.0.1:{server.port}/postgres"
    with pytest.raises(StoreError, match="password authentication failed") as caught:
        await PostgresIndex(PostgresStore(url)).search("cat")
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))
    store = PostgresStore(f"postgresql://127.0.0.1:{free_port()}/x")
    for arguments in ([url], [store, url], [store, 'a"b'], [store, ""]):
        with pytest.raises(DefinitionError, match=r"PostgresStore\(url\)|name must be") as caught:
            PostgresIndex(*arguments)
        assert "hunter2" not in str(caught.value)


class Wide:
    async def embed(self, texts):
        return [[1.0] * 16_001 for _ in texts]


async def test_a_write_that_fails_halfway_changes_nothing():
    index = PostgresIndex(index_store("postgres"), new_schema(), embedder=Wide())
    await index.add([blank := Document("", id="blank")])
    with pytest.raises(StoreError, match="at most 16,000"):
        await index.replace_all([CAT])
    assert await index.get(["blank", "cat"]) == [blank]


async def test_a_long_write_outlasts_the_timeout_and_holds_up_only_writers(server):
    with closing(PostgresStore(server.url, schema=new_schema(), timeout=1, pool_size=2)) as store:
        index = PostgresIndex(store)
        await index.add([CAT])
        server.execute(
            f"SET search_path = {(schema := store.database.schema)}; "
            "CREATE FUNCTION slow() RETURNS trigger LANGUAGE plpgsql "
            "AS 'BEGIN PERFORM pg_sleep(0.3); RETURN NULL; END'; "
            f"CREATE TRIGGER slow AFTER INSERT ON {schema}.index_documents_main "
            "EXECUTE FUNCTION slow()"
        )
        async with anyio.create_task_group() as group:
            group.start_soon(index.replace_all, [Document(f"cat {n}") for n in range(2500)])
            while not server.execute("SELECT 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep'"):
                await anyio.sleep(0.01)
            group.start_soon(index.add, [Document("A dog.", id="dog")])
            assert ids(await index.search("cat")) == ["cat"]
            assert (await Runner(shout, store=store).run("a")).output == "A"
        assert ids(await index.get(["cat", "dog"])) == ["dog"]
        assert len(await index.search("cat", top_k=9999)) == 2500


async def shout(text: str) -> str:
    return text.upper()


async def test_a_stored_index_is_in_format_1_and_a_newer_one_is_refused(server):
    store, name = index_store("postgres"), new_schema()
    index, tables = PostgresIndex(store, name), f"{store.database.schema}.index_{{}}_{name}"
    document = Document("The Cafés' getUser 退款 42 42", id="a", metadata={"n": [0.5, "x", None]})
    await index.add(TextSplitter()([document]))
    query = f"SELECT terms::text, tags FROM {tables.format('terms')}, {tables.format('documents')}"
    [(terms, tags)] = server.execute(query)
    assert terms == (
        "'.the':1 '42':2 'cafe':1 'get':1 'getus':1 'user':1 '~cafe':1 '~get':1 '~getu':1 "
        "'~user':1 '~款':1 '~退':1 '退款':1"
    )
    assert [tag[:6] for tag in tags] == ["6c555d", "2247a0", "57c5d9", "f97d47", "bec21b", "2d6a74"]
    server.execute(f"UPDATE {tables.format('info')} SET format = 2")
    for call in (index.search("cafe"), index.get(["a"]), index.delete(["a"])):
        with pytest.raises(StoreError, match="format version 2"):
            await call
