"""From what is stored of an exception to a copy of it.

The copy that code catches is of a class that derives from both StepError and the original's class.
It is made from the stored data on the live pass too, so a replay cannot show anything else.
"""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from types import BuiltinFunctionType, new_class
from typing import Any, NoReturn, cast
from weakref import WeakValueDictionary

from pydantic import ValidationError
from pydantic_core import to_json

from graphflow.errors import StepError, UnstorableValueError
from graphflow.journal.failures.attributes import load
from graphflow.journal.failures.classes import (
    AmbiguousClassError,
    classes_named,
    may_load_later,
    moved_class,
    nameable_classes,
)
from graphflow.journal.failures.describing import as_step_error, describe_failure, stand_for
from graphflow.journal.records import ExceptionData, Failure

_STATE = "__copy_state__"
_IN_TRACEBACKS = (SyntaxError, AttributeError, NameError, ImportError)
"""Printing a traceback reads the fields of these, so one that is not stored has to read as None."""


class NoCopyError(Exception):
    """No copy can be made that the same `except` clauses would catch. It says why."""


@dataclass(slots=True)
class CopyState:
    """What a copy knows of itself, apart from the original's attributes."""

    type_name: str
    message: str
    stored: set[str] = field(default_factory=set)
    withheld: set[str] = field(default_factory=set)
    problems: list[dict[str, Any]] = field(default_factory=list)
    unloaded: list[str] = field(default_factory=list)
    """The original's classes that the copy lacks, because this process has not loaded them."""
    original: Exception | None = None
    """Only on the live pass, so it must be kept from the code that handles the copy."""
    on_refusal: Callable[[Exception], None] | None = None
    """Is told when code reads an attribute that was not stored."""
    on_unknown: Callable[[str], None] | None = None
    """Is told the name of an attribute that code looks for in vain."""

    def refuse(self, attribute: str) -> NoReturn:
        """Raise the error for an attribute that was not stored."""
        error = UnstorableValueError(
            f"{self.type_name}.{attribute} cannot be read outside the step that raised it, because "
            "a replay would not have it: only plain data that an exception's message shows is "
            "stored. Catch the exception inside the step and return what you need, show the value "
            "in the message, or list the attribute in the class's `stored_attributes`."
        )
        if self.on_refusal is not None:
            self.on_refusal(error)
        raise error


def state_of(error: BaseException) -> CopyState | None:
    """The state of a copy, or None for any other exception."""
    state: CopyState | None = vars(error).get(_STATE)
    return state


def live_copy(error: Exception) -> StepError:
    """The copy of an exception that has just been raised. Raises NoCopyError."""
    copy = _copy(describe_failure(error), required=False)
    if not (
        isinstance(error, StepError)
        or all(isinstance(copy, cls) for cls in nameable_classes(error))
    ):
        raise NoCopyError("the code has another class of the same name")
    if state := state_of(copy):
        state.original = error
    return copy


def replayed_copy(failure: Failure) -> StepError:
    """The copy of a stored failure. Raises NoCopyError, as when a deploy has removed its class."""
    return _copy(failure, required=True)


def remote_copy(error: StepError) -> Exception:
    """What to raise for a run that failed in another process, whose code this one may not have.

    If all of the exception was stored, the copy is of its very class.
    """
    failure = describe_failure(error)
    try:
        copy = _copy(failure, required=False)
    except NoCopyError:
        return as_step_error(failure)
    return _exact(copy, failure) or copy


class _Copy(StepError):
    """Comes first among the bases of a copy's class, so that it overrides the original's."""

    __copy_of__: type[Exception]

    def __init_subclass__(cls) -> None:
        """The original's hook is not called: it may need arguments, or keep a registry."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        return cls.__copy_of__(*args, **kwargs)  # For `raise type(error)("more")`.

    def __getattribute__(self, name: str) -> Any:
        attributes = object.__getattribute__(self, "__dict__")
        if (state := attributes.get(_STATE)) is not None:
            if name in state.stored and name in attributes:
                return attributes[name]  # The field of a class written in C may be read-only.
            if name in state.withheld and name not in attributes:
                state.refuse(name)
        try:
            return super().__getattribute__(name)
        except AttributeError:
            if state is not None and state.on_unknown and not name.startswith("_"):
                state.on_unknown(name)
            raise

    def __str__(self) -> str:
        return cast(CopyState, state_of(self)).message

    def __repr__(self) -> str:
        return f"{type(self).__name__}({str(self)!r})"

    def __reduce__(self) -> Any:
        return _copy, (describe_failure(self), False)

    __eq__, __hash__ = object.__eq__, object.__hash__


class _ValidationCopy(_Copy):
    """pydantic keeps its errors where a copy cannot put them."""

    def errors(
        self, *, include_url: bool = True, include_context: bool = True, include_input: bool = True
    ) -> list[dict[str, Any]]:
        wanted = {"url": include_url, "ctx": include_context, "input": include_input}
        return [
            {key: value for key, value in problem.items() if wanted.get(key, True)}
            for problem in cast(CopyState, state_of(self)).problems
        ]

    def error_count(self) -> int:
        return len(self.errors())

    def json(self, *, indent: int | None = None, **include: bool) -> str:
        return to_json(self.errors(**include), indent=indent, fallback=str).decode()


class _Response:
    """What is stored of an HTTP response."""

    def __init__(self, status_code: int, state: CopyState) -> None:
        self.status_code, self._state = status_code, state

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        self._state.refuse(f"response.{name}")

    def __repr__(self) -> str:
        return f"<Response [{self.status_code}]>"


def _copy(failure: Failure, required: bool) -> StepError:
    """Make a copy. A class that the code has lost is refused if `required`, or else left out."""
    if "exception" not in failure:
        return as_step_error(failure)
    stored, (type_name, message) = failure["exception"], failure["error"]
    state = CopyState(type_name, stored.get("message", message))
    classes, names = _find_classes(stored["classes"], state, required)
    members = [_copy(member, required) for member in stored.get("members", ())]
    try:
        copy = _instance(_copy_class(type_name, classes), state.message, members)
    except Exception as error:
        raise NoCopyError(f"its class cannot be subclassed and copied ({error})") from None
    vars(copy).update(type_name=state.type_name, message=state.message)
    _fill(copy, stored, state, required)
    vars(copy)[_STATE] = state
    summary = [type_name, state.message]
    return stand_for(copy, {"error": summary, "exception": {**stored, "classes": names}})


def _find_classes(
    names: Sequence[str], state: CopyState, required: bool
) -> tuple[list[type[Exception]], list[str]]:
    """The classes to derive from, and the names that a replay is to look for in turn."""
    classes: list[type[Exception]] = []
    kept = []
    for index, name in enumerate(names):
        try:
            found = classes_named(name, Exception)
        except AmbiguousClassError:
            raise NoCopyError(f"the code has several classes that are named {name}") from None
        if not (found or classes):
            found = moved_class(names[index:])
        if not (found or classes) and may_load_later(name):
            state.unloaded.append(name)
        elif not (found or classes) and required:
            raise NoCopyError(f"the code no longer has the class {name}")
        elif not found:
            continue
        kept.append(name)
        classes += [cls for cls in found if not any(issubclass(known, cls) for known in classes)]
    return classes, kept


_CLASSES: WeakValueDictionary[tuple[str, tuple[type, ...]], type[_Copy]] = WeakValueDictionary()


def _copy_class(name: str, classes: Sequence[type[Exception]]) -> type[_Copy]:
    first = classes[0] if classes else Exception
    bases: tuple[type, ...] = (
        _ValidationCopy if issubclass(first, ValidationError) else _Copy,
        *classes,
    )
    if (cls := _CLASSES.get((name, bases))) is None:
        body = {"__module__": first.__module__, "__copy_of__": first}
        cls = _CLASSES[name, bases] = new_class(
            name, bases, exec_body=lambda space: space.update(body)
        )
    return cls


def _instance(cls: type[Any], message: str, members: Iterable[Exception] = ()) -> Any:
    """An instance that no code written in Python has had a part in making."""
    native: Any = cls
    while not isinstance(vars(native).get("__new__"), BuiltinFunctionType):
        native = native.__base__
    if issubclass(cls, ExceptionGroup | ValidationError):
        return native.__new__(cls, message.rpartition(" (")[0], list(members))
    made = native.__new__(cls)
    object.__setattr__(made, "args", (message,))
    return made


def _fill(copy: StepError, stored: ExceptionData, state: CopyState, required: bool) -> None:
    def loaded(entries: dict[str, Any]) -> dict[str, Any]:
        values = {}
        for name, data in entries.items():
            with suppress(ValueError, NoCopyError):  # Reading it is then refused.
                values[name] = load(data, lambda failure: _copy(failure, required))
        return values

    attributes = loaded(stored.get("attributes", {}))
    if "status_code" in stored:
        attributes["response"] = _Response(stored["status_code"], state)
    vars(copy).update(attributes)
    state.stored = set(attributes)
    state.withheld = {*stored.get("withheld", ()), *stored.get("attributes", ())} - state.stored
    state.withheld -= {
        name for cls in _IN_TRACEBACKS if isinstance(copy, cls) for name in vars(cls)
    }
    state.problems = list(map(loaded, stored.get("problems", ())))


def _exact(copy: StepError, failure: Failure) -> Exception | None:
    """An instance of the original's own class with all its attributes, if one can be made."""
    state = state_of(copy)
    if not isinstance(copy, _Copy) or state is None or state.withheld or state.unloaded:
        return None
    cls, stored = copy.__copy_of__, failure["exception"]
    is_own = cls.__name__ == state.type_name and len(type(copy).__bases__) <= 2
    if not is_own or stored.keys() - {"classes", "message", "attributes"}:
        return None
    with suppress(Exception):  # The class may have changed, or may hold state of its own in C.
        exact: Exception = _instance(cls, state.message)
        for name in state.stored:
            object.__setattr__(exact, name, vars(copy)[name])
        if str(exact) == state.message:
            return exact
    return None
