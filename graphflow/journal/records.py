"""The stored form of a journal record: a checksum, then JSON. See docs/storage-format.md."""

import json
import sys
import zlib
from typing import Any

from pydantic_core import PydanticSerializationError, to_json

from graphflow.errors import StoreError, UnstorableValueError
from graphflow.values.delta import to_text

FORMAT = 1
MAX_RECORD_BYTES = 64 * 1024 * 1024
_MAX_DIGITS = sys.int_info.default_max_str_digits
_AS_ZEROS = bytes.maketrans(b"123456789", b"0" * 9)

Record = dict[str, Any]


def encode(record: Record, position: int = 0) -> bytes:
    """Encode a record. The checksum starts from its position, so a lost neighbour shows too."""
    try:
        body = _body_of(record)
    except ValueError:
        raise _too_large(record, "holds an integer with more digits than Python writes") from None
    if len(body) > MAX_RECORD_BYTES:
        raise _too_large(record, f"takes more than a record's {MAX_RECORD_BYTES >> 20} MiB")
    return b"%08x%b" % (zlib.crc32(body, position), body)


def _body_of(record: Record) -> bytes:
    """pydantic is quicker than json, but refuses lone surrogates and writes unreadable integers."""
    try:
        body = to_json(record)
        if len(body) < _MAX_DIGITS or b"0" * _MAX_DIGITS not in body.translate(_AS_ZEROS):
            return body
    except PydanticSerializationError:
        pass
    return to_text(record).encode("utf-8", "surrogatepass")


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
