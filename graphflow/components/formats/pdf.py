"""The text of a PDF, page by page."""

from collections.abc import Iterator
from io import BytesIO
from typing import TYPE_CHECKING
from unicodedata import normalize

from graphflow.components.formats.source import Source, Unreadable
from graphflow.messages.document import Document

if TYPE_CHECKING:
    from pypdf import PageObject

# Typesetting joins letters such as "fi" into one character, which an embedder may not know.
_LIGATURES = {code: normalize("NFKC", chr(code)) for code in range(0xFB00, 0xFB07)}


def read_pdf(source: Source) -> list[Document]:
    """A document for each page that has text. Pages count from 1, as in a viewer."""
    import pypdf

    if b"%PDF-" not in source.content[:1024]:
        raise Unreadable("is not a PDF. Give it the extension of its real format.")
    try:
        with pypdf.apply_configuration(zlib_maximum_output_length=source.max_bytes):
            pages = pypdf.PdfReader(BytesIO(source.content)).pages
            texts = {number: _text_of(page, source) for number, page in enumerate(pages, 1)}
            unread = [n for n, text in texts.items() if not text and _has_marks(pages[n - 1])]
    except pypdf.errors.FileNotDecryptedError:
        raise Unreadable("needs a password. Save a copy that has none.") from None
    except pypdf.errors.LimitReachedError as error:
        raise Unreadable(f"unpacks to too much ({error}). Split it, or raise max_bytes=.") from None
    if unread:
        advice = "If it is a scan, add its text with an OCR program."
        if not any(texts.values()):
            raise Unreadable(f"has no text. {advice}")
        source.gaps.append(f"has no text on page {', '.join(map(str, unread))}. {advice}")
    return [Document(text, metadata={"page": number}) for number, text in texts.items() if text]


def _text_of(page: "PageObject", source: Source) -> str:
    if (contents := page.get_contents()) is not None:
        source.count(len(contents.get_data()))
    text = page.extract_text().translate(_LIGATURES).strip()
    return source.join([text, *_filled_fields(page)]).strip()


def _filled_fields(page: "PageObject") -> Iterator[str]:
    """What was typed into a form, which is not part of the page's own text."""
    from pypdf.generic import DictionaryObject

    for reference in page.annotations or ():
        widget = reference.get_object()
        if not isinstance(widget, DictionaryObject) or widget.get("/Subtype") != "/Widget":
            continue
        value = widget.get_inherited("/V")
        if isinstance(value, str) and value and widget.get("/AS") != "/Off":
            name = widget.get_inherited("/TU") or widget.get_inherited("/T")
            is_button = widget.get_inherited("/FT") == "/Btn"
            yield f"{name}: {value.removeprefix('/') if is_button else value}"


def _has_marks(page: "PageObject") -> bool:
    """Whether a page shows a picture, or curves, as letters that were turned into outlines are."""
    contents = page.get_contents()
    operators = () if contents is None else (operator for _, operator in contents.operations)
    return not {b"Do", b"INLINE IMAGE", b"c"}.isdisjoint(operators)
