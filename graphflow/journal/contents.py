"""Finding the messages and texts that a journal holds already, so that none is stored again."""

from collections.abc import Iterator

from graphflow.journal.requests import Place
from graphflow.values.delta import Data

MIN_TEXT = 40
"""A shorter text takes little more room than a reference to it."""


def key_of(data: Data) -> int:
    """Stands for a message or a setup. Messages that differ only in id are equal."""
    if "id" in data:
        data = data.copy()
        del data["id"]
    return hash(repr(data))


class Contents:
    """The places of what has been stored, by hash, so that no text is kept in memory."""

    def __init__(self) -> None:
        self.items: dict[int, Place] = {}
        """Messages and setups, by `key_of`."""
        self._tools: dict[str, list[tuple[Data, tuple[int | str, ...]]]] = {}
        self._texts: dict[int, Place] = {}
        # By the hashes of each text's first and last MIN_TEXT characters. With these, `split` need
        # hash a whole stretch only if both its ends match.
        self._starts: set[int] = set()
        self._lengths_by_ending: dict[int, set[int]] = {}

    def add_all_in(self, data: Data, path: tuple[int | str, ...]) -> None:
        """Add the messages and the long texts anywhere in a stored value."""
        if isinstance(data, str):
            self.add_text(data, path)
        elif isinstance(data, dict):
            if "role" in data and isinstance(data.get("id", ""), str):
                is_whole_value = path[1:] == ("value",)
                self.items.setdefault(key_of(data), int(path[0]) if is_whole_value else path)
            for key, part in data.items():
                self.add_all_in(part, (*path, key))
        elif isinstance(data, list | tuple):
            for index, part in enumerate(data):
                self.add_all_in(part, (*path, index))

    def add_sent(self, data: Data, place: tuple[int | str, ...]) -> None:
        """Add an item of a "sent" record."""
        if "parameters" in data:
            self._tools.setdefault(data["name"], []).append((data, place))
            return
        self.items.setdefault(key_of(data), place)
        if isinstance(text := data.get("text"), str):
            self.add_text(text, (*place, "text"))

    def find_tool(self, data: Data) -> Place | None:
        """The place of a tool. Comparing a schema is quicker than taking its hash."""
        versions = self._tools.get(data["name"], ())
        return next((place for known, place in versions if known == data), None)

    def forget(self, position: int) -> None:
        """Drop all that is in the record at this position."""
        for versions in self._tools.values():
            versions[:] = [version for version in versions if version[1][0] != position]
        for places in (self.items, self._texts):
            for key, place in list(places.items()):
                if isinstance(place, tuple) and place[0] == position:
                    del places[key]

    def add_text(self, text: str, place: Place) -> None:
        """Add a text, if it is long."""
        if len(text) >= MIN_TEXT:
            self._texts.setdefault(hash(text), place)
            self._starts.add(hash(text[:MIN_TEXT]))
            self._lengths_by_ending.setdefault(hash(text[-MIN_TEXT:]), set()).add(len(text))

    def split(self, text: str) -> list[str | Place]:
        """A text as new pieces and the places of known ones.

        A known text is found where it ends a line, as in a quotation, a log or most templates.
        """
        pieces: list[str | Place] = []
        end = unsplit = len(text)
        while end >= MIN_TEXT:
            if found := next(self._ending_at(text, end), None):
                start, place = found
                pieces += text[end:unsplit], place
                end = unsplit = start
            else:
                end = text.rfind("\n", 0, end)
        pieces.append(text[:unsplit])
        return [piece for piece in reversed(pieces) if piece != ""]

    def _ending_at(self, text: str, end: int) -> Iterator[tuple[int, Place]]:
        """The start and the place of each known text that ends here, the longest first."""
        lengths = self._lengths_by_ending.get(hash(text[end - MIN_TEXT : end]), ())
        for start in sorted(end - length for length in lengths if length <= end):
            may_be_known = hash(text[start : start + MIN_TEXT]) in self._starts
            if may_be_known and (place := self._texts.get(hash(text[start:end]))) is not None:
                yield start, place
