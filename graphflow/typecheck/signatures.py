"""What a callable takes and returns, and how it is run."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from inspect import Parameter
from types import FunctionType, MethodType
from typing import Any, Literal, Self, get_origin
from weakref import WeakKeyDictionary

from graphflow.errors import DefinitionError
from graphflow.typecheck import variables
from graphflow.typecheck.forms import Unresolved, split
from graphflow.typecheck.inheritance import bindings_in
from graphflow.typecheck.postponed import globals_of, resolve

Style = Literal["sync", "async", "generator", "async_generator"]

POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
_ONE_VALUE = (Parameter("value", Parameter.POSITIONAL_ONLY, annotation=Any),)
_STYLES: dict[int, Style] = {
    0: "sync",
    inspect.CO_COROUTINE: "async",
    inspect.CO_GENERATOR: "generator",
    inspect.CO_ASYNC_GENERATOR: "async_generator",
}
_STYLE_FLAGS = sum(_STYLES)


@dataclass(frozen=True)
class Signature:
    """A callable's parameters and result, with every annotation resolved."""

    parameters: tuple[Parameter, ...]
    returns: Any
    style: Style

    def map(self, change: Callable[[Any], Any]) -> "Signature":
        """The signature with `change` applied to each of its types."""
        parameters = tuple(p.replace(annotation=change(p.annotation)) for p in self.parameters)
        return Signature(parameters, change(self.returns), self.style)

    @cached_property
    def _is_open(self) -> bool:
        """Whether it mentions a type variable or `Self`."""
        types = [self.returns, *(p.annotation for p in self.parameters)]
        return variables.is_generic(types) or variables.replace(types, {Self: Any}) is not types


class _Cache:
    """Signatures by callable, for as long as something else keeps the callable."""

    def __init__(self, read: Callable[[Any], Signature]) -> None:
        self._read = read
        self._known: WeakKeyDictionary[Any, tuple[Signature, int | None]] = WeakKeyDictionary()

    def get(self, fn: Any) -> Signature:
        if known := self._known.get(fn):
            signature, names = known
            # A name that was missing may have been defined further down its module since.
            if names is None or names == len(globals_of(fn)):
                return signature
        signature = self._read(fn)
        types = (signature.returns, *[p.annotation for p in signature.parameters])
        self._known[fn] = signature, len(globals_of(fn)) if Unresolved in map(type, types) else None
        return signature


def signature_of(fn: Any) -> Signature:
    """The signature of any callable. A missing annotation is `Any`."""
    if type(fn) is FunctionType:
        return _functions.get(fn)
    if type(fn) is MethodType and type(fn.__func__) is FunctionType:
        return _method(fn.__func__, fn.__self__)
    if isinstance(fn, partial):
        return _partials.get(fn)
    if isinstance(cls := get_origin(fn) or fn, type):
        return Signature(_classes.get(cls).parameters, fn, "sync")
    if not callable(fn):
        raise DefinitionError(f"Expected a function or another callable, got {type(fn).__name__}.")
    call = type(fn).__call__
    own = getattr(fn, "__dict__", ())
    if type(call) is FunctionType and "__wrapped__" not in own and "__signature__" not in own:
        if "__code__" in own:  # It poses as a function, as a mock does.
            return replace(_method(call, fn), style=_style(fn))
        return _method(call, fn)
    try:
        return _others.get(fn)
    except TypeError:  # It cannot be hashed or weakly referenced.
        return _inspected(fn)


def without_self(signature: Signature) -> Signature:
    """The signature of a method as its callers see it."""
    parameters = signature.parameters
    bound = bool(parameters) and parameters[0].kind in POSITIONAL
    return Signature(parameters[bound:], signature.returns, signature.style)


def _method(function: FunctionType, receiver: Any) -> Signature:
    signature = _methods.get(function)
    if not signature._is_open:
        return signature
    if isinstance(receiver, type):
        return _method_of(function, receiver)
    cls: Any = type(receiver)
    try:
        return _method_of(function, getattr(receiver, "__dict__", {}).get("__orig_class__", cls))
    except TypeError:  # Annotated metadata need not be hashable.
        return _method_of(function, cls)


@lru_cache(maxsize=256)
def _method_of(function: FunctionType, tp: Any) -> Signature:
    """A method's signature with `Self` and the variables of its class filled in."""
    classes = split(tp)[0].__mro__
    owner = next((c for c in classes if function in map(_unbound, vars(c).values())), object)
    bindings = bindings_in(tp, owner)
    return _methods.get(function).map(lambda annotation: variables.replace(annotation, bindings))


def _unbound(attribute: Any) -> Any:
    function = attribute.__func__ if isinstance(attribute, classmethod) else attribute
    return function if isinstance(function, FunctionType) else None


def _function(fn: FunctionType) -> Signature:
    """Read the usual function off its code, several times faster than `inspect` does."""
    code = fn.__code__
    if (
        fn.__dict__
        or fn.__defaults__
        or code.co_posonlyargcount
        or code.co_kwonlyargcount
        or code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS)
    ):
        return _inspected(fn)
    types = {name: resolve(annotation, fn) for name, annotation in fn.__annotations__.items()}
    parameters = [
        Parameter(name, Parameter.POSITIONAL_OR_KEYWORD, annotation=types.get(name, Any))
        for name in code.co_varnames[: code.co_argcount]
    ]
    style = _STYLES[code.co_flags & _STYLE_FLAGS]
    return Signature(tuple(parameters), types.get("return", Any), style)


def _inspected(fn: Any) -> Signature:
    try:
        raw = inspect.signature(fn)
    except (TypeError, ValueError):  # Many builtins do not say.
        return Signature(_ONE_VALUE, Any, "sync")
    owner = _author(fn)
    signature = Signature(tuple(raw.parameters.values()), raw.return_annotation, _style(fn))
    return signature.map(lambda tp: Any if tp is Parameter.empty else resolve(tp, owner))


def _author(fn: Any) -> Any:
    """The function under all wrappers, on which the annotations were written."""
    fn = inspect.unwrap(fn)
    if isinstance(fn, partial):
        return _author(fn.func)
    if isinstance(fn, MethodType):
        return _author(fn.__func__)
    return fn if isinstance(fn, FunctionType | type) else type(fn)


def _style(fn: Any) -> Style:
    for candidate in (fn, type(fn).__call__):
        if inspect.iscoroutinefunction(candidate):
            return "async"
        if inspect.isasyncgenfunction(candidate):
            return "async_generator"
        if inspect.isgeneratorfunction(candidate):
            return "generator"
    return "sync"


def _constructor(cls: type) -> Signature:
    def type_of(parameter: Parameter) -> Any:
        # A generated constructor gathers fields from bases that may be in other modules.
        for base in cls.__mro__:
            if inspect.get_annotations(base).get(parameter.name) is parameter.annotation:
                return resolve(parameter.annotation, base)
        return resolve(parameter.annotation, author)

    try:
        raw = inspect.signature(cls).parameters.values()
    except (TypeError, ValueError):
        return Signature(_ONE_VALUE, Any, "sync")
    author = next(base for base in cls.__mro__ if vars(base).keys() & {"__init__", "__new__"})
    parameters = [p.replace(annotation=Any if p.annotation is p.empty else type_of(p)) for p in raw]
    # The result is left out, because a cache entry that held its class would never go.
    return Signature(tuple(parameters), Any, "sync")


def _partial(fn: "partial[Any]") -> Signature:
    inner = signature_of(fn.func)
    parameters = []
    by_keyword = False
    for index, parameter in enumerate(inner.parameters):
        if parameter.kind in POSITIONAL and index < len(fn.args):
            continue
        if parameter.name in fn.keywords and parameter.kind is not Parameter.POSITIONAL_ONLY:
            parameter = parameter.replace(default=fn.keywords[parameter.name])
            by_keyword = True
        # Once one parameter is given by keyword, no later one can be reached by position.
        if by_keyword and parameter.kind is Parameter.POSITIONAL_OR_KEYWORD:
            parameter = parameter.replace(kind=Parameter.KEYWORD_ONLY)
        if not (by_keyword and parameter.kind is Parameter.VAR_POSITIONAL):
            parameters.append(parameter)
    if inner.parameters is _ONE_VALUE:
        return inner
    return Signature(tuple(parameters), inner.returns, inner.style)


_functions = _Cache(_function)
_methods = _Cache(lambda function: without_self(_functions.get(function)))
_partials = _Cache(_partial)
_classes = _Cache(_constructor)
_others = _Cache(_inspected)
