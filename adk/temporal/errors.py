"""Errors of the Temporal service, and errors that happened on another machine."""

from collections.abc import Iterator
from contextlib import suppress

from graphflow.errors import GraphflowError, StepError
from graphflow.runtime.records import Record

_SCALARS = (str, int, float, bool, type(None))


class TemporalError(GraphflowError):
    """The Temporal service could not be reached, or refused a request."""


def described(error: Exception) -> Record:
    """What another process needs to raise the same error. Only our own may have attributes."""
    attributes = dict(vars(error))
    description: Record = {"notes": attributes.pop("__notes__", [])}
    plain = all(type(each) in _SCALARS for each in (*error.args, *attributes.values()))
    if plain and (not attributes or isinstance(error, GraphflowError)):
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


def _name(cls: type) -> str:
    return f"{cls.__module__}:{cls.__qualname__}"


def _subclasses(base: type[Exception]) -> Iterator[type[Exception]]:
    yield base
    for cls in type.__subclasses__(base):
        yield from _subclasses(cls)
