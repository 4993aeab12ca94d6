"""Reading JSON as it arrives, as changes to a partial value.

Each character is read once and sent at most once. To parse or send the whole value for each chunk
would take time and bytes that grow with the square of its length.
"""

import json
import re
from dataclasses import dataclass
from typing import Any, NamedTuple

from graphflow.values.schema_parts import SchemaPart

Path = tuple[str | int, ...]

_TOKEN = re.compile(r'[\[\]{}"]|[^\s,:\[\]{}"]+')
_STRING_BODY = re.compile(r'(?:[^"\\]+|\\u[0-9a-fA-F]{4}|\\[^u])*+')
_ESCAPE_LENGTH = len(r"\u0000")
_MAX_LITERAL = 400
_MAX_PATH = 500
"""Each change repeats its path, so parts whose path has more characters are not streamed."""


class Change(NamedTuple):
    """Put `value` at `path`, or `append` it to the text there."""

    path: Path
    value: Any
    append: bool = False


class _Place(NamedTuple):
    path: Path
    part: SchemaPart
    length: int = 0


@dataclass(slots=True)
class _Container:
    """An object or an array that is still open."""

    is_object: bool
    place: _Place | None
    """None if it is not shown."""
    unsent: Any = None
    """Its value, during the chunk that opened it. What else that chunk brings goes in there."""
    key: str | None = None
    count: int = 0


class PartialJson:
    """Reads one JSON value. It shows only what `part` describes, and nothing that is `writeOnly`.

    It stops at what it cannot read. With `within`, the value is that member of an outer object.
    """

    def __init__(self, part: SchemaPart, *, within: str | None = None) -> None:
        self._part, self._within = part, within
        self._open: list[_Container] = []
        self._rest, self._has_ended = "", False
        self._in_string = False
        self._key: list[str] | None = None
        """The pieces of the string that is being read, if that is a key."""
        self._text: _Place | None = None
        """The place of that string, if it is a value that is shown."""
        self._changes: list[Change] = []
        self._opened: list[_Container] = []

    def feed(self, chunk: str) -> list[Change]:
        """The changes that the next chunk of text makes."""
        text, self._rest, at = self._rest + chunk, "", 0
        try:
            while at < len(text) and not self._has_ended:
                read = self._read_string if self._in_string else self._read_token
                at = read(text, at)
        except ValueError:
            self._has_ended = True
        for container in self._opened:
            container.unsent = None
        changes, self._changes, self._opened = self._changes, [], []
        return changes

    def _read_token(self, text: str, at: int) -> int:
        if (found := _TOKEN.search(text, at)) is None:
            return len(text)
        token = found[0]
        if token == '"':
            is_key = self._open and self._open[-1].is_object and self._open[-1].key is None
            self._key = [] if is_key else None
            return self._read_string(text, found.end())
        if token in ("{", "["):
            value: Any = {} if token == "{" else []
            place = self._put(value, "object" if token == "{" else "array")
            self._open.append(container := _Container(token == "{", place, value))
            self._opened.append(container)
        elif token in ("}", "]"):
            del self._open[-1:]
            self._has_ended = not self._open
        elif len(token) > _MAX_LITERAL:
            raise ValueError("too long for a number")
        elif found.end() == len(text):  # 12 may yet become 1250.
            self._rest = token
        else:
            json.dumps(value := json.loads(token), allow_nan=False)
            self._put(value, None)
        return found.end()

    def _read_string(self, text: str, at: int) -> int:
        body = _STRING_BODY.match(text, at)
        assert body is not None
        end, piece = body.end(), json.loads(f'"{body[0]}"', strict=False)
        is_closed = text.startswith('"', end)
        if not is_closed:
            if len(text) - end >= _ESCAPE_LENGTH:
                raise ValueError("not an escape")
            if "\ud800" <= piece[-1:] <= "\udbff" and body[0][-1].isascii():  # Half of a pair.
                end, piece = end - _ESCAPE_LENGTH, piece[:-1]
            self._rest = text[end:]
        piece = piece.encode(errors="replace").decode()
        if self._key is not None:
            self._key.append(piece)
            if is_closed:
                self._open[-1].key = "".join(self._key)
        elif not self._in_string:
            self._text = self._put(piece, "string")
        elif self._text is not None and piece:
            self._changes.append(Change(self._text.path, piece, append=True))
        self._in_string = not is_closed
        return end + 1 if is_closed else len(text)

    def _put(self, value: Any, json_type: str | None) -> _Place | None:
        """Put a value in the next place. Return that place, if it is shown."""
        if not self._open and self._within is not None:
            return None
        parent = self._open[-1] if self._open else None
        place = self._next_place(parent) if parent else _Place((), self._part)
        if place is None:
            return None
        part = place.part
        is_shown = part.takes(json_type) if json_type else bool(part.choices)
        if not is_shown or part.is_write_only or place.length > _MAX_PATH:
            if place.path and parent and not parent.is_object:  # Later items keep their index.
                self._send(parent, place.path, None)
            return None
        self._send(parent, place.path, value)
        return place

    def _next_place(self, parent: _Container) -> _Place | None:
        key, index = parent.key, parent.count
        parent.key, parent.count = None, index + 1
        if parent.is_object and key is None:
            raise ValueError("a value without a key")
        if self._within is not None and len(self._open) == 1:
            return _Place((), self._part) if key == self._within else None
        if parent.place is None:
            return None
        path, part, length = parent.place
        if key is None:
            return _Place((*path, index), part.item(index), length + 8)
        return _Place((*path, key), part.member(key), length + 8 + len(key))

    def _send(self, parent: _Container | None, path: Path, value: Any) -> None:
        if parent is None or parent.unsent is None or not path:
            self._changes.append(Change(path, value))
        elif parent.is_object:
            parent.unsent[path[-1]] = value
        else:
            parent.unsent.append(value)
