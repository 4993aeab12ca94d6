"""The stored form of a journal record: a checksum, then JSON. See docs/storage-format.md."""

import json
import zlib
from typing import Any

from graphflow.errors import StoreError, UnstorableValueError
from graphflow.values.delta import to_text

FORMAT = 1
MAX_RECORD_BYTES = 64 * 1024 * 1024

Record = dict[str, Any]


def encode(record: Record, position: int = 0) -> bytes:
    """Encode a record. The checksum starts from its position, so a lost neighbour shows too."""
    try:
        body = to_text(record).encode("utf-8", "surrogatepass")
    except ValueError:
        raise _too_large(record, "holds an integer with more digits than Python writes") from None
    if len(body) > MAX_RECORD_BYTES:
        raise _too_large(record, f"takes more than a record's {MAX_RECORD_BYTES >> 20} MiB")
    return b"%08x%b" % (zlib.crc32(body, position), body)


def decode(stored: bytes, position: int = 0, *, where: str) -> Record:
    """Decode a record, which `where` names for the user."""
    if stored[:8] != b"%08x" % zlib.crc32(stored[8:], position):
        raise StoreError(f"{where} is damaged or missing. Restore the store from a backup.")
    record: Record = json.loads(stored[8:])
    if record.get("format", FORMAT) > FORMAT:
        raise StoreError(
            f"{where} has format {record['format']}, and this Graphflow reads up to {FORMAT}. "
            "Upgrade Graphflow."
        )
    return record


def _too_large(record: Record, reason: str) -> UnstorableValueError:
    place = f" of step {record['address']!r}" if "address" in record else ""
    return UnstorableValueError(
        f"A value{place} {reason}. Keep it in a file or an object store, and pass on its name."
    )
