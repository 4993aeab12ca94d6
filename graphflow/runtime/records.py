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
    body = to_text(record).encode("utf-8", "surrogatepass")
    if len(body) > MAX_RECORD_BYTES:
        raise UnstorableValueError(
            f"The value at {record.get('address', 'the start of the run')} takes "
            f"{len(body) >> 20} MiB, and a record may take {MAX_RECORD_BYTES >> 20} MiB. "
            "Keep it in a file or an object store, and pass on its name."
        )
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
