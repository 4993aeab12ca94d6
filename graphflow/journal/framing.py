"""The bytes of a stored item: a checksum, then JSON. See docs/storage-format.md."""

import json
import sys
import zlib
from collections.abc import Mapping
from typing import Any

import pydantic_core

from graphflow.errors import StoreError, UnstorableValueError
from graphflow.journal.blobs import MIN_BLOB_LENGTH, LongTexts, detach_blobs
from graphflow.values.delta import to_text

FORMAT = 2
MAX_RECORD_BYTES = 64 * 1024 * 1024
"""The limit for an item without its blobs, and for each blob."""
MAX_BLOB_BYTES = 384 * 1024 * 1024
"""The limit for all the blobs of an item. PostgreSQL takes at most 1 GB in one statement."""
_MAX_DIGITS = sys.int_info.default_max_str_digits


def encode(
    item: Mapping[str, Any], position: int = 0, blobs: dict[str, bytes] | None = None
) -> bytes:
    """Encode an item. If `blobs` is given, its long texts are put there, to be stored with it.

    A record's checksum is seeded with its position in the journal, so a record that is missing
    makes the next one fail its check too.
    """
    return frame(item, to_json(item), position, blobs)


def to_json(item: Mapping[str, Any]) -> bytes:
    """The first half of `encode`, for a caller that chooses the shortest of several forms."""
    try:
        body = pydantic_core.to_json(item)
        if len(body) < _MAX_DIGITS or not _may_hold_huge_integer(body):
            return body
    except ValueError:
        pass  # The slower encoder also takes half a surrogate pair, and any depth.
    try:
        return to_text(item).encode("utf-8", "surrogatepass")
    except ValueError:
        raise _too_large(item, "holds an integer with more digits than Python writes") from None


def _may_hold_huge_integer(body: bytes) -> bool:
    """Pydantic writes one that `json.loads` refuses. Its digits fill one of these blocks."""
    size = _MAX_DIGITS // 2
    return any(body[at : at + size].isdigit() for at in range(0, len(body), size))


def frame(
    item: Mapping[str, Any], body: bytes, position: int, blobs: dict[str, bytes] | None
) -> bytes:
    """The second half of `encode`. `body` is the item's `to_json`."""
    largest, found = len(body), None
    if largest >= MIN_BLOB_LENGTH and blobs is not None:
        rest, found = detach_blobs(item)
        if found:
            body = to_json({**rest, "format": FORMAT})  # Format 1 would take the nulls for values.
            sizes = [len(data) for data in found.values()]
            if sum(sizes) > MAX_BLOB_BYTES:
                raise _too_large(item, f"has long texts of more than {MAX_BLOB_BYTES >> 20} MiB")
            largest = max(len(body), *sizes)
    if largest >= MAX_RECORD_BYTES:
        raise _too_large(item, f"takes more than a record's {MAX_RECORD_BYTES >> 20} MiB")
    if found and blobs is not None:
        blobs |= found
    return b"%08x%b" % (zlib.crc32(body, position), body)


def decode(stored: bytes, position: int = 0, *, where: str, texts: LongTexts | None = None) -> Any:
    """Decode an item. `where` names it in errors, as in "Record 3 of run 'a'".

    Without `texts`, each of its long texts is None.
    """
    if stored[:8] != b"%08x" % zlib.crc32(stored[8:], position):
        raise StoreError(f"{where} is damaged or missing. Restore the store from a backup.")
    item = parse(stored)
    if item.get("format", FORMAT) > FORMAT:
        raise StoreError(
            f"{where} has format {item['format']}, and this Graphflow reads up to {FORMAT}. "
            "Upgrade Graphflow."
        )
    if texts is not None and "blobs" in item:
        texts.attach(item, where)
    return item


def parse(stored: bytes) -> Any:
    """An item's JSON, with no check and without its long texts."""
    try:
        return pydantic_core.from_json(stored[8:])
    except ValueError:  # The slower decoder also takes half a surrogate pair, and any depth.
        return json.loads(stored[8:].decode("utf-8", "surrogatepass"))


def checksum_of(stored: bytes) -> str:
    """An encoded item's checksum, by which another item can refer to it."""
    return stored[:8].decode("latin-1")


def _too_large(item: Mapping[str, Any], reason: str) -> UnstorableValueError:
    place = f" of step {item['address']!r}" if "address" in item else ""
    return UnstorableValueError(
        f"A value{place} {reason}. Keep it in a file or an object store, and pass on its name."
    )
