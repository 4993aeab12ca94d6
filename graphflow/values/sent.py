"""Answers and events on their way to an interrupt, whose declared type the sender does not know.

JSON travels as it is. Any other value is stored under `Any`, as if all its classes were
registered, and lists those classes. The receiver looks for them among the ones that its declared
type admits, so nothing is imported by name. Every answer and event goes this way, even within one
process, so where a run goes on makes no difference.
"""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from graphflow.errors import UnstorableValueError
from graphflow.values.classes import STANDARD, classes_in, name_of, subclasses
from graphflow.values.codec import MAX_DEPTH, codec_for
from graphflow.values.delta import Data
from graphflow.values.fast import copy_containers
from graphflow.values.parts import COLLECTIONS, SCALARS, named_parts


@dataclass(frozen=True, slots=True)
class Sent:
    """An answer or an event as data."""

    data: Data
    classes: list[str] | None = None
    """The "module:name" of each class in it that is not standard. None if the value is JSON."""

    @classmethod
    def of(cls, value: Any, path: str) -> "Sent":
        """Make data of a value, or raise UnstorableValueError. `path` is what errors call it."""
        parts = _parts_of(value, path)
        if all(map(_is_json, parts)):
            return cls(copy_containers(value))
        kinds = dict.fromkeys(map(type, parts))
        classes = tuple(kind for kind in kinds if kind not in SCALARS and kind not in STANDARD)
        return cls(codec_for(Any, classes).dump(value, path), list(map(_label, classes)))

    def value(self, declared: Any) -> Any:
        """The value as it was sent. Raise UnknownClassError if `declared` lacks a class of it."""
        if self.classes is None:
            return copy_containers(self.data)
        names = [label.partition(":")[2] for label in self.classes]
        bases = classes_in(declared)
        admitted = dict.fromkeys(kind for base in bases for kind in (base, *subclasses(base)))
        found = [kind for kind in admitted if name_of(kind) in names]
        # The module only breaks a tie, since a class may have moved.
        found.sort(key=lambda kind: _label(kind) not in (self.classes or ()))
        return codec_for(Any, tuple(found)).load(self.data)


def why_not_admitted(name: str, declared: str) -> str:
    """Why a value of the class `name` cannot arrive, and what to do."""
    return (
        f"it holds a {name}, which {declared} does not admit unless you declare {name} "
        f"where the run waits, or call register_type({name}, ...) in every process"
    )


def _label(kind: type) -> str:
    return f"{kind.__module__}:{name_of(kind)}"


def _parts_of(value: Any, path: str) -> list[Any]:
    """The value and all that is in it, leaving out scalars."""
    found: list[Any] = []

    def visit(part: Any, depth: int) -> None:
        if depth > MAX_DEPTH:
            raise UnstorableValueError(
                f"{path} contains itself, or is nested more than {MAX_DEPTH} deep."
            )
        found.append(part)
        for inner in _children(part):
            if type(inner) not in SCALARS:
                visit(inner, depth + 1)

    visit(value, 0)
    return found


def _children(value: Any) -> Iterator[Any]:
    if isinstance(value, (*COLLECTIONS, deque, dict)):
        yield from value
    yield from named_parts(value).values()


def _is_json(part: Any) -> bool:
    """Whether a value is of one of JSON's types, whatever is in it."""
    if type(part) is dict:
        return all(type(key) is str for key in part)
    return type(part) is list or type(part) in SCALARS
