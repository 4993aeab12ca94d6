"""The annotations of a function or class, and what the names in them stand for.

A postponed annotation is text, and Python keeps no record of the local names that it could see. So
a class that is defined in a function is looked for in closures and in running frames. Once it is
found, the types beside it are remembered, since its fields may be read after that function returns.
"""

import builtins
import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import is_dataclass
from types import FunctionType, ModuleType
from typing import Any, NewType, TypeVar, get_origin

from typing_extensions import Format, get_annotations, is_typeddict

from graphflow.typecheck.forms import ALIASES, is_model
from graphflow.typecheck.type_checking import is_assigned_around, type_checking_name

_REMEMBERED = "__graphflow_local_types__"
# From Python 3.14, reading an annotation evaluates it, and only this format survives a NameError.
_LAZILY = {"annotation_format": Format.FORWARDREF} if sys.version_info >= (3, 14) else {}


def annotations_of(owner: Any) -> dict[str, Any]:
    """The annotations that a function or class has itself. Some may still be references."""
    if type(owner) is FunctionType and not _LAZILY:
        return owner.__annotations__
    return get_annotations(owner, format=Format.FORWARDREF)


def raw_signature(fn: Callable[..., Any]) -> inspect.Signature:
    """`inspect.signature`, for a callable whose annotations may name what is not defined."""
    return inspect.signature(fn, **_LAZILY)  # type: ignore[arg-type]


def globals_of(owner: Any) -> dict[str, Any]:
    """The globals of the module in which a function, class or alias was written."""
    return getattr(owner, "__globals__", None) or _module_globals(
        getattr(owner, "__module__", None)
    )


def _module_globals(name: str | None) -> dict[str, Any]:
    """The globals of a loaded module, or none."""
    return getattr(sys.modules.get(name or ""), "__dict__", {})


class Names:
    """The names that the annotations of `owner` could see, as a mapping for `eval`."""

    def __init__(self, owner: Any, module: dict[str, Any] | None = None) -> None:
        self.owner = owner
        self.globals = module or globals_of(owner)
        self.path: str = getattr(owner, "__qualname__", "")
        self.own: dict[str, Any] = {}
        """The names that one reference brings along."""
        self.found: list[tuple[str, Any, bool]] = []
        """Each name that was looked up, its value, and whether it is a global or a builtin."""

    def for_reference(self, reference: Any) -> "Names":
        """The names for a ForwardRef, which may have been written elsewhere."""
        owner = getattr(reference, "__owner__", None) or self.owner
        module = _module_globals(reference.__forward_module__)
        names = Names(owner, module or (self.globals if owner is self.owner else None))
        # Python 3.14 makes up names for the parts of an annotation that it could evaluate.
        names.own, names.found = getattr(reference, "__extra_names__", None) or {}, self.found
        return names

    def __getitem__(self, name: str) -> Any:
        if name in self.own:
            return self.own[name]
        is_global = False
        try:
            value = self._non_global(name)
        except KeyError:
            if name in self.globals and is_assigned_around(name, self.path, self.globals):
                raise NameError(
                    f"it is a local of a function that has returned, not the global {name!r}"
                ) from None
            if is_global := name in self.globals or name in vars(builtins):
                value = self.globals[name] if name in self.globals else vars(builtins)[name]
            else:
                value = type_checking_name(name, self.globals)
        self.found.append((name, value, is_global))
        return value

    def enclosing_class(self) -> Any:
        """The class in whose body the owner was written, or None."""
        outer, _, inner = self.path.rpartition(".")[0].rpartition(".<locals>")
        if not inner:
            return None
        first, *rest = inner.removeprefix(".").split(".")
        try:
            found = self._local(first) if outer else self.globals[first]
        except KeyError:
            return None
        for name in rest:
            found = getattr(found, name, None)
        return found

    def _non_global(self, name: str) -> Any:
        owner = self.owner
        for parameter in getattr(owner, "__type_params__", ()):
            if parameter.__name__ == name:
                return parameter
        if not hasattr(owner, "__code__"):
            with suppress(KeyError):
                return _declared_in(owner, name)
        elif name in (closure := _closure_of(owner)):
            self._remember({})
            return closure[name]
        if "." not in self.path:
            raise KeyError(name)
        with suppress(KeyError):
            return _declared_in(self.enclosing_class(), name)
        return self._local(name)

    def _local(self, name: str) -> Any:
        """A variable of an enclosing function."""
        if "<locals>" not in self.path:
            raise KeyError(name)
        # These come first, since a running frame may be that of a later call.
        with suppress(KeyError):
            return getattr(self.owner, "__dict__", {})[_REMEMBERED][name]
        frame = inspect.currentframe()
        while frame is not None:
            if frame.f_globals is self.globals:
                code = frame.f_code
                # Reading `f_locals` keeps all locals alive in a copy, so check the code first.
                if (
                    self.path.startswith(f"{code.co_qualname}.<locals>.")
                    and name in code.co_varnames + code.co_cellvars + code.co_freevars
                    and name in frame.f_locals
                ):
                    self._remember(frame.f_locals)
                    return frame.f_locals[name]
            frame = frame.f_back
        raise KeyError(name)

    def _remember(self, variables: Any) -> None:
        """Keep the types among a function's variables, on the owner and on the local records."""
        variables = dict(_captured(self.owner, set())) | dict(variables)
        types = {name: value for name, value in variables.items() if _is_type(value)}
        # A class that was only passed in has the names of another function.
        holders = [tp for tp in types.values() if _is_record(tp) and self._is_beside(tp)]
        if isinstance(self.owner, FunctionType) or _is_record(self.owner):
            holders.append(self.owner)
        for holder in holders if types else ():
            setattr(holder, _REMEMBERED, types | vars(holder).get(_REMEMBERED, {}))

    def _is_beside(self, cls: type) -> bool:
        function, is_local, _ = cls.__qualname__.rpartition("<locals>")
        return bool(is_local) and self.path.startswith(function) and globals_of(cls) is self.globals


def _closure_of(function: Any) -> dict[str, Any]:
    variables = {}
    if cells := getattr(function, "__closure__", None):
        for name, cell in zip(function.__code__.co_freevars, cells, strict=True):
            with suppress(ValueError):  # It is not assigned yet.
                variables[name] = cell.cell_contents
    return variables


def _captured(function: Any, seen: set[int]) -> Iterator[tuple[str, Any]]:
    """The variables in a function's closure, after those of the functions that are in it."""
    seen.add(id(function))
    closure = _closure_of(function)
    for value in closure.values():
        if isinstance(value, FunctionType) and id(value) not in seen:
            scope = value.__qualname__.rpartition(".")[0]
            if scope and function.__qualname__.startswith(f"{scope}."):
                yield from _captured(value, seen)
    yield from closure.items()


def _is_type(value: Any) -> bool:
    kinds = (type, TypeVar, NewType, ModuleType, *ALIASES)
    return isinstance(value, kinds) or get_origin(value) is not None


def _is_record(value: Any) -> bool:
    return isinstance(value, type) and (
        is_dataclass(value) or is_typeddict(value) or is_model(value) or issubclass(value, tuple)
    )


def _declared_in(owner: Any, name: str) -> Any:
    """A class or alias itself, one of its type parameters, or a type nested in it."""
    for known in (*getattr(owner, "__type_params__", ()), owner):
        if getattr(known, "__name__", None) == name:
            return known
    # Only types count: in `date: date = None` the annotation does not mean the default.
    if isinstance(owner, type) and name in vars(owner) and name not in annotations_of(owner):
        nested = vars(owner)[name]
        if isinstance(nested, type) or type(nested).__module__ in ("typing", "types"):
            return nested
    raise KeyError(name)
