"""Checking a value against a type, without converting it, consuming it or quoting it."""

import inspect
from collections import abc
from collections.abc import Iterable, Iterator
from dataclasses import is_dataclass
from functools import cached_property
from itertools import repeat
from typing import Any, NamedTuple, TypeVar

from typing_extensions import get_protocol_members, is_protocol, is_typeddict

from graphflow.base.hints import closest
from graphflow.typecheck.attributes import arguments_as, attribute_of, extra_items, fields_of
from graphflow.typecheck.expand import members, upper_bound
from graphflow.typecheck.fit import Fit, fits
from graphflow.typecheck.forms import BOTTOMS, CALLABLE, LITERALS, describe, is_any, is_model, split
from graphflow.typecheck.inheritance import derives, is_named_tuple, shape_of
from graphflow.typecheck.signatures import Signature, signature_of
from graphflow.typecheck.stdlib import FILES, PROMOTIONS

_ABSENT = object()
_REREADABLE = (abc.Sequence, abc.Set, abc.Mapping, abc.ValuesView)


class _Mismatch(NamedTuple):
    """Where in a value the check failed, and why."""

    path: str
    reason: str

    def under(self, step: str) -> "_Mismatch":
        return _Mismatch(step + self.path, self.reason)


def misfit(value: Any, tp: Any, *, source: Any = Any) -> str | None:
    """Where and why a value is not of a type, or None if it is.

    `source` is the type that the value was declared as. A key that one of its TypedDicts
    declares is not a typo, so it may be passed to a TypedDict that lacks it.
    """
    if _plainly_is(value, tp):
        return None
    try:
        mismatch = _Inspection(source).check(value, tp)
    except RecursionError:
        return "it is nested too deeply to be checked"
    return None if mismatch is None else f"{mismatch.path or 'it'} {mismatch.reason}"


class _Inspection:
    """One walk through a value."""

    def __init__(self, source: Any) -> None:
        self._source = source
        # A value may hold itself, or hold one part many times. Each entry holds on to its object,
        # so that no other object can get the same id.
        self._seen: dict[tuple[int, int], tuple[Any, _Mismatch | None]] = {}
        self._cases: dict[int, tuple[Any, list[Any]]] = {}

    def check(self, value: Any, tp: Any) -> _Mismatch | None:
        if _plainly_is(value, tp):
            return None
        mismatches = []
        for case in self._cases_of(tp):
            if _plainly_is(value, case):
                return None
            if _is_kind(value, case):
                if (mismatch := self._contents_once(value, case)) is None:
                    return None
                mismatches.append((case, mismatch))
        if mismatches:
            # Report the alternative that was most likely meant: the one whose Literal keys the
            # value has, and then the one that failed deepest inside the value.
            return max(mismatches, key=lambda f: (_has_tags(value, f[0]), len(f[1].path)))[1]
        literals = [split(case)[1] for case in self._cases_of(tp) if split(case)[0] in LITERALS]
        if any(type(value) is type(constant) for group in literals for constant in group):
            return _Mismatch("", f"is {_with_article(type(value))}, but not {_with_article(tp)}")
        return _wrong_kind(value, upper_bound(tp) if isinstance(tp, TypeVar) else tp)

    @cached_property
    def _source_keys(self) -> set[str]:
        return _declared_keys(self._source)

    def _cases_of(self, tp: Any) -> list[Any]:
        if id(tp) not in self._cases:
            bounded = (upper_bound(m) if isinstance(m, TypeVar) else m for m in members(tp))
            self._cases[id(tp)] = tp, [case for member in bounded for case in members(member)]
        return self._cases[id(tp)][1]

    def _contents_once(self, value: Any, tp: Any) -> _Mismatch | None:
        key = id(value), id(tp)
        if key not in self._seen:
            self._seen[key] = value, None
            self._seen[key] = value, self._contents(value, tp)
        return self._seen[key][1]

    def _contents(self, value: Any, tp: Any) -> _Mismatch | None:
        """Look into a value that is of the right kind."""
        cls, arguments = split(tp)
        if not isinstance(cls, type) or cls is Any:
            return None
        if is_typeddict(cls):
            return self._keys(value, tp)
        if is_protocol(cls) and not derives(type(value), cls):
            return self._attributes(value, tp)
        if not arguments and tp != tuple[()]:
            return None
        if cls is CALLABLE or cls is type:
            own = type[value] if isinstance(value, type) else _signature(value)
            return _Mismatch("", f"is not {_with_article(tp)}") if fits(own, tp) is Fit.NO else None
        if is_model(cls) or isinstance(value, str | bytes | bytearray | range):
            return _wrong_kind(value, tp) if fits(type(value), tp) is Fit.NO else None
        if is_dataclass(cls) or is_named_tuple(cls):
            return None
        if isinstance(value, _REREADABLE) and not isinstance(value, Iterator):
            return self._collection(value, tp)
        return None

    def _collection(self, value: Any, tp: Any) -> _Mismatch | None:
        if split(tp)[0] is tuple:
            if (types := shape_of(tp).at_length(len(value))) is None:
                return _Mismatch("", f"is a tuple of length {len(value)}, not {_with_article(tp)}")
            return self._items(value, types)
        if pair := arguments_as(tp, abc.Mapping):
            for index, (key, item) in enumerate(value.items()):
                if mismatch := self.check(key, pair[0]):
                    return _Mismatch("", f"has a key that {mismatch.reason}")
                if mismatch := self.check(item, pair[1]):
                    return mismatch.under(f"[{_key_label(key, index)}]")
            return None
        item_type = (arguments_as(tp, abc.Iterable) or (Any,))[0]
        return None if item_type is Any else self._items(value, repeat(item_type))

    def _items(self, value: Any, types: Iterable[Any]) -> _Mismatch | None:
        for index, (item, tp) in enumerate(zip(value, types, strict=False)):
            if type(item) is not tp and (mismatch := self.check(item, tp)):
                if isinstance(value, abc.Sequence):
                    return mismatch.under(f"[{index}]")
                subject = f"whose {mismatch.path}" if mismatch.path else "that"
                return _Mismatch("", f"has an item {subject} {mismatch.reason}")
        return None

    def _keys(self, value: dict[Any, Any], tp: Any) -> _Mismatch | None:
        fields = fields_of(tp) or {}
        absent = [name for name in fields if name not in value]
        for index, (key, item) in enumerate(value.items()):
            if key in fields:
                if mismatch := self.check(item, fields[key].type):
                    return mismatch.under(f"[{key!r}]")
            elif (extra := extra_items(tp)) is not None:
                if mismatch := self.check(item, extra):
                    return mismatch.under(f"[{_key_label(key, index)}]")
            elif key not in self._source_keys:
                reason = (
                    f"has the key {_key_label(key, index)}, which {describe(tp)} does not declare"
                )
                meant = closest(key, absent)
                return _Mismatch("", f"{reason} (did you mean {meant!r}?)" if meant else reason)
        if missing := [repr(name) for name in absent if fields[name].required]:
            keys = "keys" if missing[1:] else "key"
            return _Mismatch(
                "", f"lacks the {keys} {', '.join(missing)}, which {describe(tp)} requires"
            )
        return None

    def _attributes(self, value: Any, tp: Any) -> _Mismatch | None:
        for name in sorted(get_protocol_members(split(tp)[0])):
            # A static look-up runs none of the value's properties.
            found = inspect.getattr_static(value, name, _ABSENT)
            offered, wanted = attribute_of(type(value), name), attribute_of(tp, name)
            if wanted is None:
                continue
            if found is _ABSENT:
                if offered and hasattr(type(value), "__getattr__"):
                    continue
                return _Mismatch(
                    "", f"is {_with_article(type(value))}, which lacks {describe(tp)}'s {name!r}"
                )
            if name not in getattr(value, "__dict__", ()) and hasattr(type(found), "__get__"):
                own = offered.type if offered else Any
            elif isinstance(wanted.type, Signature):
                own = _signature(found) if callable(found) else type(found)
            elif mismatch := self.check(found, wanted.type):
                return mismatch.under(f".{name}")
            else:
                continue
            if fits(own, wanted.type) is Fit.NO:
                return _Mismatch(f".{name}", f"is not as {describe(tp)} declares it")
        return None


def _plainly_is(value: Any, tp: Any) -> bool:
    """Settle the usual cases, which need no look inside the value."""
    if type(value) is tp or tp is Any:
        return True
    return type(tp) is type and isinstance(value, (tp, PROMOTIONS.get(tp, ())))


def _is_kind(value: Any, tp: Any) -> bool:
    """Whether the value has the right class, without a look at its contents."""
    cls, arguments = split(tp)
    if cls in LITERALS:
        return any(type(value) is type(constant) and value == constant for constant in arguments)
    if is_any(tp) or not isinstance(cls, type):
        return tp not in BOTTOMS
    if is_typeddict(cls):
        return isinstance(value, dict)
    return is_protocol(cls) or isinstance(value, (cls, PROMOTIONS.get(cls, ()), FILES.get(cls, ())))


def _has_tags(value: Any, tp: Any) -> bool:
    """Whether a dict agrees with the Literal keys of a TypedDict, such as its "role"."""
    fields = fields_of(tp) if is_typeddict(split(tp)[0]) else None
    return all(
        _is_kind(value[name], field.type)
        for name, field in (fields or {}).items()
        if name in value and split(field.type)[0] in LITERALS
    )


def _signature(fn: Any) -> Any:
    """A callable's signature, unless it is a builtin, whose parameters are only guessed."""
    return signature_of(fn) if inspect.isfunction(fn) or inspect.ismethod(fn) else Any


def _declared_keys(tp: Any) -> set[str]:
    """The keys of all the TypedDicts that occur in a type."""
    keys: set[str] = set()
    types = list(members(tp))
    for known in types:
        cls, inner = split(known)
        if is_typeddict(cls):
            fields = fields_of(known) or {}
            keys.update(fields)
            inner = tuple(field.type for field in fields.values())
        if cls not in LITERALS and len(types) < 1000:
            types.extend(m for part in inner for m in members(part) if m not in types)
    return keys


def _wrong_kind(value: Any, tp: Any) -> _Mismatch:
    return _Mismatch("", f"is {_with_article(type(value))}, not {_with_article(tp)}")


def _with_article(tp: Any) -> str:
    name = describe(tp)
    if name == "None":
        return name
    return f"an {name}" if name[:1] in "aeioAEIO" else f"a {name}"


def _key_label(key: Any, index: int) -> str:
    """How an error names a key. One that may be user data is given by its position instead."""
    is_name = type(key) is str and key.isidentifier() and len(key) <= 30
    return repr(key) if is_name else f"<number {index + 1}>"
