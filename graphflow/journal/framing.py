"""The bytes of a stored item: a checksum, then JSON. See docs/storage-format.md."""

import json
import zlib
from collections.abc import Mapping
from typing import Any

from graphflow.errors import StoreError, UnstorableValueError
from graphflow.values.delta import to_text

FORMAT = 2
MAX_RECORD_BYTES = 64 * 1024 * 1024


def encode(item: Mapping[str, Any], position: int = 0) -> bytes:
    """Encode an item.

    A record's checksum is seeded with its position in the journal, so a record that is missing
    makes the next one fail its check too.
    """
    try:
        body = to_text(item).encode("utf-8", "surrogatepass")
    except ValueError:
        raise _too_large(item, "holds an integer with more digits than Python writes") from None
    if len(body) > MAX_RECORD_BYTES:
        raise _too_large(item, f"takes more than a record's {MAX_RECORD_BYTES >> 20} MiB")
    return b"%08x%b" % (zlib.crc32(body, position), body)


def decode(stored: bytes, position: int = 0, *, where: str) -> Any:
    """Decode an item. `where` names it in errors, as in "Record 3 of run 'a'"."""
    body = stored[8:]
    if stored[:8] != b"%08x" % zlib.crc32(body, position):
        raise StoreError(f"{where} is damaged or missing. Restore the store from a backup.")
    item = json.loads(body.decode("utf-8", "surrogatepass"))
    if item.get("format", FORMAT) > FORMAT:
        raise StoreError(
            f"{where} has format {item['format']}, and this Graphflow reads up to {FORMAT}. "
            "Upgrade Graphflow."
        )
    return item


def checksum_of(stored: bytes) -> str:
    """An encoded item's checksum, by which another item can refer to it."""
    return stored[:8].decode("latin-1")


def _too_large(item: Mapping[str, Any], reason: str) -> UnstorableValueError:
    place = f" of step {item['address']!r}" if "address" in item else ""
    return UnstorableValueError(
        f"A value{place} {reason}. Keep it in a file or an object store, and pass on its name."
    )
