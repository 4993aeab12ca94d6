"""Describing an exception as data, and rebuilding it in another process.

Stored data must never choose code to run. So a class is only looked up, by its exact name, in a
module that is imported already, and its constructor is not called: the copy is made by the builtin
exception that the class derives from, and then given the stored attributes. A copy counts only if
it has the stored message. In every other case the caller gets a StepError.
"""

import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, TypedDict

from graphflow.base.concurrency import notes_of
from graphflow.errors import GraphflowError, StepError

ErrorDetails = TypedDict(
    "ErrorDetails",
    {"notes": list[str], "class": str, "args": Sequence[Any], "vars": dict[str, Any]},
    total=False,
)
"""What a journal does not hold of an exception. "class" is "module:qualified name"."""

_SCALARS = (str, int, float, bool, type(None))


def describe_error(error: Exception) -> ErrorDetails:
    """The details of an exception. They name its class only if it can safely be copied.

    That takes plain arguments which its message shows, because what a message leaves out may be a
    secret. Only Graphflow's own errors, which hold none, may have further attributes.
    """
    attributes, message, cls = dict(vars(error)), str(error), type(error)
    notes = attributes.pop("__notes__", [])
    is_plain = all(type(value) in _SCALARS for value in (*error.args, *attributes.values()))
    is_shown = all(str(arg) in message or repr(arg) in message for arg in error.args)
    if is_plain and (isinstance(error, GraphflowError) or (is_shown and not attributes)):
        name = f"{cls.__module__}:{cls.__qualname__}"
        return {"notes": notes, "class": name, "args": error.args, "vars": attributes}
    return {"notes": notes}


def rebuild_error(stored: StepError, details: ErrorDetails) -> Exception:
    """A copy of the exception that `stored` stands for, or else a StepError like it."""
    error: Exception = StepError(stored.type_name, stored.message)
    if cls := _find_class(details.get("class", "")):
        builtin: Any = next(base for base in cls.__mro__ if base.__module__ == "builtins")
        with suppress(Exception):  # The class may have changed, or may hold state of its own in C.
            copy = builtin.__new__(cls, *details["args"])
            builtin.__init__(copy, *details["args"])
            vars(copy).update(details["vars"])
            if str(copy).startswith(stored.message):  # A stored message may have been cut short.
                error = copy
    notes_of(error).extend(details.get("notes", ()))
    return error


def _find_class(name: str) -> type[Exception] | None:
    module, _, qualified_name = name.partition(":")
    found: object = sys.modules.get(module)
    for part in qualified_name.split("."):
        # Not getattr, which would call a module's `__getattr__`, and that may import.
        found = getattr(found, "__dict__", {}).get(part)
    if not (isinstance(found, type) and issubclass(found, Exception)):
        return None
    # Slots are not among an exception's `vars`, so a copy would lack their values.
    return None if any(vars(base).get("__slots__") for base in found.__mro__) else found
