"""Which classes may be stored under a declared type, and under which names.

A stored name is never imported. It only chooses among the classes that the declared type admits:
its own, their subclasses and, under `Any`, those given to `register_type`.
"""

from collections.abc import AsyncIterable, Callable, Collection, Iterator
from typing import Any, NamedTuple, TypeVar, get_args

from pydantic import PydanticUserError, Secret, SecretBytes, SecretStr, TypeAdapter
from typing_extensions import is_protocol

from graphflow.errors import DefinitionError
from graphflow.typecheck import Unresolved, class_of, describe, fields_of, members
from graphflow.values.parts import COLLECTIONS, SCALARS

T = TypeVar("T")

CLASS_BY_NAME: dict[str, type] = {}
NAME_BY_CLASS: dict[type, str] = {}
_NEVER_DATA: Any = (Callable, Iterator, AsyncIterable)


def register_type(cls: type[T], name: str) -> type[T]:
    """Let instances of `cls` be stored under `Any`. Keep `name` when the class moves or is renamed.

    Every process that resumes such a run has to register the class too.
    """
    taken = CLASS_BY_NAME.get(name, cls)
    # A notebook cell or a reloaded module defines the same class anew.
    if not name or (taken.__module__, taken.__qualname__) != (cls.__module__, cls.__qualname__):
        raise DefinitionError(
            f"The type name {name!r} is empty or belongs to {taken.__qualname__}. "
            f"Register {cls.__qualname__} under another name."
        )
    CLASS_BY_NAME[name] = cls
    NAME_BY_CLASS[cls] = name
    return cls


def register_own_types(**classes: type) -> None:
    """Register Graphflow's own classes. The keywords are stored, so they must never change."""
    for name, cls in classes.items():
        register_type(cls, f"graphflow.{name}")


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


def admitted_classes(declared: Any) -> Iterator[tuple[type, Any]]:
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
    """Yield all subclasses, the newest first, so that a redefined class precedes the old one."""
    direct: list[type] = type.__subclasses__(base)
    for cls in reversed(direct):
        yield cls
        yield from subclasses(cls)


def classes_with_fields(declared: Any, keys: Collection[str]) -> dict[type, Any]:
    """The admitted classes that could be made from fields with these names."""
    return {
        cls: read_as
        for cls, read_as in admitted_classes(declared)
        if cls not in NAME_BY_CLASS
        and (fields := fields_of(read_as)) is not None
        and all(key in fields for key in keys)
        and all(name in keys for name, field in fields.items() if field.required)
    }


def why_unstorable(declared: Any, path: str) -> str | None:
    """Say which part of a type cannot be stored and what to do about it, or return None."""
    obstacle = _find_obstacle(declared, path, ())
    return None if obstacle is None else obstacle.message


class _Obstacle(NamedTuple):
    """A part of a type that cannot be stored."""

    message: str
    is_secret: bool = False


def _find_obstacle(declared: Any, path: str, seen: tuple[Any, ...]) -> _Obstacle | None:
    for member in members(declared):
        cls = class_of(member)
        if cls is None or cls in SCALARS or is_open(member) or member in seen:
            continue
        obstacle = _obstacle_in_class(member, cls, path, (*seen, member))
        if obstacle is None:
            continue
        # Annotations and a model's own serializers can teach pydantic a foreign class. It also
        # serializes a secret, but as a mask, so that one stays an obstacle.
        if obstacle.is_secret or cls in _NEVER_DATA or not _is_data(declared):
            return obstacle
        return None
    return None


def _obstacle_in_class(
    member: Any, cls: type, path: str, seen: tuple[Any, ...]
) -> _Obstacle | None:
    if issubclass(cls, Secret | SecretStr | SecretBytes):
        message = f"{path} is a {describe(member)}, and secrets are never stored. Pass it as deps."
        return _Obstacle(message, is_secret=True)
    if (fields := fields_of(member)) is not None:
        parts = {f"{path}.{name}": field.type for name, field in fields.items()}
    elif cls not in _NEVER_DATA and cls is not type and get_args(member):
        parts = {f"{path}[{describe(item)}]": item for item in get_args(member) if item is not ...}
    elif cls not in _NEVER_DATA and (_is_data(member) or any(map(fields_of, subclasses(cls)))):
        return None
    else:
        return _Obstacle(
            f"{path} is a {describe(member)}, which is not data. Make it a dataclass or a "
            "pydantic model, or pass it as deps if it is a connection or a client."
        )
    for part_path, part in parts.items():
        if obstacle := _find_obstacle(part, part_path, seen):
            return obstacle
    return None


def _is_data(declared: Any) -> bool:
    try:
        TypeAdapter(declared).json_schema(mode="serialization")
    except PydanticUserError:
        return False
    return True
