"""Whether the values of one type can be given to another."""

from collections import abc
from enum import Enum, Flag
from typing import Any, NewType, TypeVar

from typing_extensions import get_protocol_members, is_protocol, is_typeddict

from graphflow.typecheck import nominal, structural
from graphflow.typecheck.arguments import arguments_as
from graphflow.typecheck.attributes import attribute_of
from graphflow.typecheck.degrees import Degree
from graphflow.typecheck.forms import BOTTOMS, CALLABLE, LITERALS, is_any, literal, split
from graphflow.typecheck.inheritance import derives
from graphflow.typecheck.peeling import alternatives
from graphflow.typecheck.signatures import Signature
from graphflow.typecheck.stdlib import PROMOTIONS
from graphflow.typecheck.variables import substitute, upper_bound

# Ends the comparison of types that grow as they recur, such as `Box[T]` with a `Box[list[T]]`.
_MAX_DEPTH = 40


class Fit(Enum):
    """Whether none, some or all of a type's values belong to another type."""

    NO = "no"
    MAYBE = "maybe"
    YES = "yes"


def fits(source: Any, target: Any) -> Fit:
    """Whether values of `source` can be given where `target` is asked for.

    A free variable in `target` takes whatever its bound or constraints allow.
    """
    if source is target or target is Any:
        return Fit.YES
    try:
        degree = Degree.ALL if source == target else Comparison()(substitute(source, {}), target)
    except (TypeError, RecursionError):  # A form that typing itself cannot rebuild or compare.
        return Fit.MAYBE
    return Fit.YES if degree is Degree.ALL else Fit.MAYBE if degree else Fit.NO


class Comparison:
    """Compares types, and remembers the pairs that it has met so that recursive ones end."""

    def __init__(self) -> None:
        self._known: dict[Any, Degree] = {}
        self._open: dict[Any, bool] = {}  # For each pair under way, whether it has recurred.

    def __call__(self, source: Any, target: Any) -> Degree:
        if source == target:
            return Degree.ALL
        pair = _hashable(source), _hashable(target)
        if pair in self._known:
            return self._known[pair]
        if pair in self._open:
            self._open[pair] = True
            return Degree.ALL
        if len(self._open) > _MAX_DEPTH:
            raise RecursionError
        self._open[pair] = False
        settled = len(self._known)
        degree = self._unions(source, target)
        if self._open.pop(pair) and degree is not Degree.ALL:
            # What was concluded on the hope that this pair fits is void.
            for stale in list(self._known)[settled:]:
                del self._known[stale]
        self._known[pair] = degree
        return degree

    def _unions(self, source: Any, target: Any) -> Degree:
        wanted = [
            case
            for tp in _cases(target)
            for case in (_cases(upper_bound(tp)) if isinstance(tp, TypeVar) else [tp])
        ]
        if any(is_any(case) or case is object for case in wanted):
            return Degree.ALL
        degrees = [self._case(case, target, wanted) for case in _cases(source)] or [Degree.ALL]
        return min(degrees) or min(max(degrees), Degree.SOME)

    def _case(self, source: Any, target: Any, wanted: list[Any]) -> Degree:
        """The fit of one alternative of the source."""
        if source in wanted:
            return Degree.ALL
        if is_any(source):
            return Degree.GRADUAL
        if isinstance(source, TypeVar):
            # The source's own were erased, so this one is free to be what is asked for.
            return Degree.ALL if self(upper_bound(source), target) else Degree.NONE
        if isinstance(source, NewType):
            # Two NewTypes of one class exist in order to be kept apart.
            plain = [case for case in wanted if not _is_sibling(case, source)]
            return self._case(source.__supertype__, target, plain) if plain else Degree.NONE
        if any(split(case)[0] in LITERALS for case in wanted) and (values := _values(source)):
            degrees = [self._case(literal(value), target, wanted) for value in values]
            return min(degrees) or min(max(degrees), Degree.SOME)
        return max((self._single(source, case) for case in wanted), default=Degree.NONE)

    def _single(self, source: Any, target: Any) -> Degree:
        """The fit of two types, neither of which is a union."""
        if isinstance(target, NewType):
            return min(self(source, target.__supertype__), Degree.SOME)
        if isinstance(source, Signature) or isinstance(target, Signature):
            return self._callables(source, target)
        (cls, given), (base, wanted) = split(source), split(target)
        if cls in LITERALS:
            # A literal is of exactly its class, so it is of no subclass.
            kind = type(given[0])
            is_subclass = isinstance(base, type) and kind in base.__mro__[1:]
            return Degree.NONE if base in LITERALS or is_subclass else self(kind, target)
        if base in LITERALS:
            kind = type(wanted[0])
            return min(self(source, kind), self(kind, source), Degree.SOME)
        if not (isinstance(cls, type) and isinstance(base, type)):
            return Degree.GRADUAL  # A form unknown to us says as little as `Any`.
        if cls is object:
            return Degree.SOME
        if is_typeddict(cls) or is_typeddict(base):
            return self._typed_dicts(source, target)
        return self._classes(source, target)

    def _classes(self, source: Any, target: Any) -> Degree:
        cls, base = split(source)[0], split(target)[0]
        if base is CALLABLE:
            return self._callables(source, target) or self._narrowed(source, target)
        if derives(cls, base):
            return nominal.upcast(self, source, target)
        if issubclass(cls, PROMOTIONS.get(base, ())):
            return Degree.ALL
        if cls is type and any(derives(type(tp), base) for tp in split(source)[1]):
            return Degree.GRADUAL if split(target)[1] else Degree.ALL  # By its metaclass.
        if is_protocol(base):
            degree = structural.attributes(self, source, target, get_protocol_members(base))
            return degree or self._narrowed(source, target)
        return self._narrowed(source, target)

    def _narrowed(self, source: Any, target: Any) -> Degree:
        """Whether the target is a special case of the source."""
        cls, base = split(source)[0], split(target)[0]
        if cls is base:
            return Degree.NONE
        if cls is CALLABLE:
            return min(self._callables(target, source), Degree.SOME)
        if derives(base, cls):
            return nominal.downcast(self, source, target)
        if is_protocol(cls):
            names = get_protocol_members(cls)
            return min(structural.attributes(self, target, source, names), Degree.SOME)
        return Degree.NONE

    def _typed_dicts(self, source: Any, target: Any) -> Degree:
        cls, base = split(source)[0], split(target)[0]
        if is_typeddict(cls) and is_typeddict(base):
            return structural.typed_dicts(self, source, target)
        if is_typeddict(base):
            if derives(dict, cls) and derives(cls, abc.Mapping):
                return structural.mapping_to_typed_dict(self, source, target)
            is_subclass = derives(cls, abc.Mapping)
            return Degree.NONE if is_subclass else min(self(source, dict[str, Any]), Degree.SOME)
        if is_protocol(base):
            return self(dict[str, object], target)
        if not (derives(dict, base) and derives(base, abc.Mapping)):
            is_subclass = derives(base, abc.Mapping)
            return Degree.NONE if is_subclass else self(abc.Mapping[str, object], target)
        keys, values = arguments_as(target, abc.Mapping) or (Any, Any)
        if not (
            self(str, keys) and all(self(v, values) for v in structural.required_types(source))
        ):
            return Degree.NONE
        return max(self(abc.Mapping[str, object], target), Degree.SOME)

    def _callables(self, source: Any, target: Any) -> Degree:
        given, wanted = _call_of(source), _call_of(target)
        if isinstance(given, Signature) and isinstance(wanted, Signature):
            return structural.signatures(self, given, wanted)
        return Degree.NONE if given is None or wanted is None else Degree.GRADUAL


def _cases(tp: Any) -> list[Any]:
    """A type's alternatives, with one for each literal value and none for `Never`."""
    cases: list[Any] = []
    for case in alternatives(tp):
        origin, arguments = split(case)
        if origin in LITERALS:
            cases.extend(map(literal, arguments))
        elif case not in BOTTOMS:
            cases.append(case)
    return cases


def _values(tp: Any) -> list[Any]:
    """All the values of a class that has only a few."""
    if tp is bool:
        return [True, False]
    is_enum = isinstance(tp, type) and issubclass(tp, Enum) and not issubclass(tp, Flag)
    return list(tp) if is_enum else []


def _is_sibling(tp: Any, new_type: Any) -> bool:
    if not isinstance(tp, NewType) or isinstance(new_type.__supertype__, NewType):
        return False
    return not _refines(tp, new_type)


def _refines(tp: Any, new_type: Any) -> bool:
    return tp is new_type or (isinstance(tp, NewType) and _refines(tp.__supertype__, new_type))


def _call_of(tp: Any) -> Any:
    if isinstance(tp, Signature):
        return tp
    if not isinstance(split(tp)[0], type):
        return None
    call = attribute_of(tp, "__call__")
    return call and call.type


def _hashable(tp: Any) -> Any:
    try:
        hash(tp)
    except TypeError:  # Annotated metadata and parameter defaults can be anything.
        return repr(tp)
    return tp
