"""Turning annotations that are still text into types.

`typing.get_type_hints` fails as a whole on one unknown name, and cannot see a class that is defined
inside a function. Here each annotation is resolved apart, local names are found too, and one that
cannot be resolved becomes `Unresolved`.
"""

import inspect
import sys
from contextlib import suppress
from functools import lru_cache
from types import CodeType, NoneType
from typing import Any, ForwardRef

from graphflow.typecheck.forms import Unresolved, describe, map_arguments


def resolve(annotation: Any, owner: Any) -> Any:
    """The type that an annotation means in `owner`, the function, class or alias it is part of."""
    if type(annotation) is type:
        return annotation
    try:
        scope = _LocalNames(owner)
        resolved = _evaluate(annotation, scope, scope.globals, ())
    except Exception:  # An annotation is any expression, so it can fail in any way.
        return Unresolved(describe(annotation).strip("'\""))
    return NoneType if resolved is None else resolved


def globals_of(owner: Any) -> dict[str, Any]:
    """The globals of the module in which a function, class or alias was written."""
    return getattr(owner, "__globals__", None) or _module(getattr(owner, "__module__", None))


def _module(name: str | None) -> dict[str, Any]:
    return getattr(sys.modules.get(name or ""), "__dict__", {})


def _evaluate(
    tp: Any, scope: "_LocalNames", names: dict[str, Any], entered: tuple[str, ...]
) -> Any:
    if type(tp) is type:
        return tp
    if isinstance(tp, ForwardRef):
        text, names = tp.__forward_arg__, _module(tp.__forward_module__) or names
    elif isinstance(tp, str):
        text = tp
    else:
        return map_arguments(tp, lambda argument: _evaluate(argument, scope, names, entered))
    if text in entered:
        # An alias that names itself stays a reference, to be followed one level at a time.
        return ForwardRef(text, module=names.get("__name__"))
    found = eval(_compiled(text), names, scope)  # type: ignore[arg-type]
    return _evaluate(found, scope, names, (*entered, text))


@lru_cache(maxsize=1024)
def _compiled(text: str) -> CodeType:
    return compile(f"({text}\n)", "<annotation>", "eval")


class _LocalNames:
    """The non-global names that an annotation could see, as a mapping for `eval`."""

    def __init__(self, owner: Any) -> None:
        self.owner = owner
        self.globals = globals_of(owner)
        self.path: str = getattr(owner, "__qualname__", "")

    def __getitem__(self, name: str) -> Any:
        owner = self.owner
        for parameter in getattr(owner, "__type_params__", ()):
            if parameter.__name__ == name:
                return parameter
        if cells := getattr(owner, "__closure__", None):
            with suppress(ValueError):  # It is not in the closure, or not assigned yet.
                return cells[owner.__code__.co_freevars.index(name)].cell_contents
        if not hasattr(owner, "__code__"):
            with suppress(KeyError):
                return _declared_in(owner, name)
        if "." not in self.path:
            raise KeyError(name)
        with suppress(KeyError):
            return _declared_in(self._enclosing_class(), name)
        return self._local(name)

    def _enclosing_class(self) -> Any:
        outer, _, inner = self.path.rpartition(".")[0].rpartition(".<locals>")
        if outer and not inner:
            return None
        first, *rest = inner.removeprefix(".").split(".")
        found = self._local(first) if outer else self.globals[first]
        for name in rest:
            found = getattr(found, name, None)
        return found

    def _local(self, name: str) -> Any:
        """A variable of an enclosing function that is still running."""
        frame = inspect.currentframe() if "<locals>" in self.path else None
        while frame is not None:
            if frame.f_globals is self.globals:
                code = frame.f_code
                # Reading `f_locals` keeps all locals alive in a copy, so check the code first.
                if (
                    self.path.startswith(f"{code.co_qualname}.<locals>.")
                    and name in code.co_varnames + code.co_cellvars + code.co_freevars
                    and name in frame.f_locals
                ):
                    return frame.f_locals[name]
            frame = frame.f_back
        raise KeyError(name)


def _declared_in(owner: Any, name: str) -> Any:
    """A class or alias itself, one of its type parameters, or a type nested in it."""
    for known in (*getattr(owner, "__type_params__", ()), owner):
        if getattr(known, "__name__", None) == name:
            return known
    # Only types count: in `date: date = None` the annotation does not mean the default.
    if isinstance(owner, type):
        nested = vars(owner).get(name)
        if name not in vars(owner).get("__annotations__", ()) and (
            isinstance(nested, type) or type(nested).__module__ in ("typing", "types")
        ):
            return nested
    raise KeyError(name)
