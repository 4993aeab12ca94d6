"""Which classes a declared type admits. A stored name only ever chooses among them."""

from collections.abc import Collection, Iterator
from typing import Any, TypeVar

from typing_extensions import is_protocol

from graphflow.typecheck import Unresolved, class_of, fields_of, members
from graphflow.values.parts import COLLECTIONS
from graphflow.values.registry import CLASS_BY_NAME, NAME_BY_CLASS


def is_open(member: Any) -> bool:
    """Whether a type says nothing about the classes of its values."""
    return (
        member is Any
        or member is object
        or isinstance(member, TypeVar | Unresolved)
        or is_protocol(class_of(member) or object)
    )


def name_of(cls: type) -> str:
    """The name that a class is stored under."""
    return NAME_BY_CLASS.get(cls, cls.__name__)


def admitted(declared: Any) -> Iterator[tuple[type, Any]]:
    """Yield each class that `declared` admits, with the type to read its values as."""
    alternatives = members(declared)
    for member in alternatives:
        if not is_open(member) and (cls := class_of(member)):
            yield cls, member
    for member in alternatives:
        if is_open(member):
            yield from ((cls, cls) for cls in (list, dict, *CLASS_BY_NAME.values()))
        elif (base := class_of(member)) and base.__module__ == "collections.abc":
            yield from ((cls, member) for cls in (*COLLECTIONS, dict) if issubclass(cls, base))
            yield from (
                (cls, cls) for cls in (str, *CLASS_BY_NAME.values()) if issubclass(cls, base)
            )
        elif base:
            yield from ((cls, cls) for cls in subclasses(base))


def subclasses(base: type) -> Iterator[type]:
    """Yield all subclasses, the newest first, so that a redefined class wins over its old self."""
    direct: list[type] = type.__subclasses__(base)
    for cls in reversed(direct):
        yield cls
        yield from subclasses(cls)


def lookalikes(declared: Any, keys: Collection[str]) -> dict[type, Any]:
    """The admitted classes that could be made from fields with these names."""
    return {
        cls: view
        for cls, view in admitted(declared)
        if cls not in NAME_BY_CLASS
        and (fields := fields_of(view)) is not None
        and all(key in fields for key in keys)
        and all(name in keys for name, field in fields.items() if field.required)
    }
