"""Finding the text in files that are not plain text. A library is imported when it is needed."""

import re
from collections.abc import Callable, Iterable

from graphflow.components.formats.html import read_html
from graphflow.components.formats.pdf import read_pdf
from graphflow.components.formats.records import read_csv, read_json
from graphflow.components.formats.source import Source
from graphflow.components.formats.word import read_docx
from graphflow.messages.document import Document

Reader = Callable[[Source], Iterable[Document]]
"""Yields a file's whole text, or its parts with their places as metadata, such as their pages."""

READERS: dict[str, Reader] = {
    ".pdf": read_pdf,
    ".docx": read_docx,
    ".html": read_html,
    ".htm": read_html,
    ".csv": read_csv,
    ".tsv": read_csv,
    ".json": read_json,
    ".jsonl": read_json,
    ".ndjson": read_json,
}
_PDF_START = re.compile(rb"(\xef\xbb\xbf)?\s*%PDF-\d\.\d")


def reader_for(name: str, content: bytes) -> Reader | None:
    """The reader of a file, or None if it is plain text."""
    if _PDF_START.match(content):  # Whatever its name, since a PDF's source may pass for text.
        return read_pdf
    return next((read for suffix, read in READERS.items() if name.lower().endswith(suffix)), None)
