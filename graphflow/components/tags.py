"""Tags: short texts by which an index finds documents by their metadata or origin, with no scan.

A tag is a digest, so a value of any type or size can be looked up in any database. Values that are
equal in Python, such as 1 and 1.0, have the same tag. PostgreSQL stores tags, so they must not
change.
"""

import hashlib
from collections.abc import Iterable, Mapping, Set
from contextlib import suppress
from dataclasses import fields, is_dataclass
from datetime import UTC, datetime
from decimal import Decimal
from fractions import Fraction
from numbers import Integral, Real
from typing import Any

from pydantic import BaseModel

from graphflow.errors import UnstorableValueError
from graphflow.messages.document import Document, origins_of
from graphflow.values.classes import name_of
from graphflow.values.codec import codec_for

_EPOCH = datetime.fromtimestamp(0, UTC)
_MAX_EXPONENT = 1000  # No float is beyond it, and to write such a number out could take minutes.


def tags_of(document: Document) -> list[str]:
    """The tags of a document's metadata, and of the documents that it is a chunk of."""
    tags = metadata_tags(document.metadata)
    for origin, version in origins_of(document).items():
        tags += _origin_tags(origin, version)
    return tags


def metadata_tags(metadata: Mapping[str, object]) -> list[str]:
    """A tag for each key with its value."""
    return [_tag("metadata", _normal(key), _normal(value)) for key, value in metadata.items()]


def version_tags(chunks: Iterable[Document], empty: Iterable[str]) -> dict[str, str]:
    """For the tag of each document that these chunks are from, the tag of their version of it.

    The documents whose ids are in `empty` get a version that no chunk has.
    """
    origins = dict.fromkeys(empty, "empty")
    origins |= {id: new for chunk in chunks for id, new in origins_of(chunk).items() if new}
    return dict(_origin_tags(*origin) for origin in origins.items())


def _origin_tags(id: str, version: str) -> tuple[str, str]:
    return _tag("origin", id), _tag("version", id, version)


def _tag(*parts: object) -> str:
    return hashlib.blake2b(ascii(parts).encode(), digest_size=16).hexdigest()


def _normal(value: Any) -> object:
    """Plain data that is written the same for equal values, and differently for others."""
    match value:
        case None:
            return None
        case str():
            return str.__str__(value)  # The text itself, also of an enum's member.
        case Integral():
            return int(value)
        case Decimal() if abs(value.adjusted()) > _MAX_EXPONENT:
            return "decimal", str(value)
        case Real() | Decimal():
            with suppress(ValueError, OverflowError):  # It is not finite.
                ratio = Fraction(value if isinstance(value, Decimal | Fraction) else float(value))
                return ratio.numerator if ratio.denominator == 1 else ("ratio", str(ratio))
            return "float", str(float(value))
        case list():
            return [*map(_normal, value)]
        case tuple():
            return "tuple", *map(_normal, value)
        case Set():
            return "set", *sorted(ascii(_normal(item)) for item in value)
        case Mapping():
            return "dict", *sorted(ascii(_normal(pair)) for pair in value.items())
        case datetime() if value.utcoffset() is not None:
            return "instant", str(value - _EPOCH)
        case _ if type(value).__module__ == "numpy":  # Its bool is no Integral.
            return _normal(value.tolist())
        case BaseModel():
            return "record", name_of(type(value)), _normal(dict(value))
        case _ if is_dataclass(value) and not isinstance(value, type):
            compared = {f.name: getattr(value, f.name) for f in fields(value) if f.compare}
            return "record", name_of(type(value)), _normal(compared)
    try:
        return "object", _normal(codec_for(Any).dump(value))
    except UnstorableValueError:  # It is a filter's value, which no stored document can have.
        return ("unstorable",)
