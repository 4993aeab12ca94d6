"""The stored form of a stream's chunks, which says how to split the joined value again.

It is a list with an entry for each chunk:

    a number    that many further characters, bytes or items of the value. For a message, the
                chunk before, with that many further characters of the text
    null        the value itself
    [data]      the chunk in full
"""

import json
import zlib
from base64 import b64decode, b64encode
from dataclasses import fields, replace
from itertools import groupby
from operator import attrgetter
from typing import Any

from graphflow.messages.chunks import CONCATS
from graphflow.messages.message import Message
from graphflow.values.codec import Codec
from graphflow.values.delta import Data, to_text
from graphflow.values.parts import same

_WORTH_COMPRESSING = 256  # characters
_text_of = attrgetter("text")
_all_but_text = attrgetter(*(field.name for field in fields(Message) if field.name != "text"))


def dump_chunks(chunks: list[Any], value: Any, codec: Codec) -> Data:
    """The data from which `load_chunks` gets the chunks back, given their joined `value`."""
    if len(chunks) == 1 and same(chunks[0], value):
        return [None]
    cls = type(value)
    if set(map(type, chunks)) == {cls}:
        if cls in (str, bytes, list) and same(CONCATS[cls](chunks), value):
            return pack(list(map(len, chunks)))
        if cls is Message and "".join(map(_text_of, chunks)) == value.text:
            return pack(_message_entries(chunks, codec))
    return pack([[codec.dump(chunk, "a chunk")] for chunk in chunks])


def load_chunks(data: Data, value: Any, codec: Codec) -> list[Any]:
    """The chunks that `value` was joined from. Raises ValueError if they no longer fit `codec`."""
    chunks: list[Any] = []
    start = 0
    for entry in unpack(data):
        if entry is None:
            chunk = value
        elif isinstance(entry, list):
            chunk = codec.load(entry[0])
            start += len(chunk.text) if type(chunk) is Message else 0
        elif type(value) is Message:
            chunk = replace(chunks[-1], text=value.text[start : start + entry])
        else:
            chunk = value[start : start + entry]
        chunks.append(chunk)
        start += entry if isinstance(entry, int) else 0
    return chunks


def pack(entries: list[Data]) -> Data:
    """A list as it is or, if it is long, compressed. A stream's entries are much alike."""
    text = to_text(entries)
    if len(text) < _WORTH_COMPRESSING:
        return entries
    return b64encode(zlib.compress(text.encode("utf-8", "surrogatepass"), 1)).decode()


def unpack(data: Data) -> list[Data]:
    """The list that `pack` was given."""
    if isinstance(data, list):
        return data
    entries: list[Data] = json.loads(
        zlib.decompress(b64decode(data)).decode("utf-8", "surrogatepass")
    )
    return entries


def _message_entries(chunks: list[Message], codec: Codec) -> list[Data]:
    entries: list[Data] = []
    for _, alike in groupby(chunks, _all_but_text):
        entries.append([codec.dump(next(alike), "a chunk")])
        entries += map(len, map(_text_of, alike))  # noqa: B031 (it goes on after the first)
    return entries
