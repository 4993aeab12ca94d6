"""The text of a web page, with its headings, lists and code marked as the splitter knows them."""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

import webencodings

from graphflow.components.formats.source import Source, Unreadable
from graphflow.messages.document import Document

if TYPE_CHECKING:
    from bs4 import Tag

_NOT_CONTENT = {"script", "style", "template", "noscript", "nav", "svg", "iframe", "annotation"}
_MENU_ROLES = {"navigation", "menu", "menubar", "search"}
_HEADINGS = {f"h{level}": "#" * level for level in range(1, 7)}
_BLOCKS = {
    *("p", "div", "section", "article", "main", "aside", "header", "footer", "address", "center"),
    *("blockquote", "figure", "figcaption", "details", "summary", "form", "fieldset", "legend"),
    *("dl", "dt", "dd", "li", "hr", "button", "option", "table", "caption", "tr", "td", "th"),
}
# Without its marks, a price that is struck out would stand, and ten squared would read as 102.
_MARKS = {"s": "~~{}~~", "del": "~~{}~~", "strike": "~~{}~~", "sup": "^{}"}
_SPACE = re.compile(r"\s+")
_BREAK = "\0"
"""Stands between blocks until the text is complete. A decoded file has no such character."""
_CELL_SIZE = 25
"""What an empty cell counts as, so that a few merged ones cannot fill the memory."""
_ROWS_LENGTH = 400
"""After this many characters a table's header is repeated, so that each chunk has it."""


def read_html(source: Source) -> Iterator[Document]:
    """One document, without the page's scripts and menus."""
    from bs4.dammit import EncodingDetector

    label = EncodingDetector.find_declared_encoding(source.content, is_html=True)
    declared = webencodings.lookup(label or "")
    # The HTML standard says so: a page in UTF-16 could not have had its declaration read as ASCII.
    if declared and declared.name.startswith("utf-16"):
        declared = webencodings.UTF8
    html = source.decode(declared.codec_info.name if declared else None)
    text = text_of_html(html, source)
    if not text and "<script" in html.lower():
        raise Unreadable("has no text until its scripts run. Save it from a browser.")
    yield Document(text)


def text_of_html(html: str, source: Source) -> str:
    """The text of a page or of a fragment."""
    import lxml  # type: ignore[import-untyped]  # noqa: F401  # bs4 would raise no ImportError.
    from bs4 import BeautifulSoup

    # With a doctype, bs4 does not warn that a page looks like XML or like a file's name.
    page = BeautifulSoup(f"<!DOCTYPE html>{html}", "lxml")
    return _join_blocks(_render(page, source), "\n\n")


def _render(tag: "Tag", source: Source) -> str:
    from bs4.element import NavigableString, Tag

    if tag.name in _NOT_CONTENT or tag.get("role") in _MENU_ROLES:
        return ""
    if tag.name == "pre":
        for line_break in tag.find_all("br"):
            line_break.replace_with("\n")
        code = tag.get_text().strip("\n")
        return _block(f"```\n{code}\n```")
    # A table with others or with headings in it only lays the page out.
    if tag.name == "table" and tag.find(["table", "h1", "h2"]) is None:
        return _table(tag, source)
    pieces = []
    for child in tag.children:
        if isinstance(child, Tag):
            pieces.append(_render(child, source))
        elif type(child) is NavigableString:  # Comments and declarations are subclasses.
            pieces.append(_SPACE.sub(" ", child))
        else:
            pieces.append("")
    if tag.name in ("ol", "ul"):
        return _list(tag, pieces)
    return _marked(tag, "".join(pieces))


def _marked(tag: "Tag", text: str) -> str:
    """An element's text, with what the element itself adds."""
    if tag.name == "br":
        return "\n"
    if tag.name == "img":
        return f" {tag.get('alt', '')} "
    if tag.name == "input" and tag.get("type") == "checkbox":
        return "[x] " if tag.has_attr("checked") else "[ ] "
    if tag.name == "input" and tag.get("type", "text") in ("text", "number", "date"):
        return f" {tag.get('value', '')} "
    if tag.name in _HEADINGS and text.strip():
        return _block(f"{_HEADINGS[tag.name]} {_one_line(text)}")
    if tag.name in _MARKS and text.strip():
        return _MARKS[tag.name].format(text)
    return _block(text) if tag.name in _BLOCKS or tag.name == "title" else text


def _list(tag: "Tag", pieces: list[str]) -> str:
    """`pieces` has the text of each child."""
    from bs4.element import Tag

    step = -1 if tag.has_attr("reversed") else 1
    first = len(tag.find_all("li", recursive=False)) if step < 0 else 1
    lines, number = [], _number(tag, "start", first)
    for child, piece in zip(tag.children, pieces, strict=True):
        text = _join_blocks(piece, "\n").replace("\n", "\n   ")
        if isinstance(child, Tag) and child.name == "li":
            number = _number(child, "value", number)
            marker = f"{number}." if tag.name == "ol" else "-"
            number += step
        else:
            marker = "  "
        if text:
            lines.append(f"{marker} {text}")
    return _block("\n".join(lines))


def _table(table: "Tag", source: Source) -> str:
    """A line for each row, in paragraphs that each begin with the header."""
    rows = table.find_all("tr")
    header_size = max(1, sum(row.parent is not None and row.parent.name == "thead" for row in rows))
    lines = list(_lines(rows, source))
    header, groups, length = lines[:header_size], [lines[:header_size]], 0
    for line in filter(lambda line: line.strip(" |"), lines[header_size:]):
        if length > _ROWS_LENGTH > sum(map(len, header)):
            groups.append(list(header))
            length = 0
        groups[-1].append(line)
        length += len(line)
    for row in rows:  # What is left, such as a caption or a stray note, goes above the table.
        for cell in row.find_all(["td", "th"]):
            cell.extract()
    table.name = "div"
    return _render(table, source) + "".join(_block("\n".join(group)) for group in groups)


def _lines(rows: list["Tag"], source: Source) -> Iterator[str]:
    """A merged cell is repeated in each place that it covers, so that the columns line up."""
    from_above: dict[int, tuple[str, int]] = {}
    for number, row in enumerate(rows):
        cells = {column: cell for column, cell in from_above.items() if cell[1] > number}
        column = 0
        for cell in row.find_all(["td", "th"]):
            text, width = _one_line(_render(cell, source)), _number(cell, "colspan")
            width = min(max(width, 1), 1000)  # The standard's limit.
            source.count((width - 1) * _CELL_SIZE)
            for _ in range(width):
                while column in cells:
                    column += 1
                cells[column] = (text, number + _number(cell, "rowspan"))
        texts = [cells[i][0] if i in cells else "" for i in range(max(cells, default=-1) + 1)]
        source.count(sum(len(text) + _CELL_SIZE for text in texts))
        from_above = cells
        yield " | ".join(texts)


def _number(tag: "Tag", attribute: str, default: int = 1) -> int:
    value = str(tag.get(attribute, "")).strip()
    return int(value) if value.isdecimal() else default


def _block(text: str) -> str:
    return f"{_BREAK}{text}{_BREAK}"


def _join_blocks(text: str, separator: str) -> str:
    return separator.join(filter(None, map(str.strip, text.split(_BREAK))))


def _one_line(text: str) -> str:
    return _SPACE.sub(" ", _join_blocks(text, " "))
