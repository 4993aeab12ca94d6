"""What a callable takes and returns, and how it is run."""

import inspect
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from inspect import Parameter
from types import FunctionType, MethodDescriptorType, MethodType, WrapperDescriptorType
from typing import Any, Literal, Self, get_origin
from weakref import WeakKeyDictionary

from graphflow.errors import DefinitionError
from graphflow.typecheck import expand
from graphflow.typecheck.expand import resolve
from graphflow.typecheck.forms import has_unresolved, split
from graphflow.typecheck.inheritance import bindings_in
from graphflow.typecheck.names import Names, annotations_of, globals_of, raw_signature
from graphflow.typecheck.stdlib import TEXT_RESULTS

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
    def has_variables(self) -> bool:
        """Whether it mentions a type variable or `Self`."""
        types = [self.returns, *(p.annotation for p in self.parameters)]
        return expand.is_generic(types) or expand.replace(types, {Self: Any}) is not types


class _SignatureCache:
    """Signatures by callable. The keys are weak, so the cache keeps no callable alive."""

    def __init__(self, read: Callable[[Any], Signature]) -> None:
        self._read = read
        self._known: WeakKeyDictionary[Any, tuple[Signature, int | None]] = WeakKeyDictionary()

    def get(self, fn: Any) -> Signature:
        if known := self._known.get(fn):
            signature, name_count = known
            # An unresolved name may have been defined since, or its module imported.
            if name_count is None or name_count == _count_names(fn):
                return signature
        signature = self._read(fn)
        types = (signature.returns, *[p.annotation for p in signature.parameters])
        self._known[fn] = signature, _count_names(fn) if has_unresolved(types) else None
        return signature


def _count_names(fn: Any) -> int:
    return len(globals_of(fn)) + len(sys.modules)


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
        return _read_by_inspect(fn)


def unbound_method(fn: Any) -> tuple[type, Any] | None:
    """The class and the result of a method such as `str.strip`, whose `self` has no annotation."""
    if isinstance(fn, MethodDescriptorType | WrapperDescriptorType):
        return fn.__objclass__, TEXT_RESULTS.get(fn, Any)
    if type(fn) is FunctionType:
        signature = signature_of(fn)
        if [(p.name, p.annotation) for p in signature.parameters[:1]] == [("self", Any)]:
            cls = Names(inspect.unwrap(fn)).enclosing_class()
            return (cls, signature.returns) if isinstance(cls, type) else None
    return None


def without_self(signature: Signature) -> Signature:
    """The signature of a method as its callers see it."""
    parameters = signature.parameters
    if parameters and parameters[0].kind in POSITIONAL:
        parameters = parameters[1:]
    return Signature(parameters, signature.returns, signature.style)


def _method(function: FunctionType, receiver: Any) -> Signature:
    signature = _methods.get(function)
    if not signature.has_variables:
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
    return _methods.get(function).map(lambda annotation: expand.replace(annotation, bindings))


def _unbound(attribute: Any) -> Any:
    function = attribute.__func__ if isinstance(attribute, classmethod) else attribute
    return function if isinstance(function, FunctionType) else None


def _read_function(fn: FunctionType) -> Signature:
    """Read a simple function from its code object, several times faster than `inspect` does."""
    code = fn.__code__
    if (
        fn.__dict__
        or fn.__defaults__
        or code.co_posonlyargcount
        or code.co_kwonlyargcount
        or code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS)
    ):
        return _read_by_inspect(fn)
    annotations = annotations_of(fn)
    parameters = []
    for name in code.co_varnames[: code.co_argcount]:
        tp = resolve(annotations[name], fn) if name in annotations else Any
        parameters.append(Parameter(name, Parameter.POSITIONAL_OR_KEYWORD, annotation=tp))
    returns = resolve(annotations["return"], fn) if "return" in annotations else Any
    style = _STYLES[code.co_flags & _STYLE_FLAGS]
    return Signature(tuple(parameters), returns, style)


def _read_by_inspect(fn: Any) -> Signature:
    try:
        raw = raw_signature(fn)
    except (TypeError, ValueError):  # Many builtins have no signature.
        return Signature(_ONE_VALUE, Any, "sync")
    owner = _annotated_function(fn)
    signature = Signature(tuple(raw.parameters.values()), raw.return_annotation, _style(fn))
    return signature.map(lambda tp: Any if tp is Parameter.empty else resolve(tp, owner))


def _annotated_function(fn: Any) -> Any:
    """The function under all wrappers, on which the annotations were written."""
    fn = inspect.unwrap(fn)
    if isinstance(fn, partial):
        return _annotated_function(fn.func)
    if isinstance(fn, MethodType):
        return _annotated_function(fn.__func__)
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


def _read_constructor(cls: type) -> Signature:
    def type_of(parameter: Parameter) -> Any:
        # A generated constructor gathers fields from bases that may be in other modules.
        for base in cls.__mro__:
            if annotations_of(base).get(parameter.name) == parameter.annotation:
                return resolve(parameter.annotation, base)
        return resolve(parameter.annotation, author)

    try:
        raw = raw_signature(cls).parameters.values()
    except (TypeError, ValueError):
        return Signature(_ONE_VALUE, Any, "sync")
    author = next(base for base in cls.__mro__ if vars(base).keys() & {"__init__", "__new__"})
    parameters = [p.replace(annotation=Any if p.annotation is p.empty else type_of(p)) for p in raw]
    # The result type is left out: a weak cache entry that held its own key would never be freed.
    return Signature(tuple(parameters), Any, "sync")


def _read_partial(fn: "partial[Any]") -> Signature:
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


_functions = _SignatureCache(_read_function)
_methods = _SignatureCache(lambda function: without_self(_functions.get(function)))
_partials = _SignatureCache(_read_partial)
_classes = _SignatureCache(_read_constructor)
_others = _SignatureCache(_read_by_inspect)
