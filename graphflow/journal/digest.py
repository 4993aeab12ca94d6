"""The digest of a step's input, by which a stored result is matched to the same input again.

The digest is stored, so the form that is hashed here is part of the storage format. It has to be
the same in every process, and the same for a value and for its copy from the journal. The sample in
tests/data/format-2.db has a step for each form.
"""

import dataclasses
import hashlib
import marshal
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence, Set, ValuesView
from contextlib import suppress
from datetime import datetime, time
from enum import Enum
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from graphflow.journal.traits import plain_parts
from graphflow.values.classes import name_of
from graphflow.values.copying import entries_of, is_resource
from graphflow.values.parts import secret_classes

_MAX_DEPTH = 100
_LONG = 100
"""A form of more characters is hashed. A container of more items has its form cached."""
_NO_PART = "_"
"""The form of what does not count as input, such as a client or a secret."""
_CONTAINERS = frozenset({list, tuple, dict, set, frozenset})
_LABELS = ("columns", "index", "name")
"""What a table or a series has besides its array."""


def digest_input(
    value: Any,
    salt: str,
    *,
    names: Mapping[int, str],
    blanks: Sequence[str],
    known: dict[bytes, str],
    left_out: list[Any] | None = None,
) -> str:
    """64 bits that stand for the data in a value. Clients and secrets are no part of it.

    A class can say what of it counts, by returning that from a `__step_input__` method.

    Args:
        salt: The run's, so that the digests of one run tell nothing about another's inputs.
        names: By id, the objects that count by a name and not by their contents: those in `deps`.
        blanks: Texts to blank out wherever they occur, such as idempotency keys, which a fork
            changes.
        known: Where the forms of large containers are kept from one call to the next.
        left_out: Gets the objects that are taken for clients.
    """
    forms = _Forms(names, blanks, known)
    form = forms.of(value)
    if left_out is not None:
        left_out += forms.left_out
    return hashlib.blake2b(form.encode(), digest_size=8, key=salt.encode()).hexdigest()


class _Forms:
    """Writes values as ASCII text. Each kind has its own tag, so no two kinds share a form."""

    def __init__(
        self, names: Mapping[int, str], blanks: Sequence[str], known: dict[bytes, str]
    ) -> None:
        self._names, self._blanks, self._known = names, blanks, known
        self._seen: dict[int, tuple[str, object]] = {}
        """Forms by id. Each is kept with its object, so that no other object takes that id."""
        self._depth = 0
        self.left_out: list[Any] = []

    def of(self, value: Any) -> str:
        cls = type(value)
        if cls is str:
            return self._text(value)
        if cls is int:
            return hex(value)
        if cls is bool or cls is float or value is None:
            return repr(value)
        if (key := id(value)) in self._seen:
            return self._seen[key][0]
        if key in self._names:
            return f"named{self._names[key]!a}"
        if self._depth > _MAX_DEPTH:
            return _NO_PART
        if (
            cls is list or cls is dict
        ) and not value:  # Most calls have no keywords and no closure.
            return "list()" if cls is list else "dict()"
        self._seen[key] = _NO_PART, value  # It may contain itself.
        self._depth += 1
        if cls in _CONTAINERS and len(value) > _LONG:
            form = self._remembered(value)
        elif cls is list:  # Each call's input is one, with another for its arguments.
            form = _joined("list", [self.of(item) for item in value])
        else:
            form = self._composite(value)
        self._depth -= 1
        self._seen[key] = form, value
        return form

    def _text(self, text: str) -> str:
        for blank in self._blanks:
            text = text.replace(blank, "\0")
        if len(text) > _LONG:
            return f"text{_hash(text.encode('utf-8', 'surrogatepass'))}"
        return ascii(text)

    def _remembered(self, container: Any) -> str:
        """A loop may give one table to every step. marshal tells quickly that it is unchanged."""
        try:
            key = hashlib.sha256(marshal.dumps(container)).digest()
        except ValueError:  # It holds more than built-in types.
            return self._composite(container)
        if key not in self._known:
            self._known[key] = self._composite(container)
        return self._known[key]

    def _composite(self, value: Any) -> str:
        cls = type(value)
        if cls is dict:
            return self._entries("dict", value.items())
        if cls is list or cls is tuple:
            return _joined("list", map(self.of, value))
        if (own_rule := getattr(cls, "__step_input__", None)) is not None:
            return _joined("own", [self.of(own_rule(value))])
        if isinstance(value, Enum):
            return _joined(f"enum{name_of(cls)!a}", [self.of(value.value)])
        if dataclasses.is_dataclass(cls) or isinstance(value, BaseModel):
            return self._entries(f"record{name_of(cls)!a}", _fields_of(value))
        if isinstance(value, type):
            return f"class{name_of(value)!a}"
        if isinstance(value, str):
            return self._text(str.__str__(value))
        if isinstance(value, bytes | bytearray | memoryview):
            return f"bytes{_hash(bytes(value))}"
        if isinstance(value, range | slice):
            return _joined("range", map(self.of, (value.start, value.stop, value.step)))
        if isinstance(value, Mapping):
            return self._entries("dict", entries_of(value).items())
        if isinstance(value, Set | ValuesView):
            start, form = len(self.left_out), _joined("set", sorted(map(self.of, value)))
            self.left_out[start:] = sorted(self.left_out[start:], key=_by_plain_parts)
            return form
        if isinstance(value, Sequence):
            return _joined("list", map(self.of, value))
        return self._object(value)

    def _entries(self, tag: str, entries: Iterable[tuple[Any, Any]]) -> str:
        """Sorted, since a dict that was filled from a set has another order in each process."""
        pairs = [
            f"{self.of(key)}:{form}" for key, item in entries if (form := self.of(item)) != _NO_PART
        ]
        return _joined(tag, sorted(pairs))

    def _object(self, value: Any) -> str:
        if isinstance(value, secret_classes()):
            return _NO_PART
        if isinstance(value, Iterator):  # Reading it would use it up.
            self.left_out.append(value)
            return _NO_PART
        if isinstance(value, datetime | time):
            return f"time{(value.isoformat(), getattr(value.tzinfo, 'key', None))!a}"
        if hasattr(type(value), "__array__"):  # numpy's protocol, which pandas and torch have too.
            labels = (label for label in _LABELS if hasattr(type(value), label))
            parts = [self.of(getattr(value, label)) for label in labels]
            return _joined("array", [self._array(value.__array__()), *parts])
        with suppress(Exception):  # pydantic knows Decimal, UUID, Path and such, and else raises.
            return _joined("value", [self.of(to_jsonable_python(value))])
        if is_resource(value) and not hasattr(type(value), "__get_pydantic_core_schema__"):
            self.left_out.append(value)
            return _NO_PART
        try:  # A class leaves its caches out of this, such as a hash that differs by process.
            state = value.__getstate__()
        except TypeError:  # That is how a class says that it is no data.
            return _NO_PART
        return _joined("object", [self.of(state)])

    def _array(self, array: Any) -> str:
        if array.dtype.kind in "biuf" and array.itemsize <= 8:  # Wider numbers have padding.
            return f"{array.dtype.str}{array.shape}{_hash(array.tobytes())}"
        return self.of(array.tolist())


def _joined(tag: str, forms: Iterable[str]) -> str:
    """Hashed if it is long, so that a part which occurs many times is not written out each time."""
    form = f"{tag}({','.join(forms)})"
    return form if len(form) <= _LONG else f"#{_hash(form.encode())}"


def _by_plain_parts(value: Any) -> str:
    return repr(plain_parts(value))


def _hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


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
