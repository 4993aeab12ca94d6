"""PDF, Word, HTML, CSV and JSON files, as people save them."""

import sys
from pathlib import Path

import pytest
from pypdf.annotations import FreeText
from pypdf.generic import (
    DictionaryObject,
    NameObject,
    NumberObject,
    RectangleObject,
    TextStringObject,
)

from graphflow.components import DocumentIndex, FileLoader, LoadError, TextSplitter
from tests.components.samples import SCAN, docx, names, paragraph, pdf, run
from tests.components.support import ids


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(name, content):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


def load(name, content, **options):
    return FileLoader(**options)(save(name, content))


def texts(name, content, **options):
    return [document.text for document in load(name, content, **options)]


def locked(password):
    return pdf("Nine.", change=lambda writer: writer.encrypt(password, "o", algorithm="AES-128"))


@pytest.mark.parametrize("name", ["a.pdf", "A.PDF", "a.txt", "a.html", "a.docx", "a"])
def test_a_pdf_has_a_document_for_each_page_whatever_its_name(name, caplog):
    chunks = TextSplitter()(load(name, pdf("One.", b"", "Three.")))
    found = [(chunk.text, chunk.metadata["source"], chunk.metadata["page"]) for chunk in chunks]
    assert found == [("One.", name, 1), ("Three.", name, 3)]
    assert not caplog.text


def test_ligatures_become_letters():
    assert texts("a.pdf", pdf(r"\256ve")) == ["five"]


def test_a_text_about_pdfs_is_text():
    assert texts("a.md", "It begins:\n%PDF-1.4") == ["It begins:\n%PDF-1.4"]


def test_a_pdf_that_opens_without_a_password_is_read():
    assert texts("a.pdf", locked("")) == ["Nine."]


def test_what_was_typed_into_a_form_is_read():
    field = names(
        Subtype=NameObject("/Widget"),
        Rect=RectangleObject([0, 0, 9, 9]),
        T=TextStringObject("Name"),
        V=TextStringObject("Zoë"),
    )
    form = pdf("Claim", change=lambda writer: writer.add_annotation(0, field))
    assert texts("a.pdf", form) == ["Claim\nName: Zoë"]


def test_a_scanned_page_is_named(caplog):
    assert texts("a.pdf", pdf("One.", SCAN)) == ["One."]
    assert "'a.pdf'. It has no text on page 2" in caplog.text


async def test_adding_a_shorter_pdf_removes_its_old_pages():
    index = DocumentIndex()
    for pages in (["Red tea.", "Green tea."], ["Black tea."]):
        await index.add(TextSplitter()(load("a.pdf", pdf(*pages))))
    assert [hit.text for hit in await index.search("tea")] == ["Black tea."]


UNREADABLE = {
    "locked.pdf": (locked("secret"), "needs a password"),
    "scan.pdf": (pdf(SCAN), "OCR"),
    "cut.pdf": (pdf("One.")[:200], "is damaged"),
    "source.pdf": ("%PDF-1.4\n1 0 obj<</Type/Catalog>>endobj\n%%EOF\n", "is damaged"),
    "login.pdf": ("<html>Sign in</html>", "is not a PDF"),
    "bomb.pdf": (pdf(b" " * 50_000), "max_bytes="),
    "bombs.pdf": (pdf(*[b" " * 19_000] * 11), "max_bytes="),
    "locked.docx": (b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1", "needs a password"),
    "cut.docx": (docx(paragraph("One."))[:50], "is damaged"),
    "bomb.docx": (docx(" " * 50_000), "max_bytes="),
    "app.html": ("<div id=app></div><script src=a.js></script>", "scripts"),
    "old.html": ("<p>Café".encode("cp1252"), "Save that file as utf-8"),
    "bomb.html": ("<table><tr>" + "<td colspan=1000>" * 99, "max_bytes="),
    "quote.csv": ('a,b\n1,2\n3,"4\n5,6\n', "stray quote in row 3"),
    "bomb.csv": ("a" * 5000 + "\n1" * 99, "max_bytes="),
    "cut.jsonl": ('{"a": 1}\n{"a": ', "line 2"),
    "deep.json": ("[" * 9000 + "]" * 9000, "nested too deeply"),
    "bomb.json": (f'{{"{"a" * 5000}": {[1] * 99}}}', "max_bytes="),
}


@pytest.mark.parametrize("name", UNREADABLE)
def test_an_unreadable_file_is_refused_alone_and_named_in_a_folder(name, caplog):
    content, hint = UNREADABLE[name]
    loader = FileLoader(max_bytes=20_000)
    for path in (save(name, content), "."):
        with pytest.raises(LoadError, match=f"'{name}' .*{hint}"):
            loader(path)
    save("good.md", "Hi.")
    caplog.clear()
    assert ids(loader(".")) == ["good.md"]
    assert name in caplog.text and hint in caplog.text
    assert hint in loader.load(".").failed[name]


@pytest.mark.parametrize(
    ("name", "package"),
    [("a.pdf", "pypdf"), ("a.docx", "mammoth"), ("a.html", "bs4.dammit"), ("a.html", "lxml")],
)
def test_a_missing_extra_is_named(name, package, monkeypatch):
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(LoadError, match=r'pip install "\.\[documents\]"'):
        load(name, "x")


def test_all_that_a_folder_load_skips_is_named(caplog):
    left_out = [".draft.md", "credentials.json", "photo.png", "sheet.xlsx", "~$terms.docx"]
    for name in ("a.md", *left_out):
        save(name, "1")
    caplog.set_level("INFO")
    result = FileLoader().load(".")
    assert (ids(result.documents), list(result.skipped), result.failed) == (["a.md"], left_out, {})
    assert all(name in caplog.text for name in left_out)


@pytest.mark.parametrize("name", ["a.pdf", "a.docx", "a.html", "a.csv", "a.json"])
def test_an_empty_file_has_an_empty_document(name):
    assert texts(name, "") == [""]


def test_a_parser_takes_the_place_of_a_reader():
    assert texts("a.csv", "a,b\n1,2", parsers={".csv": bytes.decode}) == ["a,b\n1,2"]


def test_a_word_document_reads_as_with_its_changes_accepted(caplog):
    def row(*cells):
        return f"<w:tr>{''.join(f'<w:tc>{paragraph(cell)}</w:tc>' for cell in cells)}</w:tr>"

    body = (
        f'<w:p><w:pPr><w:pStyle w:val="Heading1"/></w:pPr>{run("Terms")}</w:p>'
        f"<w:p>{run('Pay in ')}<w:del><w:r><w:delText>ten</w:delText></w:r></w:del>"
        f"<w:ins>{run('five')}</w:ins><w:moveFrom>{run('moved')}</w:moveFrom>{run(' days from ')}"
        f'<w:fldSimple w:instr="DATE">{run("1 May")}</w:fldSimple>'
        '<w:r><w:footnoteReference w:id="2"/></w:r></w:p>'
        f"<w:tbl>{row('Item', 'Price')}{row('Tea', '3 €')}</w:tbl>"
    )
    note = f'<w:footnote w:id="2">{paragraph("Working days.")}</w:footnote>'
    header = paragraph("Acme &amp; Co")
    assert texts("a.docx", docx(body, footnotes=note, header1=header, header2=header)) == [
        "# Terms\n\nPay in five days from 1 May^[1]\n\nItem | Price\nTea | 3 €\n\n"
        "1. Working days. ↑\n\nAcme & Co"
    ]
    assert not caplog.text


def test_an_equation_is_named_as_left_out(caplog):
    assert texts("a.docx", docx(f"<w:p>{run('Area')}<m:oMath/></w:p>")) == ["Area"]
    assert "'a.docx'. It has equations" in caplog.text


def test_a_page_keeps_its_content_and_structure():
    page = """<?xml version="1.0"?><title>Shop</title><style>p {}</style><script>go()</script>
        <nav>Home</nav><ul role=navigation><li>About</ul><!-- old -->
        <h2>Tea &amp; <i>cake</i></h2><p>Was <s>4</s>
        3 a m<sup>2</sup>.<p>One<br>Two<ol start=3><li>Boil<ul><li>Wait</ul><li>Pour</ol>
        <pre>if x:\n    y</pre><footer>Open at nine.</footer>"""
    assert texts("a.htm", page) == [
        "Shop\n\n## Tea & cake\n\nWas ~~4~~ 3 a m^2.\n\nOne\nTwo\n\n3. Boil\n   - Wait\n4. Pour\n\n"
        "```\nif x:\n    y\n```\n\nOpen at nine."
    ]


@pytest.mark.parametrize(
    ("declared", "saved"),
    [("iso-8859-1", "cp1252"), ("cp1252", "utf-8-sig"), ("utf-16", "utf-8"), ("none", "utf-8")],
)
def test_a_page_is_decoded_as_a_browser_does(declared, saved):
    page = f'<meta charset="{declared}"><p>Café, 5 €'.encode(saved)
    assert texts("a.html", page) == ["Café, 5 €"]


def test_merged_cells_keep_the_columns_in_line():
    table = "<table><tr><th>A<th>B<th>C<tr><td rowspan=2>1<td colspan=2>2<tr><td><td>3</table>"
    assert texts("a.html", table) == ["A | B | C\n1 | 2 | 2\n1 |  | 3"]


def test_each_chunk_of_a_long_table_has_its_header():
    rows = "".join(f"<tr><td>Tea {number}<td>{number}" for number in range(300))
    chunks = TextSplitter()(load("a.html", f"<table><tr><th>Item<th>Price{rows}</table>"))
    assert len(chunks) > 3 and all("Item | Price" in chunk.text for chunk in chunks)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "table",
    [
        'Item,Price\n"Thé\nvert","3,50"\nCake,4\n',
        'Item;Price\r\n"Thé\r\nvert";3,50\r\n;\r\nCake;4',
        'Item\tPrice\t\r"Thé\rvert"\t3,50\t\rCake\t4\t\r',
        'sep=;\nItem; Price\n"Thé\nvert"; 3,50\n\nCake; 4\n',
    ],
)
def test_a_row_keeps_its_column_names(table, encoding):
    expected = ["Item: Thé\nvert\nPrice: 3,50", "Item: Cake\nPrice: 4"]
    assert texts("a.CSV", table.encode(encoding)) == expected


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        ("Prices\n\na,b\n1,2", {1: "Prices", 4: "a: 1\nb: 2"}),
        ("Prices,\na,b\n1,2", {1: "Prices", 3: "a: 1\nb: 2"}),
        (",b\n1,2\n,3,4", {2: "column 1: 1\nb: 2", 3: "b: 3\ncolumn 3: 4"}),
        ("a,b,c\n1\n2,3", {2: "a: 1", 3: "a: 2\nb: 3"}),
        ("a,b,c,d\n1,2\n3,4", {2: "a: 1\nb: 2", 3: "a: 3\nb: 4"}),
        ("Note\nHot; sweet\nCold", {2: "Note\nNote: Hot; sweet", 3: "Note: Cold"}),
        ("A1,3", {1: "A1 | 3"}),
        ("a\n" + "x" * 200_000, {2: "a\na: " + "x" * 200_000}),
    ],
    ids=range(8),
)
def test_an_untidy_table_loses_nothing(table, expected):
    assert {row.metadata["row"]: row.text for row in load("a.csv", table)} == expected


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        ("Tea,3\nCake,4.50", ["Tea | 3", "Cake | 4.50"]),
        ("Tea;2000\nCake;€ 4,50", ["Tea | 2000", "Cake | € 4,50"]),
        ("Ann,a@x.example\nBob,b@x.example", ["Ann | a@x.example", "Bob | b@x.example"]),
        ("1/2/2024,Rent,\n3/2/2024,Tea,4", ["1/2/2024 | Rent | ", "3/2/2024 | Tea | 4"]),
        ("Ann,Oslo\nBob,Rome", ["Ann | Oslo\nAnn: Bob\nOslo: Rome"]),
        ("Item,2023,2024\nTea,3,4", ["Item: Tea\n2023: 3\n2024: 4"]),
        ("Item,2024-01-31\nTea,3", ["Item: Tea\n2024-01-31: 3"]),
        ("Id,36,38\n7,3,4", ["Id: 7\n36: 3\n38: 4"]),
    ],
)
def test_a_first_row_that_may_be_a_record_is_kept(table, expected):
    assert texts("a.csv", table) == expected


@pytest.mark.parametrize(
    ("above", "expected"),
    [
        ("Report,2024,\n", ["Report 2024"]),
        ("Details,Values,\n", ["Details Values"]),
        ("# by Ann, today, at nine\n", ["# by Ann today at nine"]),
    ],
)
def test_what_stands_above_a_table_does_not_name_its_columns(above, expected):
    found = texts("a.csv", f"{above}Item,Qty,Price\nTea,1,2\n\nCake,3,4")
    assert found == [*expected, "Item: Tea\nQty: 1\nPrice: 2", "Item: Cake\nQty: 3\nPrice: 4"]


def test_a_second_table_has_its_own_column_names():
    assert texts("a.csv", "Name,Age,Town\nAnn,30,Oslo\n\nItem,Qty,Price\nTea,1,2\n\nCake,3,4") == [
        "Name: Ann\nAge: 30\nTown: Oslo",
        "Item | Qty | Price\nItem: Tea\nQty: 1\nPrice: 2",
        "Item: Cake\nQty: 3\nPrice: 4",
    ]


async def test_a_search_for_a_columns_name_finds_only_records():
    index = DocumentIndex()
    await index.add(load("a.csv", "Name,Team\nAnn,Sales\nBob,Legal"))
    assert sorted(hit.metadata["row"] for hit in await index.search("team names")) == [2, 3]


@pytest.mark.parametrize(
    ("page", "expected"),
    [
        ("<ol><li>a<li value=7>b<li>c</ol>", "1. a\n7. b\n8. c"),
        ("<ol reversed><li>a<li>b</ol>", "2. a\n1. b"),
        ("<table><div>Net prices</div><tr><td>a<td>b</table>", "Net prices\n\na | b"),
        ("Name:<input value=Ann><input type=hidden value=token>", "Name: Ann"),
    ],
)
def test_a_page_reads_as_a_browser_shows_it(page, expected):
    assert texts("a.html", page) == [expected]


def test_text_with_a_double_line_through_it_is_marked():
    struck = "<w:p><w:r><w:rPr><w:dstrike/></w:rPr><w:t>9</w:t></w:r></w:p>"
    assert texts("a.docx", docx(struck)) == ["~~9~~"]


def test_hidden_text_is_left_out():
    def styled(properties, text):
        return f"<w:r><w:rPr>{properties}</w:rPr><w:t>{text}</w:t></w:r>"

    styles = (
        '<w:style w:type="character" w:styleId="H"><w:rPr><w:vanish/></w:rPr></w:style>'
        '<w:style w:type="character" w:styleId="C"><w:basedOn w:val="H"/></w:style>'
        '<w:style w:type="paragraph" w:styleId="P"><w:rPr><w:vanish w:val="1"/></w:rPr></w:style>'
    )
    hidden = styled("<w:vanish/>", "1") + styled('<w:rStyle w:val="C"/>', "2")
    shown = styled('<w:vanish w:val="0"/>', "Two")
    body = (
        f"<w:p>{run('One')}{hidden}</w:p>"
        f'<w:p><w:pPr><w:pStyle w:val="P"/></w:pPr>{run("3")}{shown}</w:p>'
    )
    content = docx(body, styles=styles, footer1=f"<w:p>{hidden}</w:p>")
    assert texts("a.docx", content) == ["One\n\nTwo"]


def test_list_items_have_the_numbers_that_word_shows():
    def item(text, list_id=1, level=0, mark=""):
        place = f'<w:numPr><w:ilvl w:val="{level}"/><w:numId w:val="{list_id}"/></w:numPr>'
        return f"<w:p><w:pPr>{place}<w:rPr>{mark}</w:rPr></w:pPr>{run(text)}</w:p>"

    numbering = (
        '<w:abstractNum w:abstractNumId="0"><w:lvl w:ilvl="0"><w:start w:val="4"/></w:lvl>'
        '<w:lvl w:ilvl="1"><w:start w:val="1"/></w:lvl></w:abstractNum>'
        '<w:num w:numId="1"><w:abstractNumId w:val="0"/></w:num>'
        '<w:num w:numId="2"><w:abstractNumId w:val="0"/>'
        '<w:lvlOverride w:ilvl="0"><w:startOverride w:val="1"/></w:lvlOverride></w:num>'
    )
    body = [item("a"), item("b", level=1), paragraph("Note"), item("", mark="<w:del/>"), item("c")]
    body += [item("d", level=1), item("e", list_id=2), item("f", list_id=2)]
    assert texts("a.docx", docx("".join(body), numbering=numbering)) == [
        "4. a\n   1. b\n\nNote\n\n5. c\n   1. d\n1. e\n2. f"
    ]


@pytest.mark.parametrize(
    ("commands", "expected"),
    [
        ("/F 8 Tf 13.3 4 Td (2) Tj /F 12 Tf 4.4 -4 Td ( m) Tj", "10^2 m"),
        ("/F 8 Tf 4 Ts (2) Tj 0 Ts /F 12 Tf ( m) Tj", "10^2 m"),
        ("ET BT /F 1 Tf 8 0 0 8 63.3 704 Tm (2) Tj", "10^2"),
        ("/F 8 Tf (2) Tj", "102"),
        ("/F 8 Tf 90 3 Td (2) Tj", "10 2"),
        ("/F 8 Tf 0 30 Td (2) Tj", "10\n2"),
    ],
)
def test_a_superscript_in_a_pdf_is_marked(commands, expected):
    assert texts("a.pdf", pdf(f"BT /F 12 Tf 50 700 Td (10) Tj {commands} ET".encode())) == [
        expected
    ]


def test_text_that_was_typed_onto_a_pdf_is_read():
    typed = FreeText(text="Ann Lee", rect=(0, 0, 99, 20))
    content = pdf("Name:", change=lambda writer: writer.add_annotation(0, typed))
    assert texts("a.pdf", content) == ["Name:\nAnn Lee"]


def test_a_scan_with_a_stamp_is_named():
    def add_picture(writer):
        picture = DictionaryObject({NameObject("/Height"): NumberObject(2000)})
        pictures = DictionaryObject({NameObject("/Scan"): picture})
        writer.pages[1]["/Resources"][NameObject("/XObject")] = pictures

    save("a.pdf", pdf("Short.", "Scanned with an app", change=add_picture))
    assert "no text on page 2," in FileLoader().load("a.pdf").incomplete["a.pdf"]


def test_a_header_of_two_rows_is_named(caplog):
    load("a.csv", "Details,Values,\nitem,price,note\nTea,free,hot")
    assert "'a.csv'. It has no name for column 3 in row 1" in caplog.text


@pytest.mark.parametrize("name", ["a.json", "a.jsonl"])
@pytest.mark.parametrize("form", ["[{},\n{}]", "\ufeff{}\r\n\r\n{}\r\n"])
def test_json_has_a_document_for_each_record(name, form):
    content = form.format('{"n": "Th\\u00e9", "p": 3.50}', '{"tags": ["a"], "x": {"y": null}}')
    assert [(record.metadata["record"], record.text) for record in load(name, content)] == [
        (1, "n: Thé\np: 3.50"),
        (2, "tags[0]: a\nx.y: null"),
    ]


def test_a_json_object_is_one_document_that_any_index_can_store():
    (document,) = load("a.json", '{"a": "\\u0000", "a": "\\ud83d", "b": {}}')
    assert (document.id, document.text) == ("a.json#1", "a: \ufffd\na: \ufffd\nb: {}")
