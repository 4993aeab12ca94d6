"""Telling titles, headers and records apart. A CSV file does not say which row is which."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import pairwise, zip_longest
from typing import NamedTuple

from graphflow.components.formats.source import Source
from graphflow.messages.document import Document

_SAMPLE_ROWS = 20
# The first pattern that a cell matches is its kind. Any other cell is text, as a name is.
_VALUE_KINDS = {
    "year": re.compile(r"(19|20)\d\d"),
    "date": re.compile(r"\d{1,4}([-/.])\d\d?\1\d{1,4}([ T].*)?|\d{4}-\d\d|\d\d?/\d{4}"),
    "number": re.compile(r"\W*\d[\d\W]*"),
    "address": re.compile(r"[^\s@]+@[^\s@]+|https?://\S+"),
}


class Row(NamedTuple):
    """A row that is not empty, numbered as in a spreadsheet."""

    number: int
    cells: list[str]

    @property
    def filled(self) -> int:
        """How many of its cells have a value."""
        return sum(map(bool, self.cells))

    def document(self, text: str) -> Document:
        """A document that cites this row."""
        return Document(text, metadata={"row": self.number})


def read_tables(source: Source, rows: list[Row], width: int) -> Iterator[Document]:
    """A document for each row. `width` is the number of cells that most rows have."""
    top = next((place for place, row in enumerate(rows) if _is_wide(row, width)), len(rows))
    if top + 1 < len(rows) and _is_header(rows, top + 1):
        first, second = rows[top : top + 2]
        if first.filled < second.filled or first.cells[0].startswith("#"):
            top += 1  # A title or a comment that has a delimiter in it.
    for title in rows[:top]:
        yield title.document(" ".join(filter(None, title.cells)))
    further = (
        place
        for place in range(top + 1, len(rows))
        if rows[place].number > rows[place - 1].number + 1 and _is_header(rows, place)
    )
    for start, end in pairwise([top, *further, len(rows)]):
        if start < end:
            yield from _table(source, rows[start], rows[start + 1 : end], is_first=start == top)


def _is_wide(row: Row, width: int) -> bool:
    """Whether it is no title, which fills few of the columns."""
    return row.filled * 2 > width or (len(row.cells) >= width and all(row.cells[1:]))


def _is_header(rows: list[Row], place: int) -> bool:
    """Whether this row is all words, and stands right above values."""
    row, below = rows[place], rows[place + 1 : place + 1 + _SAMPLE_ROWS]
    return (
        row.filled > 1
        and bool(below)
        and below[0].number == row.number + 1
        and all(_kind([cell]) == "text" for cell in row.cells if cell)
        and bool(_over_values(row, below))
    )


def _table(source: Source, first: Row, rest: list[Row], *, is_first: bool) -> Iterator[Document]:
    kinds = _over_values(first, rest[:_SAMPLE_ROWS])
    # Years are names above other numbers, but one alone may be an amount such as 2000.
    differing = [{top, below} for top, below in kinds if top != below]
    is_header = differing not in ([], [{"year", "number"}])
    if kinds and not is_header:
        yield from (row.document(" | ".join(row.cells)) for row in (first, *rest))
        source.gaps.append(
            f"has no column names, since row {first.number} has values like those below it. Give "
            "the table a header row of words."
        )
        return
    records = _records(source, first, rest)
    if not (is_header and is_first):
        # The row of names may really be a record, so it is kept. As a short document of its own, it
        # would outrank the records in any search for a column's name.
        record = next(records, first.document(""))
        yield replace(record, text=f"{' | '.join(first.cells)}\n{record.text}".strip())
    yield from records


def _over_values(row: Row, below: list[Row]) -> list[tuple[str, str]]:
    """For each column of values other than text, the kinds of this row's cell and of those."""
    columns = zip_longest(*(other.cells for other in below), fillvalue="")
    kinds = ((_kind([cell]), _kind(rest)) for cell, rest in zip(row.cells, columns, strict=False))
    return [(top, rest) for top, rest in kinds if top and rest and rest != "text"]


def _kind(cells: Iterable[str]) -> str | None:
    """The kind that most of the cells have, or None if all are empty."""
    kinds = Counter(
        next((kind for kind, pattern in _VALUE_KINDS.items() if pattern.fullmatch(cell)), "text")
        for cell in cells
        if cell
    )
    return max(kinds, key=kinds.__getitem__, default=None)


def _records(source: Source, header: Row, rows: list[Row]) -> Iterator[Document]:
    unnamed = set()
    for row in rows:
        lines, names = [], header.cells[: len(row.cells)]
        for column, (name, value) in enumerate(zip_longest(names, row.cells), 1):
            if value:
                source.count(len(line := f"{name or f'column {column}'}: {value}"))
                lines.append(line)
                if not name and column > 1:  # The rows' own labels often have no heading.
                    unnamed.add(column)
        yield row.document("\n".join(lines))
    if unnamed:
        source.gaps.append(
            f"has no name for column {min(unnamed)} in row {header.number}. Give the table one "
            "header row that names every column, and quote each value that has a delimiter."
        )
