"""Documents, the loader and the splitter."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from graphflow import DefinitionError, InvalidValueError
from graphflow.components import Document, FileLoader, LoadError, TextSplitter
from tests.components.support import ids

TEXT = "# Café\n\nFirst line.\nSecond line, 你好。\n"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "docs/sub").mkdir(parents=True)
    return tmp_path / "docs"


def test_an_id_is_made_from_the_content():
    assert Document("a", metadata={"x": 1, "y": 2}) == Document("a", metadata={"y": 2, "x": 1})
    assert len({Document("a").id, Document("b").id, Document("a", metadata={"x": 1}).id}) == 3


@pytest.mark.parametrize("fields", [{"text": b"a"}, {"id": 7}, {"metadata": None}])
def test_a_document_refuses_fields_of_other_types(fields):
    with pytest.raises(InvalidValueError, match=next(iter(fields))):
        Document(**{"text": "a", **fields})


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("name", ["a.md", "A.MD"])
def test_a_file_reads_the_same_however_it_was_saved(folder, newline, mark, name):
    (folder / name).write_bytes((mark + TEXT.replace("\n", newline)).encode())
    source = f"docs/{name}"
    expected = [Document(TEXT, id=source, metadata={"source": source})]
    assert FileLoader()("docs") == FileLoader()(f"./{source}") == expected


def test_a_folder_gives_its_visible_text_files_in_order(folder):
    (folder / ".git").mkdir()
    for name in ["z.txt", "sub/b.rst", "a.md", "photo.png", ".draft.md", ".git/x.md", "../out.md"]:
        (folder / name).write_text("x")
    (folder / "inside.md").symlink_to("a.md")
    (folder / "outside.md").symlink_to("../out.md")
    (folder / "broken.md").symlink_to("nothing")
    (folder / "loop").symlink_to(".")
    found = ids(FileLoader()("docs"))
    assert found == ["docs/a.md", "docs/inside.md", "docs/sub/b.rst", "docs/z.txt"]


@pytest.mark.parametrize(
    "name", [".env", "Prod.ENV", ".git/notes.txt", ".ssh/config", "id_ed25519", "tls.key", ".netrc"]
)
def test_a_private_file_is_read_only_if_the_program_allows_it(folder, name):
    (folder / name).parent.mkdir(exist_ok=True)
    (folder / name).write_text("secret")
    (folder / "link.md").symlink_to(name)
    (folder / "a.md").write_text("x")
    for path in (f"docs/{name}", folder / name, f"docs/sub/../{name}", "docs/link.md"):
        with pytest.raises(LoadError, match=r"is private.*allow="):
            FileLoader()(path)
    assert ids(FileLoader()("docs")) == ["docs/a.md"]
    assert FileLoader(allow=[name.partition("/")[0]])(folder / name)[0].text == "secret"


def test_outside_the_working_folder_only_documents_are_read(folder, monkeypatch):
    for name in ("a.md", "settings.json", "sub/own.log"):
        (folder / name).write_text("{}")
    (folder / "sub/link.md").symlink_to("../settings.json")
    monkeypatch.chdir(folder / "sub")
    assert [len(FileLoader()(path)) for path in ("own.log", "../a.md", folder)] == [1, 1, 1]
    for path in ("../settings.json", folder / "settings.json", "link.md"):
        with pytest.raises(LoadError, match="outside the working folder"):
            FileLoader()(path)
    assert ids(FileLoader(within=folder)("../settings.json")) == ["../settings.json#1"]
    for path in ("../a.md", folder, "link.md"):
        with pytest.raises(LoadError, match="within="):
            FileLoader(within=".")(path)


def test_other_formats_and_encodings(folder):
    (folder / "a.PDF").write_bytes(b"\xff\x00one\r\ntwo")
    (folder / "b.log").write_text(TEXT, encoding="utf-16")
    parsers = {"pdf": lambda content: content[2:].decode()}
    loader = FileLoader(extensions=["*.LOG"], parsers=parsers, encoding="utf-16")
    assert [document.text for document in loader(folder)] == ["one\ntwo", TEXT]


@pytest.mark.parametrize(
    ("content", "options", "hint"),
    [
        (TEXT.encode("utf-16")[:-1], {}, "Save that file as utf-8"),
        ("plain".encode("utf-16-le"), {}, "Save that file as utf-8"),
        ("café".encode("cp1252"), {}, "Save that file as utf-8"),
        (b"x" * 11, {"max_bytes": 10}, "max_bytes="),
        (b"x", {"parsers": {".md": int}}, "parser failed"),
    ],
)
def test_an_unreadable_file_is_named(folder, content, options, hint):
    (folder / "bad.md").write_bytes(content)
    with pytest.raises(LoadError, match=hint) as caught:
        FileLoader(**options)("docs")
    assert "bad.md" in str(caught.value)


@pytest.mark.parametrize(
    ("path", "hint"), [("nowhere", "'nowhere'"), ("docs", "extensions="), ("", "empty")]
)
def test_nothing_to_load_is_an_error(folder, path, hint):
    with pytest.raises(LoadError, match=hint):
        FileLoader()(path)


@pytest.mark.parametrize(
    "make",
    [
        lambda: FileLoader(extensions=".md"),
        lambda: FileLoader(encoding="klingon"),
        lambda: FileLoader(within=""),
        lambda: TextSplitter(size=0),
        lambda: TextSplitter(size=10, overlap=5),
        lambda: TextSplitter(overlap=-1),
    ],
)
def test_bad_settings_are_refused(make):
    with pytest.raises(DefinitionError):
        make()


def split(text, **options):
    return [chunk.text for chunk in TextSplitter(**options)([Document(text)])]


def test_the_best_boundary_wins():
    text = "# One\nAaa bbb ccc ddd.\n# Two\nEee.\n\nFff ggg hhh iii jjj."
    assert split(text, size=40, overlap=15) == [text[:22], text[23:]]
    assert split("Aaa bbb. Ccc ddd eee", size=16) == ["Aaa bbb.", "Ccc ddd eee"]
    assert split("今天天气很好。我们去公园吧。", size=10) == ["今天天气很好。", "我们去公园吧。"]
    assert split("a" * 10, size=4) == ["aaaa", "aaaa", "aa"]
    assert split(" \n ") == []


def test_an_overlap_starts_at_a_boundary():
    assert split("aa bb cc dd ee ff", size=9, overlap=4) == ["aa bb cc", "cc dd ee", "ee ff"]


def test_chunks_lead_back_to_their_document():
    chunks = TextSplitter(size=4)([Document("one two", id="d", metadata={"lang": "en"})])
    assert ids(chunks) == ["d#1", "d#2"]
    link = {"parent_id": "d", "parent_version": "18dd7ce288e5"}
    assert chunks[1].metadata == {"lang": "en", "start": 4, **link}


@pytest.mark.parametrize("value", ["text", ["text"], Document("text")])
def test_the_splitter_wants_a_list_of_documents(value):
    with pytest.raises(InvalidValueError, match="Documents"):
        TextSplitter()(value)


@given(
    st.lists(
        st.sampled_from(["a", "word", " ", "\n", "\n\n", ". ", "。", "# ", "\t", "- ", "```"])
    ).map("".join),
    st.integers(1, 30),
    st.floats(0, 0.49),
)
def test_chunks_fit_and_lose_nothing(text, size, share):
    overlap, covered, end = int(size * share), set(), 0
    for chunk in TextSplitter(size=size, overlap=overlap)([Document(text)]):
        start = chunk.metadata["start"]
        assert 0 < len(chunk.text) <= size
        assert chunk.text == chunk.text.strip() == text[start : start + len(chunk.text)]
        assert end - overlap <= start and end < start + len(chunk.text)
        end = start + len(chunk.text)
        covered.update(range(start, end))
    assert {match.start() for match in re.finditer(r"\S", text)} <= covered


def test_a_comment_in_a_long_code_block_is_no_heading():
    code = "```sh\n" + "# Fetch it. Now\ngit pull\n" * 4 + "```"
    chunks = split(code, size=50, overlap=0)
    assert chunks[0] == "```sh\n# Fetch it. Now\ngit pull\n# Fetch it. Now"
    assert "\n".join(chunks) == code


def test_a_number_stays_with_an_item_that_is_too_long():
    text = "Do these things\n1. turn the next valve to the left and wait"
    assert split(text, size=30, overlap=0)[0] == "Do these things"


@pytest.mark.parametrize("stop", "।۔؟։።။។")
def test_other_scripts_full_stops_end_sentences(stop):
    assert split(f"aaa bbb{stop} cc dd ee ff", size=16) == [f"aaa bbb{stop}", "cc dd ee ff"]


BLOCKS = [
    "```sh\n# fetch\ngit pull\n\n# build. All\nmake\n```",
    "~~~~\n~~~\n- a\n~~~~",
    "1. Turn it. Then wait\nfor a while",
    "- One. Two\n  - three\n\n  Four.",
    "* x",
    "12) Run:\n    ```\n    a b\n    ```",
]


@settings(max_examples=150, derandomize=True)
@given(
    st.lists(st.sampled_from([*BLOCKS, "Some prose. More of it", "# Title", "a"]), max_size=8),
    st.sampled_from(["\n\n", "\r\n\r\n"]),
    st.integers(3, 70),
    st.floats(0, 0.49),
)
def test_code_blocks_and_list_items_stay_whole_where_they_fit(parts, gap, size, share):
    text = gap.join(parts)
    chunks = TextSplitter(size=size, overlap=int(size * share))([Document(text)])
    spans = [(c.metadata["start"], c.metadata["start"] + len(c.text)) for c in chunks]
    assert all(0 < end - start <= size for start, end in spans)
    position = 0
    for part in parts:
        if part in BLOCKS and len(part) <= size:
            assert any(start <= position <= end - len(part) for start, end in spans)
            assert not any(position < cut < position + len(part) for span in spans for cut in span)
        position += len(part) + len(gap)
