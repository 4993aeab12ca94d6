"""CSV and JSON as records, in which each value stands after its name."""

import csv
import json
import re
from collections import Counter
from collections.abc import Iterator
from io import StringIO
from itertools import islice

from graphflow.components.formats.source import Source, Unreadable
from graphflow.components.formats.tables import Row, read_tables
from graphflow.messages.document import Document

_DELIMITERS = "\t;,|"  # On a tie the first wins, since commas are common within values.
_DECLARED_DELIMITER = re.compile(r'"?sep=([^\r\n])"?(?:\r\n|\r|\n)')  # Excel's convention.
_SAMPLE_ROWS = 50
_JSON_SPACE = re.compile(r"[ \t\r\n]*")


def read_csv(source: Source) -> Iterator[Document]:
    """A document for each row, numbered as in a spreadsheet."""
    text = source.decode()
    # The limit is the whole process's, so it is only ever raised.
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    if declared := _DECLARED_DELIMITER.match(text):
        delimiter, text = declared[1], text[declared.end() :]
    else:
        delimiter = max(_DELIMITERS, key=lambda candidate: _table_shape(text, candidate))
    _, width = _table_shape(text, delimiter)
    yield from read_tables(source, list(_rows(text, delimiter)), width)


def _table_shape(text: str, delimiter: str) -> tuple[int, int]:
    """How many of the first rows this delimiter cuts into the same number of cells, and that."""
    rows = csv.reader(StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    sample = [row for row in islice(rows, _SAMPLE_ROWS) if any(row)]
    widths = Counter(map(len, sample))
    shapes = ((count, width) for width, count in widths.items() if width > 1)
    count, width = max(shapes, default=(0, 1))
    # A few single cells are titles. Where they prevail, the delimiter is only part of the text.
    return (count, width) if count >= min(widths[1], 2) and widths[1] <= count + 3 else (0, 1)


def _rows(text: str, delimiter: str) -> Iterator[Row]:
    """The rows that are not empty, with their numbers."""
    lines = StringIO(text, newline="")
    number = 0
    try:
        # Unless it is strict, a quote that is never closed swallows all the rows after it.
        rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
        for number, row in enumerate(rows, 1):
            if any(cells := [cell.strip() for cell in row]):
                yield Row(number, cells)
    except csv.Error as error:
        raise Unreadable(
            f"has a stray quote in row {number + 1} ({error}). Put that value in quotes, and "
            "double each quote within it."
        ) from None


class _Members(list[tuple[str, object]]):
    """A JSON object. Unlike a dict, it keeps each value of a key that is repeated."""


def read_json(source: Source) -> Iterator[Document]:
    """A document for each item of a list or line of JSON Lines. An object is one record."""
    values = list(_values(source.decode()))
    if len(values) == 1 and type(values[0]) is list:
        values = values[0]
    for number, value in enumerate(values, 1):
        yield Document(source.join(_leaves(value, "")).strip(), metadata={"record": number})


def _values(text: str) -> Iterator[object]:
    # Numbers stay as they were written, since 19.90 is not what a float prints.
    decoder = json.JSONDecoder(
        object_pairs_hook=_Members, parse_float=str, parse_int=str, parse_constant=str, strict=False
    )
    position = 0
    while (space := _JSON_SPACE.match(text, position)) and space.end() < len(text):
        try:
            value, position = decoder.raw_decode(text, space.end())
        except json.JSONDecodeError as error:
            raise Unreadable(f"is not valid JSON: {error}. Correct it there.") from None
        yield value


def _leaves(value: object, path: str) -> Iterator[str]:
    """A line such as `plans[0].price: 5` for each value."""
    if isinstance(value, _Members) and value:
        for key, member in value:
            yield from _leaves(member, f"{path}.{key}" if path else key)
    elif isinstance(value, list) and value:
        for number, item in enumerate(value):
            yield from _leaves(item, f"{path}[{number}]")
            if isinstance(item, list):
                yield ""  # The splitter prefers to cut here, which keeps an item together.
    else:
        text = value if isinstance(value, str) else json.dumps(value)
        text = "{}" if isinstance(value, _Members) else text
        yield f"{path}: {text}" if path else text
