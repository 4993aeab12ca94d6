"""Long texts, such as attachments, which are stored once and referred to by their digests.

An item that has any begins with the field "blobs". That maps each digest to the paths at which the
text belongs, and those places hold null. Since no value is marked, none can be mistaken for a
reference, and an item with no long text is stored and read as if there were no blobs.
"""

import hashlib
import json
from collections.abc import Awaitable, Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, Protocol

from graphflow.errors import StoreError
from graphflow.values.delta import Data

MIN_BLOB_LENGTH = 16 * 1024
"""A shorter text is not worth a row of its own, and a further call to read it."""

Blobs = Mapping[str, bytes]
"""Large values by their digests. One digest always stands for the same bytes."""

_Path = tuple[str | int, ...]


class BlobSource(Protocol):
    """Something that holds blobs, such as a store."""

    async def blobs(self, digests: Collection[str]) -> dict[str, bytes]:
        """Return those of the blobs that it has."""


def detach_blobs(item: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, bytes]]:
    """Return an item without its long texts, and those as blobs. `item` is left alone."""
    paths: dict[str, list[_Path]] = {}
    blobs: dict[str, bytes] = {}
    rest = dict(item)
    copies = {id(rest)}
    for path, text in _long_texts(item):
        data = _to_bytes(text)
        blobs[digest := _digest_of(data)] = data
        paths.setdefault(digest, []).append(path)
        parent: Data = rest
        for key in path[:-1]:
            if id(child := parent[key]) not in copies:
                child = parent[key] = dict(child) if isinstance(child, dict) else list(child)
                copies.add(id(child))
            parent = child
        parent[path[-1]] = None
    return {"blobs": paths, **rest}, blobs


def has_blobs(stored: bytes) -> bool:
    """Whether an encoded item refers to any."""
    return stored.startswith(b'{"blobs":', 8)


def digests_in(items: Iterable[bytes]) -> set[str]:
    """The digests that these encoded items refer to."""
    digests: set[str] = set()
    for stored in filter(has_blobs, items):
        with suppress(ValueError):  # It is damaged, which decoding it will report.
            digests.update(json.loads(stored[8:])["blobs"])
    return digests


async def with_blobs(
    source: BlobSource, items: Sequence[bytes], read_again: Callable[[], Awaitable[list[bytes]]]
) -> tuple[Sequence[bytes], Blobs]:
    """Return encoded items with what they refer to. If that is nothing, `source` is not called."""
    while digests := digests_in(items):
        blobs = await source.blobs(digests)
        # A blob is also missing if the items were deleted just now, and that is no damage.
        if len(blobs) == len(digests) or (again := await read_again())[: len(items)] == [*items]:
            return items, blobs
        items = again
    return items, {}


class LongTexts:
    """Puts fetched blobs back into their items. Each is checked once, and its text is shared."""

    def __init__(self, blobs: Blobs | None = None) -> None:
        self._unchecked = dict(blobs or ())
        self._texts: dict[str, str] = {}

    def attach(self, item: dict[str, Any], where: str) -> None:
        """Make a decoded item whole. `where` names it in errors."""
        for digest, paths in item.pop("blobs").items():
            text = self._text_of(digest, where)
            for *path, last in paths:
                parent = item
                for key in path:
                    parent = parent[key]
                parent[last] = text

    def digests(self) -> Collection[str]:
        """The digests of all the texts that it has attached."""
        return self._texts.keys()

    def blobs_of(self, items: Iterable[bytes]) -> Blobs:
        """The blobs of some of the items that it has made whole, to store them anew."""
        return {digest: _to_bytes(self._texts[digest]) for digest in digests_in(items)}

    def _text_of(self, digest: str, where: str) -> str:
        if digest not in self._texts:
            data = self._unchecked.pop(digest, None)
            if data is None or _digest_of(data) != digest:
                raise StoreError(
                    f"{where} refers to the large value {digest}, which is "
                    f"{'missing' if data is None else 'damaged'}. Restore the store from a backup."
                )
            self._texts[digest] = data.decode("utf-8", "surrogatepass")
        return self._texts[digest]


def _long_texts(item: Mapping[str, Any]) -> Iterator[tuple[_Path, str]]:
    containers: list[tuple[_Path, Data]] = [((), item)]
    while containers:
        path, container = containers.pop()
        is_list = isinstance(container, list | tuple)
        for key, value in enumerate(container) if is_list else container.items():
            if not (is_list or isinstance(key, str)):
                continue  # JSON turns the key into text, so a path with it would lead nowhere.
            if isinstance(value, str):
                if len(value) >= MIN_BLOB_LENGTH:
                    yield (*path, key), value
            elif isinstance(value, dict | list | tuple):
                containers.append(((*path, key), value))


def _to_bytes(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")


def _digest_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
