"""Editing a Word file's XML, so that mammoth's HTML shows what Word shows.

mammoth keeps hidden text, drops the text in some wrappers, and numbers each run of list items
from 1. In the paths here, `{*}` stands for the namespace, of which Word has two.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from xml.etree.ElementTree import Element

# Tags that mammoth does not know, each with one that it knows and that has the same effect on text.
_SUBSTITUTES = {
    "dstrike": "strike",
    **dict.fromkeys(("fldSimple", "dir", "bdo", "ruby", "rubyBase"), "smartTag"),
}
_MAX_STYLE_DEPTH = 20  # A style may be based on itself.
# A list item's number gets through mammoth as the name of a bookmark.
_BOOKMARK = "list-number-"
_NUMBERED_ITEM = re.compile(rf'<li><a id="{_BOOKMARK}(\d+)"></a>')


class WordEditor:
    """Edits the parts of one file, whose `styles.xml` and `numbering.xml` it is given."""

    def __init__(self, styles: Element, numbering: Element) -> None:
        self._styles = {_attribute(style, "styleId"): style for style in styles.findall("{*}style")}
        self._counters = _ListCounters(numbering)

    def edit(self, element: Element, paragraph_style: str | None = None) -> None:
        """Edit an element and all within it."""
        namespace, _, name = element.tag.rpartition("}")
        if name == "AlternateContent" and element.find("{*}Fallback") is not None:
            element[:] = element.findall("{*}Fallback")  # The other choices repeat its content.
        elif name == "p":
            paragraph_style = _value(element, "{*}pPr/{*}pStyle")
            if (number := self._list_number(element, paragraph_style)) is not None:
                bookmark = {f"{namespace}}}name": f"{_BOOKMARK}{number}"}
                element.insert(0, Element(f"{namespace}}}bookmarkStart", bookmark))
        elif name == "r":
            if self._is_hidden(element, _value(element, "{*}rPr/{*}rStyle"), paragraph_style):
                element.clear()
        elif name in _SUBSTITUTES:
            element.tag = f"{namespace}}}{_SUBSTITUTES[name]}"
        for child in element:
            self.edit(child, paragraph_style)

    def _list_number(self, paragraph: Element, style: str | None) -> int | None:
        """Count a paragraph, if it is a list item that Word shows."""
        list_id = self._setting("{*}pPr/{*}numPr/{*}numId", paragraph, style)
        if list_id is None:
            return None
        mark = paragraph.find("{*}pPr")  # It also has the formatting of the paragraph's end mark.
        if mark is not None and (
            self._is_hidden(mark, style)
            or any(mark.findall(path) for path in ("{*}rPr/{*}del", "{*}rPr/{*}moveFrom"))
        ):
            return None
        level = self._setting("{*}pPr/{*}numPr/{*}ilvl", paragraph, style)
        return self._counters.next_number(list_id, int(level or 0))

    def _is_hidden(self, element: Element, *styles: str | None) -> bool:
        return self._setting("{*}rPr/{*}vanish", element, *styles) in ("", "1", "true", "on")

    def _setting(self, path: str, element: Element, *styles: str | None) -> str | None:
        """The element's own value, or else that of the first style that has one."""
        holders = [element, *(base for style in styles for base in self._lineage(style))]
        return next((v for holder in holders if (v := _value(holder, path)) is not None), None)

    def _lineage(self, style_id: str | None) -> Iterator[Element]:
        """A style and those that it is based on."""
        for _ in range(_MAX_STYLE_DEPTH):
            if style_id is None or style_id not in self._styles:
                return
            yield (style := self._styles[style_id])
            style_id = _value(style, "{*}basedOn")


def with_list_numbers(html: str) -> str:
    """mammoth's HTML, with the numbers that a `WordEditor` gave the list items."""
    return _NUMBERED_ITEM.sub(r'<li value="\1">', html)


class _ListCounters:
    """Lists with the same definition share their counters, unless one says that it restarts."""

    def __init__(self, numbering: Element) -> None:
        lists = {_attribute(num, "numId"): num for num in numbering.findall("{*}num")}
        self._definitions = {id: _value(num, "{*}abstractNumId") for id, num in lists.items()}
        self._restarts = {
            (id, int(_attribute(level, "ilvl") or 0)): int(start)
            for id, num in lists.items()
            for level in num.findall("{*}lvlOverride")
            if (start := _value(level, "{*}startOverride"))
        }
        self._starts = {
            (_attribute(definition, "abstractNumId"), int(_attribute(level, "ilvl") or 0)): int(
                start
            )
            for definition in numbering.findall("{*}abstractNum")
            for level in definition.findall("{*}lvl")
            if (start := _value(level, "{*}start"))
        }
        self._last: defaultdict[str, dict[int, int]] = defaultdict(dict)
        """The last number at each level, by definition."""

    def next_number(self, list_id: str, level: int) -> int:
        """The number of the next item. The levels below it start again."""
        definition = self._definitions.get(list_id) or ""
        last = self._last[definition]
        number = last[level] + 1 if level in last else self._starts.get((definition, level), 1)
        last[level] = self._restarts.pop((list_id, level), number)
        self._last[definition] = {other: n for other, n in last.items() if other <= level}
        return last[level]


def _value(element: Element, path: str) -> str | None:
    """The `val` of the element at a path. It is "" if it has none, and None if there is none."""
    found = element.find(path)
    return None if found is None else _attribute(found, "val")


def _attribute(element: Element, name: str) -> str:
    return element.get(f"{element.tag.rpartition('}')[0]}}}{name}", "")
