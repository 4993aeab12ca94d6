"""Errors of the Temporal service, and errors that happened on another machine."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from graphflow.errors import GraphflowError, StepError

Record = dict[str, Any]
_SCALARS = (str, int, float, bool, type(None))


def described(error: Exception) -> Record:
    """What another process needs to raise the same error. Only our own may have attributes."""
    attributes, message = dict(vars(error)), str(error)
    description: Record = {"notes": attributes.pop("__notes__", [])}
    plain = all(type(each) in _SCALARS for each in (*error.args, *attributes.values()))
    # What its message leaves out may be a secret.
    shown = all(str(each) in message or repr(each) in message for each in error.args)
    if plain and (isinstance(error, GraphflowError) or (shown and not attributes)):
        description |= {"class": _name(type(error)), "args": error.args, "vars": attributes}
    return description


def revived(stored: StepError, description: Record) -> Exception:
    """A run's failure as its own class, if that is loaded here and gives the stored message."""
    error: Exception = stored
    for cls in _subclasses(Exception):
        if _name(cls) == description.get("class"):
            with suppress(Exception):  # Its constructor may take something other than its args.
                copy = cls(*description["args"])
                vars(copy).update(description["vars"])
                if str(copy).startswith(stored.message):
                    error = copy
    vars(error)["__notes__"] = description.get("notes", [])
    return error


def unfit_entry(error: Exception) -> Record:
    """The feed's entry for an error that no journal holds."""
    return {"unfit": [type(error).__name__, str(error)], "error": described(error)}


def unfit_error(entry: Record) -> Exception:
    """The error of such an entry."""
    return revived(StepError(*entry["unfit"]), entry["error"])


def _name(cls: type) -> str:
    return f"{cls.__module__}:{cls.__qualname__}"


def _subclasses(base: type[Exception]) -> Iterator[type[Exception]]:
    yield base
    for cls in type.__subclasses__(base):
        yield from _subclasses(cls)
