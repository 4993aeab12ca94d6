"""The text of a PDF, page by page."""

import math
from collections.abc import Iterator
from io import BytesIO
from typing import TYPE_CHECKING, Any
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
    reader = _TextReader()
    page.extract_text(visitor_text=reader.on_text, visitor_operand_after=reader.on_operator)
    text = "".join(reader.pieces).translate(_LIGATURES).strip()
    return source.join([text, *_filled_fields(page)]).strip()


class _TextReader:
    """Collects a page's text, with "^" before a superscript, or ten squared would read as 102."""

    def __init__(self) -> None:
        self.pieces: list[str] = []
        self._size = self._baseline = 0.0  # Those of the last piece.
        self._rise = self._rise_of_text = 0.0

    def on_operator(self, operator: bytes, operands: list[Any], *matrices: object) -> None:
        """Follow the operator Ts, which raises text in a way that pypdf does not report."""
        if operator == b"Ts" and operands and isinstance(operands[0], int | float):
            self._rise = float(operands[0])
        elif operator in (b"Tj", b"TJ"):
            self._rise_of_text = self._rise

    def on_text(
        self, text: str, page_matrix: Any, text_matrix: Any, font: object, font_size: float
    ) -> None:
        """Take a piece of text that has one font and is on one line."""
        from pypdf import mult

        if not text:
            return
        _, _, up_x, up_y, x, y = mult(text_matrix, page_matrix)
        scale = math.hypot(up_x, up_y) or 1.0
        size, baseline = (
            font_size * scale,
            (x * up_x + y * up_y) / scale + self._rise_of_text * scale,
        )
        is_smaller = 0.45 * self._size < size < 0.9 * self._size
        is_raised = baseline > self._baseline + 0.15 * self._size
        if is_smaller and is_raised and not (self.pieces[-1][-1].isspace() or text[0].isspace()):
            self.pieces.append("^")
        self.pieces.append(text)
        self._size, self._baseline = size, baseline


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
