"""Telling from a declared type alone that its values could not be stored."""

from collections.abc import AsyncIterable, Callable, Iterator
from typing import Any, get_args

from pydantic import PydanticUserError, Secret, SecretBytes, SecretStr, TypeAdapter

from graphflow.typecheck import class_of, describe, fields_of, members
from graphflow.values.classes import is_open, subclasses
from graphflow.values.parts import SCALARS

_NEVER_DATA: Any = (Callable, Iterator, AsyncIterable)


def why_unstorable(declared: Any, path: str, seen: tuple[Any, ...] = ()) -> str | None:
    """Say which part of a type cannot be stored and what to do, or return None."""
    for member in members(declared):
        cls = class_of(member)
        if cls is None or cls in SCALARS or is_open(member) or member in seen:
            continue
        if issubclass(cls, Secret | SecretStr | SecretBytes):
            return f"{path} is a {describe(member)}, and secrets are never stored. Pass it as deps."
        if reason := _why_not(member, cls, path, (*seen, member)):
            # Annotations and a model's own serializers can teach pydantic a foreign class.
            taught = "secrets" not in reason and cls not in _NEVER_DATA and _is_data(declared)
            return None if taught else reason
    return None


def _why_not(member: Any, cls: type, path: str, seen: tuple[Any, ...]) -> str | None:
    if (fields := fields_of(member)) is not None:
        parts = {f"{path}.{name}": field.type for name, field in fields.items()}
    elif cls not in _NEVER_DATA and cls is not type and get_args(member):
        parts = {f"{path}[{describe(item)}]": item for item in get_args(member) if item is not ...}
    elif cls not in _NEVER_DATA and (_is_data(member) or any(map(fields_of, subclasses(cls)))):
        return None
    else:
        return (
            f"{path} is a {describe(member)}, which is not data. Make it a dataclass or a "
            "pydantic model, or pass it as deps if it is a connection or a client."
        )
    return next(filter(None, (why_unstorable(tp, at, seen) for at, tp in parts.items())), None)


def _is_data(declared: Any) -> bool:
    try:
        TypeAdapter(declared).json_schema(mode="serialization")
    except PydanticUserError:
        return False
    return True
