"""Names for the classes that may be stored where no declared type says what to expect."""

from typing import TypeVar

from graphflow.errors import DefinitionError

T = TypeVar("T")

CLASS_BY_NAME: dict[str, type] = {}
NAME_BY_CLASS: dict[type, str] = {}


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
