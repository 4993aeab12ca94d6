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
_STAMP_LENGTH = 60
_SCAN_HEIGHT = 750
"""The fewest pixels in which a page can be read."""


def read_pdf(source: Source) -> list[Document]:
    """A document for each page that has text. Pages count from 1, as in a viewer."""
    import pypdf

    if b"%PDF-" not in source.content[:1024]:
        raise Unreadable("is not a PDF. Give it the extension of its real format.")
    try:
        with pypdf.apply_configuration(zlib_maximum_output_length=source.max_bytes):
            pages = pypdf.PdfReader(BytesIO(source.content)).pages
            texts = {number: _text_of(page, source) for number, page in enumerate(pages, 1)}
            unread = [n for n, text in texts.items() if _is_scan(pages[n - 1], text)]
    except pypdf.errors.FileNotDecryptedError:
        raise Unreadable("needs a password. Save a copy that has none.") from None
    except pypdf.errors.LimitReachedError as error:
        raise Unreadable(f"unpacks to too much ({error}). Split it, or raise max_bytes=.") from None
    if unread:
        advice = "If it is a scan, add its text with an OCR program."
        if not any(texts.values()):
            raise Unreadable(f"has no text. {advice}")
        numbers = ", ".join(map(str, unread))
        source.gaps.append(f"has no text on page {numbers}, or hardly any. {advice}")
    return [Document(text, metadata={"page": number}) for number, text in texts.items() if text]


def _text_of(page: "PageObject", source: Source) -> str:
    if (contents := page.get_contents()) is not None:
        source.count(len(contents.get_data()))
    text = page.extract_text().translate(_LIGATURES).strip()
    return source.join([text, *_filled_fields(page)]).strip()


def _filled_fields(page: "PageObject") -> Iterator[str]:
    """What was typed into a form or onto the page, which is not part of the page's own text."""
    from pypdf.generic import DictionaryObject

    for reference in page.annotations or ():
        widget = reference.get_object()
        if not isinstance(widget, DictionaryObject):
            continue
        if widget.get("/Subtype") == "/FreeText" and "/Contents" in widget:
            yield str(widget["/Contents"])
        if widget.get("/Subtype") != "/Widget":
            continue
        value = widget.get_inherited("/V")
        if isinstance(value, str) and value and widget.get("/AS") != "/Off":
            name = widget.get_inherited("/TU") or widget.get_inherited("/T")
            is_button = widget.get_inherited("/FT") == "/Btn"
            yield f"{name}: {value.removeprefix('/') if is_button else value}"


def _is_scan(page: "PageObject", text: str) -> bool:
    """Whether a page's words may be in a picture. Scanners add a line of their own, as text."""
    if not text:
        return _has_marks(page)
    if len(text) > _STAMP_LENGTH:
        return False
    resources = page.get_inherited("/Resources") or {}
    objects = resources["/XObject"].values() if "/XObject" in resources else ()
    heights = (reference.get_object().get("/Height") for reference in objects)
    return any(isinstance(height, int) and height >= _SCAN_HEIGHT for height in heights)


def _has_marks(page: "PageObject") -> bool:
    """Whether a page shows a picture, or curves, as letters that were turned into outlines are."""
    contents = page.get_contents()
    operators = () if contents is None else (operator for _, operator in contents.operations)
    return not {b"Do", b"INLINE IMAGE", b"c"}.isdisjoint(operators)
