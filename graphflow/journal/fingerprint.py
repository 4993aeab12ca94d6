"""A CRC-32 of plain data. Runs store these, so the way it is computed must not change.

`check(rerun=True)` compares that of a model's instruction and tools. It is not what matches a
stored step to its input on a resume: `graphflow.journal.digest` does that.
"""

import dataclasses
import json
import zlib
from typing import Any

from pydantic import BaseModel

from graphflow.messages.message import Message


def fingerprint(value: Any) -> int:
    """Hash the data in a value. Clients and other objects count for nothing."""
    try:
        return zlib.crc32(_to_text(value).encode())
    except (ValueError, RecursionError):  # It contains itself.
        return 0


def _data_in(value: Any) -> Any:
    if isinstance(value, Message):  # Its ids are new in every process.
        return [value.role, value.text]
    if isinstance(value, BaseModel):
        return dict(value)
    if dataclasses.is_dataclass(value):
        return [getattr(value, field.name, None) for field in dataclasses.fields(value)]
    return None


_to_text = json.JSONEncoder(default=_data_in, skipkeys=True).encode
