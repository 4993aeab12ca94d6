import gc
import random
import sqlite3
import subprocess
import sys
from contextlib import closing
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from enum import StrEnum
from functools import cache
from itertools import count
from pathlib import Path

import anyio
import numpy
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from adk import MemoryStore, Runner, StoreError
from graphflow import (
    Chain,
    Context,
    DefinitionError,
    InvalidValueError,
    Message,
    UnstorableValueError,
    UsageError,
)
from graphflow.components import Document, DocumentIndex, TextSplitter
from graphflow.providers import OpenAIEmbedder
from tests.components.support import TopicEmbedder, ids, open_index
from tests.fake_endpoint import FakeEndpoint, json_reply
from tests.released import start_released

DOCUMENTS = [
    Document("A cat sleeps in the sun.", id="cat", metadata={"shelf": 1}),
    Document("The car needs new tyres, part XK-4471.", id="car", metadata={"shelf": 2}),
    Document("Refunds are processed in the Zürich office.", id="refund", metadata={"shelf": 2}),
    Document("退款会在五个工作日内到账。", id="退款"),
    Document("Политика возврата", id="ru"),
    Document("", id="empty"),
]


class Constant:
    name = "topics"

    def __init__(self, vectors):
        self.vectors = vectors

    async def embed(self, texts):
        return self.vectors


POSTGRES = pytest.param("postgres", marks=pytest.mark.services)
PGBOUNCER = pytest.param("pgbouncer", marks=pytest.mark.services)


@pytest.fixture(params=["memory", "file", POSTGRES])
def new_index(request, tmp_path):
    """Makes an empty index of each kind."""
    names = (f"i{number}" for number in count())
    return lambda embedder=None: open_index(request.param, tmp_path, next(names), embedder)


@pytest.fixture(params=["file", POSTGRES, PGBOUNCER])
def reopen(request, tmp_path):
    """Opens the same index again and again, for each kind that can be shared."""
    return lambda embedder=None: open_index(request.param, tmp_path, "shared", embedder)


async def filled(index):
    assert await index.add(DOCUMENTS) == ids(DOCUMENTS)
    return index


@pytest.mark.parametrize(
    ("query", "found"),
    [
        ("how is a REFUND processing?", ["refund"]),
        ("sleeping cats", ["cat"]),
        ("zurich", ["refund"]),
        ("ＸＫ４４７１", ["car"]),
        ("我的退款什么时候到账", ["退款"]),
        ("ПОЛИТИКА", ["ru"]),
        ("the giraffe", []),
        ('" OR * (', []),
        ("", []),
    ],
)
async def test_keywords(new_index, query, found):
    assert ids(await (await filled(new_index())).search(query)) == found


async def test_rare_words_count_more_and_scores_fall(new_index):
    index = new_index()
    texts = ["red apple", "red pear", "red plum", "green kiwi"]
    await index.add([Document(text, id=text) for text in texts])
    found = await index.search("red kiwi", top_k=2)
    assert ids(found) == ["green kiwi", "red apple"]
    assert found[0].score > found[1].score > 0


async def test_hybrid_finds_by_meaning_and_by_exact_words(new_index):
    index = await filled(new_index(TopicEmbedder()))
    assert ids(await index.search("kitten")) == ["cat"]
    assert ids(await index.search("kitten 4471")) == ["cat", "car"]
    assert ids(await index.search("kitten feline truck")) == ["cat", "car"]
    assert ids(await index.search("kitten feline truck", min_similarity=0.8)) == ["cat"]
    assert await index.search(" ") == []


async def test_a_filter_applies_before_the_limit(new_index):
    index = await filled(new_index(TopicEmbedder()))
    assert ids(await index.search("cat sleeps truck", top_k=1, where={"shelf": 2})) == ["car"]
    assert await index.search("cat", where={"shelf": 1, "owner": None}) == []


async def test_replacing_and_deleting(new_index):
    embedder = TopicEmbedder()
    index = await filled(new_index(embedder))
    await index.add([Document("Take an umbrella.", id="cat")])
    await index.delete(["car", "unknown"])
    assert await index.search("cat sleeps, truck tyres") == []
    assert ids(await index.search("rain")) == ["cat"]
    embedder.texts.clear()
    moved = Document(DOCUMENTS[2].text, id="refund", metadata={"shelf": 9})
    await index.replace_all([moved, Document("New.", id="new")])
    assert embedder.texts == ["New."]
    assert await index.get(["new", *ids(DOCUMENTS)]) == [Document("New.", id="new"), moved]


async def test_callers_cannot_change_what_is_stored(new_index):
    index, tags = new_index(), ["a"]
    await index.add([Document("x", id="x", metadata={"tags": tags})])
    tags.append("b")
    (await index.get(["x"]))[0].metadata["tags"].append("c")
    assert (await index.search("x", where={"tags": ["a"]}))[0].metadata == {"tags": ["a"]}


@pytest.mark.parametrize(
    ("bad", "error"),
    [
        (Document("other", id="new"), InvalidValueError),
        ("text", InvalidValueError),
        (Document("x", metadata={"client": object()}), UnstorableValueError),
    ],
)
async def test_a_refused_batch_changes_nothing(new_index, bad, error):
    index = await filled(new_index())
    with pytest.raises(error):
        await index.replace_all([Document("new", id="new"), bad])
    assert await index.get(["new", *ids(DOCUMENTS)]) == DOCUMENTS


async def test_bad_arguments(new_index):
    index = await filled(new_index())
    for call in (index.get("cat"), index.delete("cat"), index.delete([1]), index.search(None)):
        with pytest.raises(InvalidValueError):
            await call
    with pytest.raises(DefinitionError, match="top_k"):
        await index.search("cat", top_k=0)
    with pytest.raises(DefinitionError, match="embed"):
        new_index("a-model-name")


@pytest.mark.parametrize("vectors", [[[1]], [[1], [1, 2]], [[1], []], [[1], [float("nan")]]])
async def test_a_faulty_embedder_is_caught(new_index, vectors):
    index = new_index(Constant(vectors))
    with pytest.raises(InvalidValueError):
        await index.add(DOCUMENTS[:2])
    assert await index.get(["cat"]) == []


async def test_a_shared_index_keeps_the_vectors_and_shows_others_writes(reopen):
    first = await filled(reopen(TopicEmbedder()))
    second = await filled(reopen(embedder := TopicEmbedder()))
    assert await second.search("kitten") == await first.search("kitten") != []
    assert embedder.texts == ["kitten"]
    await first.delete(["cat"])
    assert await second.search("kitten") == []


async def test_another_process_writes_and_loads_nothing_heavy(tmp_path):
    index = await filled(DocumentIndex(tmp_path / "i.db"))
    code = (
        "import sys, anyio; from graphflow.components import *;"
        "assert 'snowballstemmer' not in sys.modules;"
        "anyio.run(DocumentIndex(sys.argv[1]).add, [Document('a giraffe', id='g')]);"
        "assert 'numpy' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code, tmp_path / "i.db"], check=True)
    assert ids(await index.search("giraffes")) == ["g"]


async def test_writers_side_by_side_lose_nothing(reopen):
    indexes = [reopen() for _ in range(3)]
    async with anyio.create_task_group() as group:
        for number in range(12):
            group.start_soon(indexes[number % 3].add, [Document("word", id=str(number))])
    for index in indexes:
        assert len(await index.search("word", top_k=99)) == 12


@pytest.mark.parametrize("other", [None, TopicEmbedder("other"), Constant([[1, 2]])])
async def test_a_shared_index_refuses_another_embedder(reopen, other):
    await filled(reopen(TopicEmbedder()))
    index = reopen(other)
    for call in (index.search("cat"), index.search("cat"), index.add([Document("new")])):
        with pytest.raises((StoreError, InvalidValueError), match=r"embedder|embedding model"):
            await call


def test_a_databases_url_is_not_taken_for_a_path():
    with pytest.raises(DefinitionError, match="PostgresIndex") as caught:
        DocumentIndex("postgresql://tester:hunter2@127.0.0.1/postgres")
    assert "hunter2" not in str(caught.value)


async def test_a_foreign_file_is_left_alone(tmp_path):
    (tmp_path / "notes").write_text("Not a database. " * 20)
    with closing(sqlite3.connect(tmp_path / "app.db")) as database:
        database.execute("CREATE TABLE documents (x)")
    for file in (tmp_path / "notes", tmp_path / "app.db"):
        before = file.read_bytes()
        with pytest.raises(StoreError, match=file.name):
            await DocumentIndex(file).add(DOCUMENTS)
        assert file.read_bytes() == before


async def test_with_an_embedder_over_http():
    def embeddings(request):
        vectors = [[int("cat" in text or "pet" in text), 0] for text in request.json["input"]]
        return json_reply({"data": [{"index": n, "embedding": v} for n, v in enumerate(vectors)]})

    with FakeEndpoint(default=embeddings) as server:
        index = await filled(DocumentIndex(embedder=OpenAIEmbedder("e", base_url=server.base_url)))
        assert ids(await index.search("pet")) == ["cat"]
    assert len(server.requests) == 2


words = st.lists(
    st.sampled_from(["cat", "cars", "rain", "the", "on", "退款", "getUser"]), max_size=4
)


@settings(max_examples=40)
@given(st.lists(st.tuples(st.sampled_from("abcd"), st.none() | words), max_size=8), words)
async def test_results_depend_on_the_content_and_not_on_its_history(edits, query):
    edited, fresh = (DocumentIndex(embedder=TopicEmbedder()) for _ in range(2))
    for id, text in edits:
        await (
            edited.delete([id]) if text is None else edited.add([Document(" ".join(text), id=id)])
        )
        await edited.search("cat")
    await fresh.add(await edited.get(list("dcba")))
    assert await edited.search(" ".join(query)) == await fresh.search(" ".join(query))


async def test_a_short_list_of_results_is_the_start_of_the_whole_ranking():
    dice, vocabulary = random.Random(1), ["the", *map(str, range(60))]
    often = [1 / place for place in range(1, len(vocabulary) + 1)]
    texts = [" ".join(dice.choices(vocabulary, often, k=dice.randint(1, 12))) for _ in range(150)]
    index = DocumentIndex()
    await index.add([Document(text) for text in texts])
    for query in texts[:30]:
        assert await index.search(query, top_k=3) == (await index.search(query, top_k=999))[:3]


def cut(text, id="policy"):
    return TextSplitter(size=12, overlap=0)([Document(text, id=id, metadata={"source": id})])


async def texts_in(index):
    return sorted(hit.text for hit in await index.search("word", top_k=99))


async def test_indexing_again_removes_the_old_chunks_and_no_others(new_index):
    index = new_index()
    summary = Document("word own", metadata={"parent_id": "policy"})
    await index.add([*cut("word one. word two. word six."), *cut("word ten.", "policy#7"), summary])
    await index.add(cut("word one."))
    assert await texts_in(index) == ["word one.", "word own", "word ten."]


async def test_a_documents_chunks_may_come_one_by_one_in_any_order(new_index):
    index = new_index()
    await index.add(cut("word old. " * 5))
    for chunk in reversed(cut("word one. word two. word six.")):
        await index.add([chunk])
    assert await texts_in(index) == ["word one.", "word six.", "word two."]


async def test_chunks_of_chunks_are_removed_too(new_index):
    index = new_index()
    for text in ("word one. word two.", "word one."):
        await index.add(TextSplitter(size=5)(cut(text)))
    assert await texts_in(index) == ["word"]


async def test_chunks_without_a_version_are_replaced_too(reopen):
    old = [Document("word old", id=f"policy#{n}", metadata={"parent_id": "policy"}) for n in (1, 2)]
    for chunk in old:
        await reopen().add([chunk])
    index = reopen()
    assert await index.get(ids(old)) == old
    await index.add(cut("word new."))
    assert await texts_in(reopen()) == ["word new."]


async def test_deleting_by_metadata(new_index):
    index = await filled(new_index())
    for nothing in ({}, {"where": {}}, {"where": "shelf"}, {"ids": {"shelf": 2}}):
        with pytest.raises(InvalidValueError, match="where="):
            await index.delete(**nothing)
    await index.delete([], where={"shelf": 2})
    await index.delete(["cat", "car"], where={"shelf": 2})
    assert ids(await index.get(["cat", "car", "refund"])) == ["cat", "refund"]
    await index.delete(where={"shelf": 2})
    assert ids(await index.get(["cat", "car", "refund"])) == ["cat"]


ODD = [
    "a\0b",
    "half \ud83d",
    "'; DROP TABLE x; --",
    "a & !b | c:* <-> 'd' \\",
    "%s {0} :x",
    "é" * 5000,
]


async def test_odd_text_stays_text(new_index):
    index = new_index(TopicEmbedder("odd \0 '"))
    documents = [
        Document(f"{text} {n}", id=text, metadata={text: text}) for n, text in enumerate(ODD)
    ]
    documents.append(Document("other", id=ODD[-1] + "!"))
    await index.add(documents)
    assert await index.get(ids(documents)) == documents
    for document in documents[:-1]:
        assert ids(await index.search(document.text, top_k=1)) == [document.id]
        assert ids(await index.search("0 1 2 3 4 5", where=document.metadata)) == [document.id]
        await index.delete(where=document.metadata)
    assert await index.get(ids(documents)) == documents[-1:]


class Lang(StrEnum):
    EN = "en"


async def test_a_filter_compares_as_python_does(new_index):
    noon = datetime(2026, 1, 1, 12, tzinfo=UTC)
    stored = [1, 1.0, True, "1", 0.1, Decimal("0.1"), 0.5, None, "en", "None", b"en", float("inf")]
    stored += [[1, 2], [2, 1], [1], (1, 2), {1, 2}, {"a": 1, "b": 2}, {"a": 1}, [], {}, 2**70]
    stored += [noon, noon.replace(tzinfo=None), date(2026, 1, 1), "2026-01-01"]
    stored += [Document("a", id="a", score=1.0), Document("a", id="a"), Message.user("a")]
    stored.append(Decimal("1e999999"))
    wanted = [Lang.EN, Decimal("0.50"), {"b": 2.0, "a": 1}, frozenset([2, 1]), Path("en")]
    wanted += [
        noon.astimezone(timezone(timedelta(hours=2))),
        2**70 + 1,
        Document("a", id="a", score=1),
    ]
    index = new_index()
    documents = [Document("x", id=f"{n:02}", metadata={"k": v}) for n, v in enumerate(stored)]
    await index.add([*documents, Document("x")])
    for value in stored + wanted:
        equal = [document for document in documents if document.metadata["k"] == value]
        assert ids(await index.search("x", top_k=99, where={"k": value})) == ids(equal), value
    assert ids(await index.search("x", where={"k": numpy.True_})) == ["00", "01", "02"]


class Angles:
    """The text "7" points seven steps away from "start"."""

    def __init__(self, dimensions):
        self.padding = [0.0] * (dimensions - 2)

    async def embed(self, texts):
        return [[50, 0 if text == "start" else int(text), *self.padding] for text in texts]


@pytest.mark.parametrize("dimensions", [2, 4096])
async def test_a_filter_finds_its_nearest_however_many_others_are_nearer(new_index, dimensions):
    index = new_index(Angles(dimensions))
    await index.add([Document(str(n), id=str(n), metadata={"far": n > 110}) for n in range(120)])
    assert ids(await index.search("start", top_k=3)) == ["0", "1", "2"]
    assert ids(await index.search("start", top_k=3, where={"far": True})) == ["111", "112", "113"]
    assert len(await index.search("start", top_k=10**30)) == 120


async def test_a_file_of_the_release_opens(tmp_path):
    with start_released("tests.components.released_index", tmp_path / "i.db") as writer:
        assert writer.wait() == 0
    index = DocumentIndex(tmp_path / "i.db", embedder=(embedder := TopicEmbedder()))
    (hit,) = await index.search("kitten", where={"pages": [1, 2]})
    assert (hit.id, hit.text, embedder.texts) == ("pets#1", "A cat.", ["kitten"])
    await index.add(cut("Rain.", "pets"))
    assert [chunk.text for chunk in await index.get(["pets#1", "pets#2", "gone"])] == ["Rain."]


async def collect_garbage():
    """A worker thread holds on to its last job for a moment, and with it the run and the index."""
    await anyio.to_thread.run_sync(int)
    gc.collect()


def process(store, how, new_index=None):
    index, other = new_index() if new_index else DocumentIndex(), DocumentIndex()

    async def ingest() -> None:
        await index.add(DOCUMENTS)

    async def scratch() -> None:
        own = DocumentIndex()
        assert await own.search("cat") == []
        await own.add(DOCUMENTS)

    async def answer(ctx: Context) -> list[str]:
        await ctx.step("scratch", scratch)
        if how == "method":
            await ctx.call(index.add, DOCUMENTS)
        elif how == "chain":
            await ctx.call(Chain(list[Document]).then(index.add).compile(), DOCUMENTS)
        else:
            await (ctx.step("ingest", ingest) if how == "step" else ingest())
        await ctx.interrupt("Go on?", bool)
        await ctx.step("scratch", scratch)
        assert await other.search("cat") == []
        await index.add([Document("Later.")])
        return ids(await ctx.call(index.search, "cat"))

    return Runner(answer, store=store), index


@pytest.mark.parametrize("how", ["method", "chain", "step"])
async def test_a_resume_refuses_an_index_that_lost_its_documents_until_it_is_filled(how):
    store = MemoryStore()
    (interrupt,) = (await process(store, how)[0].run(checkpoint_id="a")).interrupts
    await collect_garbage()
    runner, index = process(store, how)
    with pytest.raises(UsageError, match="Give the index a path"):
        await runner.resume("a", {interrupt.id: True})
    await index.add(DOCUMENTS)
    assert (await runner.resume("a")).output == ["cat"]


@pytest.mark.parametrize("how", ["method", "step"])
async def test_a_resume_elsewhere_goes_on_with_a_shared_index(reopen, how):
    store = MemoryStore()
    runner, index = process(store, how, reopen)
    await index.add([Document("Earlier.")])
    (interrupt,) = (await runner.run(checkpoint_id="a")).interrupts
    del runner, index
    await collect_garbage()
    runner, _ = process(store, how, reopen)
    assert (await runner.resume("a", {interrupt.id: True})).output == ["cat"]


@pytest.mark.parametrize("how", ["method", "outside of steps"])
async def test_a_resume_goes_on_with_an_index_that_is_whole(how):
    runner, _ = process(store := MemoryStore(), how)
    (interrupt,) = (await runner.run(checkpoint_id="a")).interrupts
    runner = runner if how == "method" else process(store, how)[0]
    assert (await runner.resume("a", {interrupt.id: True})).output == ["cat"]


def librarian(store, get_index, *, opens_first=False):
    async def ingest(ctx: Context) -> None:
        await get_index(ctx).add(DOCUMENTS)

    async def find(ctx: Context) -> list[str]:
        return ids(await get_index(ctx).search("cat"))

    async def answer(ctx: Context) -> list[str]:
        if opens_first:
            await ctx.step("open", find)
        await ctx.step("ingest", ingest)
        await ctx.interrupt("Go on?", bool)
        return await ctx.step("find", find)

    return Runner(answer, store=store)


async def test_a_resume_refuses_an_empty_index_that_another_line_has_made():
    runner, first = librarian(MemoryStore(), lambda ctx: ctx.deps), DocumentIndex()
    (interrupt,) = (await runner.run(checkpoint_id="a", deps=first)).interrupts
    second = DocumentIndex()
    with pytest.raises(UsageError, match="Give the index a path"):
        await runner.resume("a", {interrupt.id: True}, deps=second)
    await second.add(DOCUMENTS)
    assert (await runner.resume("a", deps=second)).output == ["cat"]


async def test_a_resume_refuses_a_partly_filled_index_whose_line_a_deploy_has_changed():
    store, before = MemoryStore(), DocumentIndex()
    runner = librarian(store, lambda ctx: ctx.deps)
    (interrupt,) = (await runner.run(checkpoint_id="a", deps=before)).interrupts
    del runner, before
    await collect_garbage()
    runner, after = librarian(store, lambda ctx: ctx.deps), DocumentIndex(embedder=None)
    await after.add([Document("At start-up.")])
    with pytest.raises(UsageError, match="Give the index a path"):
        await runner.resume("a", {interrupt.id: True}, deps=after)
    await after.add(DOCUMENTS)
    assert (await runner.resume("a", deps=after)).output == ["cat"]


@pytest.mark.parametrize("opens_first", [False, True])
async def test_a_resume_refuses_an_empty_index_that_is_made_on_first_use(opens_first):
    shared = cache(DocumentIndex)
    runner = librarian(MemoryStore(), lambda ctx: shared(), opens_first=opens_first)
    (first,), (second,) = [(await runner.run(checkpoint_id=id)).interrupts for id in "ab"]
    assert (await runner.resume("b", {second.id: True})).output == ["cat"]
    shared.cache_clear()
    await collect_garbage()
    with pytest.raises(UsageError, match="Give the index a path"):
        await runner.resume("a", {first.id: True})


async def test_a_resume_does_not_miss_an_index_that_ended_with_its_step():
    async def scratch(ctx: Context) -> list[str]:
        own = DocumentIndex()
        before = await own.search("cat")
        await ctx.call(own.add, DOCUMENTS[:1])
        return ids(before + await own.search("cat"))

    async def answer(ctx: Context) -> list[str]:
        await ctx.step("scratch", scratch)
        await ctx.interrupt("Go on?", bool)
        return await ctx.step("scratch", scratch)

    runner = Runner(answer)
    (interrupt,) = (await runner.run(checkpoint_id="a")).interrupts
    await collect_garbage()
    assert (await runner.resume("a", {interrupt.id: True})).output == ["cat"]


@pytest.mark.parametrize(
    ("text", "query", "is_found"),
    [
        ("مُحَمَّد", "محمد", True),
        ("مـحـمـد", "محمد", True),
        ("أَحمد", "احمد", True),
        ("שָׁלוֹם", "שלום", True),
        ("re\u00adfund", "refund", True),
        ("ne\u00adver\u2060more", "nevermore", True),
        ("می\u200cخواهم", "میخواهم", True),
        ("می\u200cخواهم", "خواهم", True),
        ("доро\u0301га", "дорога", True),
        ("ёлка", "елка", True),
        ("Łódź", "lodz", True),
        ("Søren", "soren", True),
        ("Œuvre", "oeuvre", True),
        ("Đà", "da", True),
        ("kırmızı", "kirmizi", True),
        ("мои\u0306", "мой", True),
        ("мой", "мои", False),
        ("їм", "ім", False),
        ("ќе", "ке", False),
        ("سئل", "سيل", False),
        ("काम", "कम", False),
        ("が", "か", False),
        ("ཆུ", "ཆ", False),
    ],
)
async def test_marks_count_only_where_they_make_another_letter(new_index, text, query, is_found):
    index = new_index()
    for stored, typed in ((text, query), (query, text)):
        await index.replace_all([Document(stored)])
        assert bool(await index.search(typed)) == is_found


async def test_memories_are_found_without_their_marks():
    async def recall(ctx: Context) -> list[str]:
        await ctx.memory.put("name", "مُحَمَّد")
        return [entry.key for entry in await ctx.memory.search("محمد")]

    assert (await Runner(recall).run(user="ada")).output == ["name"]
