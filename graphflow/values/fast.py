"""Shortcuts for hot paths. Each gives exactly what pydantic or `dataclasses` would, only sooner.

- Native types load from Python data, without a detour through JSON text. The loaded value shares
  its strings with the data, which keeps the update of a large state cheap.
- `quick_init` speeds up the frozen dataclasses that are made once for every streamed token or turn.

`tests/values/test_fast_paths.py` checks each against the general way.
"""

import dataclasses
import inspect
from typing import Any, Literal, TypeVar, get_args, get_origin

from graphflow.typecheck import class_of, fields_of, members
from graphflow.values.delta import Data
from graphflow.values.parts import SCALARS

T = TypeVar("T")


def is_native(declared: Any, within: tuple[Any, ...] = ()) -> bool:
    """Whether pydantic reads this type from Python data just as it does from JSON text.

    That holds for JSON's own types and records of them, but not for a union, where the two modes
    may choose different members.
    """
    alternatives = [member for member in members(declared) if member is not type(None)]
    if len(alternatives) != 1:
        return False
    (member,) = alternatives
    cls = class_of(member)
    if member is Any or cls is object or cls in SCALARS or member in within:
        return True
    if get_origin(member) is Literal:
        return all(type(choice) in SCALARS for choice in get_args(member))
    if cls is list or (cls is dict and get_args(member)[:1] == (str,)):
        parts = list(get_args(member))
    elif (fields := fields_of(member)) is not None:
        parts = [field.type for field in fields.values()]
    else:
        return False
    return all(is_native(part, (*within, member)) for part in parts)


def copy_containers(data: Data) -> Data:
    """The same data in new lists and dicts."""
    if type(data) is dict:
        return {
            key: part if type(part) in SCALARS else copy_containers(part)
            for key, part in data.items()
        }
    if type(data) is list:
        return [part if type(part) in SCALARS else copy_containers(part) for part in data]
    return data


def quick_init(cls: type[T]) -> type[T]:
    """Fill the slots directly. That takes half the time of `object.__setattr__` for each field.

    The class must have slots, and no `__post_init__`. Only the body of its `__init__` changes.
    """
    slow: Any = cls.__init__
    parameters = inspect.signature(slow).parameters
    names: dict[str, Any] = {}
    lines = []
    for field in dataclasses.fields(cls):  # type: ignore[arg-type]
        name = value = field.name
        names[f"set_{name}"] = getattr(cls, name).__set__
        if field.default_factory is not dataclasses.MISSING:
            names |= {f"new_{name}": field.default_factory, "UNSET": parameters[name].default}
            value = f"new_{name}() if {name} is UNSET else {name}"
        lines.append(f"set_{name}(self, {value})")
    bare = [inspect.Parameter(name, parameter.kind) for name, parameter in parameters.items()]
    exec(f"def __init__{inspect.Signature(bare)}: {'; '.join(lines)}", names)
    quick = names["__init__"]
    for attribute in ("__defaults__", "__kwdefaults__", "__annotations__", "__qualname__"):
        setattr(quick, attribute, getattr(slow, attribute))
    cls.__init__ = quick  # type: ignore[method-assign]
    return cls
