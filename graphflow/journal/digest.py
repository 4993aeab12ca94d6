"""The digest of a step's input, by which a stored result is matched to the same input again.

The digest is stored, so the form that is hashed here is part of the storage format. It has to be
the same in every process, and the same for a value and for its copy from the journal.
"""

import dataclasses
import hashlib
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence, Set
from contextlib import suppress
from datetime import datetime, time
from enum import Enum
from typing import Any

from pydantic import BaseModel, Secret, SecretBytes, SecretStr
from pydantic_core import to_jsonable_python

from graphflow.values.classes import name_of
from graphflow.values.copying import is_resource
from graphflow.values.delta import Data, to_text

_MAX_DEPTH = 100
_NO_PART = ["no part"]


def digest_input(value: Any, salt: str, *, deps: object = None, blanks: Iterable[str] = ()) -> str:
    """64 bits that stand for the data in a value. `deps`, clients and secrets are no part of it.

    The salt is the run's, so the digests of one run tell nothing about another's inputs.
    The texts in `blanks` count as alike wherever they occur.
    A class can say what of it counts, by returning that from a `__step_input__` method.
    """
    text = to_text(_canonical(value, () if deps is None else (id(deps),)))
    for blank in blanks:
        text = text.replace(blank, "\0")
    data = text.encode("utf-8", "surrogatepass")
    return hashlib.blake2b(data, digest_size=8, key=salt.encode()).hexdigest()


def _canonical(value: Any, skipped: tuple[int, ...]) -> Data:
    """Each list starts with a tag, so values of different kinds never share a form."""
    cls = type(value)
    if cls is str or cls is bool or cls is float or value is None:
        return value
    if cls is int:
        return value if value.bit_length() < 64 else ["int", hex(value)]
    if id(value) in skipped or len(skipped) > _MAX_DEPTH:
        return _NO_PART
    skipped = (*skipped, id(value))  # It may contain itself.
    if (own_rule := getattr(cls, "__step_input__", None)) is not None:
        return ["own", _canonical(own_rule(value), skipped)]
    if isinstance(value, Enum):
        return ["enum", name_of(cls), _canonical(value.value, skipped)]
    if isinstance(value, BaseModel) or dataclasses.is_dataclass(cls):
        return ["record", name_of(cls), _entries(dict(_fields_of(value)), skipped)]
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, bytes | bytearray | memoryview):
        return ["bytes", hashlib.sha256(bytes(value)).hexdigest()]
    if isinstance(value, Mapping):
        return ["dict", _entries(value, skipped)]
    if isinstance(value, Set):
        return ["set", sorted(to_text(_canonical(item, skipped)) for item in value)]
    if isinstance(value, Sequence):
        return ["list", [_canonical(item, skipped) for item in value]]
    return _canonical_object(value, skipped)


def _entries(mapping: Mapping[Any, Any], skipped: tuple[int, ...]) -> Data:
    """Sorted, since a dict that was filled from a set has another order in each process."""
    pairs = [
        (to_text(_canonical(key, skipped)), _canonical(item, skipped))
        for key, item in mapping.items()
    ]
    return sorted((pair for pair in pairs if pair[1] is not _NO_PART), key=lambda pair: pair[0])


def _fields_of(record: Any) -> Iterator[tuple[str, Any]]:
    """The fields that are not left at their defaults, so that a class may gain a field with one."""
    fields: Mapping[str, Any]
    given: Set[str] | None = None
    if isinstance(record, BaseModel):
        fields, given = type(record).model_fields, record.model_fields_set
        yield from (record.__pydantic_extra__ or {}).items()
    else:
        fields = {field.name: field for field in dataclasses.fields(record)}
    for name, field in fields.items():
        value, default = getattr(record, name, None), field.default
        if field.default_factory in (list, dict, set):
            default = field.default_factory()
        is_default = type(value) is type(default) and (value == default) is True
        if given is not None:
            # A stored model keeps the default that it had, though a deploy may have changed that.
            is_static = field.default_factory is None and isinstance(value, Hashable)
            is_default = name not in given and (is_default or is_static)
        if not is_default:
            yield name, value


def _canonical_object(value: Any, skipped: tuple[int, ...]) -> Data:
    if isinstance(value, Secret | SecretStr | SecretBytes | Iterator):
        return _NO_PART
    if isinstance(value, datetime | time):
        return ["time", value.isoformat(), getattr(value.tzinfo, "key", None)]
    if hasattr(type(value), "__array__"):  # numpy's protocol, which pandas and torch have too.
        return _canonical(value.__array__().tolist(), skipped)
    with suppress(Exception):  # pydantic knows Decimal, UUID, Path and their like, and else raises.
        return ["value", to_jsonable_python(value)]
    if is_resource(value) and not hasattr(type(value), "__get_pydantic_core_schema__"):
        return _NO_PART
    slots = (slot for cls in type(value).__mro__ for slot in getattr(cls, "__slots__", ()))
    names = {*getattr(value, "__dict__", ()), *slots} - {"__dict__", "__weakref__"}
    return ["object", _entries({name: getattr(value, name, None) for name in names}, skipped)]
