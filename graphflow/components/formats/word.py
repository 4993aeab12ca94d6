"""The text of a Word document, as Word shows it with its tracked changes accepted."""

import re
from collections.abc import Iterator
from io import BytesIO
from xml.etree import ElementTree
from zipfile import ZipFile

from graphflow.components.formats.html import text_of_html
from graphflow.components.formats.source import Source, Unreadable
from graphflow.components.formats.word_xml import WordEditor, with_list_numbers
from graphflow.messages.document import Document

_OLE_START = b"\xd0\xcf\x11\xe0"
_TEXT_PART = re.compile(r"word/(document|footnotes|endnotes|header|footer)\d*\.xml")
_NOT_READ = {b"<m:oMath": "equations", b"<w:altChunk": "embedded documents"}


def read_docx(source: Source) -> Iterator[Document]:
    """One document, since the file does not say where its pages end."""
    import mammoth  # type: ignore[import-untyped]

    parts = _xml_parts(source)
    editor = WordEditor(
        styles=ElementTree.fromstring(parts.get("word/styles.xml", b"<none/>")),
        numbering=ElementTree.fromstring(parts.get("word/numbering.xml", b"<none/>")),
    )
    package, margins = BytesIO(), list[str]()
    with ZipFile(package, "w") as archive:
        for name, xml in parts.items():
            if not _TEXT_PART.fullmatch(name):
                archive.writestr(name, xml)
                continue
            editor.edit(root := ElementTree.fromstring(xml))
            archive.writestr(name, ElementTree.tostring(root))
            if name.startswith(("word/header", "word/footer")):
                margins += _paragraphs(root)
    html = mammoth.convert_to_html(
        package,
        style_map="p.Title => h1:fresh",
        include_embedded_style_map=False,
        convert_image=mammoth.images.img_element(lambda image: {}),
    ).value
    body = text_of_html(with_list_numbers(html), source)
    if not body and "<img" in html:
        raise Unreadable("has only pictures. If it is a scan, add its text with an OCR program.")
    for tag, what in _NOT_READ.items():
        if any(tag in xml for xml in parts.values()):
            source.gaps.append(f"has {what}, which are left out. Save it as a PDF to keep them.")
    yield Document("\n\n".join(filter(None, [body, *dict.fromkeys(margins)])))


def _xml_parts(source: Source) -> dict[str, bytes]:
    if source.content.startswith(_OLE_START):
        raise Unreadable(
            "needs a password, or has Word's old format. Save it as a .docx without a password."
        )
    with ZipFile(BytesIO(source.content)) as archive:
        entries = [e for e in archive.infolist() if e.filename.endswith((".xml", ".rels"))]
        if sum(entry.file_size for entry in entries) > source.max_bytes:
            raise Unreadable(f"unpacks to more than {source.max_bytes:,} bytes. Raise max_bytes=.")
        parts = {}
        for entry in entries:
            with archive.open(entry) as stream:  # The size that an entry declares may be false.
                parts[entry.filename] = stream.read(entry.file_size)
        return parts


def _paragraphs(root: ElementTree.Element) -> Iterator[str]:
    """The paragraphs of a page's header or footer, which mammoth does not read."""
    for paragraph in root.iterfind(".//{*}p"):
        pieces = (
            (element.text or "") if element.tag.endswith("}t") else " "
            for element in paragraph.iterfind(".//{*}r/*")
            if element.tag.endswith(("}t", "}tab", "}ptab", "}br"))
        )
        yield "".join(pieces).strip()
