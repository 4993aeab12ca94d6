"""Bringing an index in line with a folder."""

import shutil
from pathlib import Path

import pytest

from adk import MemoryStore, Runner
from graphflow import Chain, DefinitionError
from graphflow.components import (
    Document,
    DocumentIndex,
    FileLoader,
    FolderIndexer,
    LoadError,
    TextSplitter,
)
from tests.components.samples import pdf
from tests.components.support import TopicEmbedder, open_index


@pytest.fixture
def notes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folder = Path("notes")
    (folder / "sub").mkdir(parents=True)
    (folder / "a.md").write_text("Cat.")
    (folder / "sub/b.csv").write_text("kind\ncar\ntruck")
    (folder / "c.pdf").write_bytes(pdf("Rain.", "Umbrella."))
    return folder


async def contents(index):
    return sorted(document.text for document in await index.get(await index.ids()))


@pytest.mark.parametrize("kind", ["file", pytest.param("postgres", marks=pytest.mark.services)])
async def test_edited_emptied_and_deleted_files(notes, tmp_path, kind):
    embedder = TopicEmbedder()

    async def index_again():
        embedder.texts.clear()
        index = open_index(kind, tmp_path, "notes", embedder)
        return await FolderIndexer(index)(notes), await contents(index)

    report, first = await index_again()
    assert report.indexed == ["notes/a.md", "notes/c.pdf", "notes/sub/b.csv"]
    assert first == ["Cat.", "Rain.", "Umbrella.", "kind\nkind: car", "kind: truck"]
    assert await index_again() == (report, first) and embedder.texts == []

    (notes / "a.md").write_text("\n")
    (notes / "c.pdf").write_bytes(pdf("Weather."))
    shutil.rmtree(notes / "sub")
    report, texts = await index_again()
    assert texts == embedder.texts == ["Weather."]
    assert (report.indexed, report.removed) == (["notes/c.pdf"], ["notes/a.md", "notes/sub/b.csv"])

    for name in ("a.md", "c.pdf"):
        (notes / name).unlink()
    assert (await index_again())[1] == []


async def test_what_cannot_be_read_keeps_its_chunks(notes, caplog):
    index = DocumentIndex()
    await FolderIndexer(index)(notes)
    before = await contents(index)
    (notes / "a.md").write_bytes(b"\xff")
    (notes / "c.pdf").write_bytes(b"%PDF-1.4 half")
    report = await FolderIndexer(index)(notes)
    assert (list(report.failed), report.removed) == (["notes/a.md", "notes/c.pdf"], [])
    assert "notes/a.md" in caplog.text and "notes/c.pdf" in caplog.text
    await FolderIndexer(index)(notes.absolute())
    notes.rename("unmounted")
    with pytest.raises(LoadError, match="'notes'"):
        await FolderIndexer(index)(notes)
    assert await contents(index) == before


async def test_what_came_from_elsewhere_stays(notes, monkeypatch):
    index, url = DocumentIndex(), "https://example.test/a.html"
    others = [Document("Own.", id="faq.md"), Document("Web.", id=url, metadata={"source": url})]
    await index.add(others)
    await FolderIndexer(index)(".")
    before = await index.ids()
    for part in ("notes/sub", "notes/a.md"):
        assert (await FolderIndexer(index)(part)).removed == []
    assert await index.ids() == before and {"faq.md", url} < set(before)


async def test_it_is_a_node_of_a_durable_run_with_any_splitter(notes):
    def words(documents):
        return [Document(word) for word in documents[0].text.split()]

    index = DocumentIndex()
    chain = Chain(str).then(FolderIndexer(index, splitter=words)).compile()
    result = await Runner(chain, store=MemoryStore()).run("notes/sub")
    assert result.output.indexed == ["notes/sub/b.csv"]
    (hit,) = await index.search("truck")
    assert (hit.text, hit.metadata["row"]) == ("truck", 3)


def test_it_takes_the_index_and_not_a_method():
    with pytest.raises(DefinitionError, match="DocumentIndex itself"):
        FolderIndexer(DocumentIndex().add)


@pytest.mark.parametrize("kind", ["file", pytest.param("postgres", marks=pytest.mark.services)])
async def test_replace_all_keeps_the_chunks_of_a_file_that_cannot_be_read(notes, tmp_path, kind):
    index = open_index(kind, tmp_path, "notes", TopicEmbedder())
    ingest = Chain(str).then(FileLoader()).then(TextSplitter()).then(index.replace_all).compile()
    await Runner(ingest).run("notes")
    before = await index.get(["notes/a.md#1", "notes/c.pdf#1#1", "notes/c.pdf#2#1"])
    (notes / "c.pdf").write_bytes(b"%PDF-1.7 half a download")
    (notes / "sub/b.csv").unlink()
    assert (await Runner(ingest).run("notes")).output == ["notes/a.md#1"]
    assert await index.get(await index.ids()) == before
    assert len(await index.search("weather")) == 2

    (notes / "c.pdf").unlink()
    await Runner(ingest).run("notes")
    assert await contents(index) == ["Cat."]


@pytest.mark.parametrize("split", [TextSplitter(), list])
async def test_add_removes_the_chunks_of_files_that_became_empty(notes, split):
    index = DocumentIndex()
    await index.add(split(FileLoader()(notes)))
    for name in ("a.md", "c.pdf"):
        (notes / name).write_text("")
    await index.add(split(FileLoader()(notes)))
    assert list(filter(None, await contents(index))) == ["kind\nkind: car", "kind: truck"]
    assert not any("empty_files" in chunk.metadata for chunk in await index.get(await index.ids()))


@pytest.mark.parametrize("split", [TextSplitter(), list])
async def test_add_follows_a_json_file_between_a_list_and_an_object(notes, split):
    index = DocumentIndex()
    for content, expected in [("[1, 2]", ["1", "2"]), ('{"a": 3}', ["a: 3"]), ("[4]", ["4"])]:
        (notes / "d.json").write_text(content)
        await index.add(split(FileLoader()(notes / "d.json")))
        assert await contents(index) == expected
