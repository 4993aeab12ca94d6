"""A quicker constructor for the frozen dataclasses that are made once for every token."""

import dataclasses
import inspect
from typing import Any, TypeVar

T = TypeVar("T")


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
    bare = [inspect.Parameter(each.name, each.kind) for each in parameters.values()]
    exec(f"def __init__{inspect.Signature(bare)}: {'; '.join(lines)}", names)
    quick = names["__init__"]
    for trait in ("__defaults__", "__kwdefaults__", "__annotations__", "__qualname__"):
        setattr(quick, trait, getattr(slow, trait))
    cls.__init__ = quick  # type: ignore[method-assign]
    return cls
