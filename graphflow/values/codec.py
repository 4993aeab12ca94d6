"""Values to JSON data and back, through their declared types.

Pydantic's own form, with the notes of notes.py, is used wherever it brings the value back
unchanged. Where it does not (a subclass, an ambiguous union, a date under `Any`), the value is
tagged with its class:

    {"$": name, "value": data}    pydantic's form for that class
    {"$": name, "parts": ...}     its fields or items, each stored by the same rule
    {"$": name, "pairs": ...}     a dict's keys and values, where the keys are not all text
    {"$": name, "base64": text}   bytes that are not UTF-8

The name is empty for the declared class itself. A tag may have more keys:

    "module"  the class's module, where the declared type admits several classes of its name
    "nth"     which reading was used, where it admits the class in several ways: `list[A] | list[B]`
    "not"     the other classes that had the same fields at the time, so that none of them is later
              mistaken for this class under a new name
    "set"     the set fields of a model in parts, unless those are all its parts

Only a whole value or a part can be a tag, and a dict with a "$" key is always stored in parts, so
user data is never mistaken for one.
"""

from base64 import b64decode, b64encode
from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime, time
from functools import cached_property, lru_cache
from typing import Any

from pydantic import BaseModel, PydanticUserError

from graphflow.errors import UnstorableValueError
from graphflow.typecheck import (
    class_of,
    describe,
    extra_items,
    fields_of,
    members,
    misfit,
)
from graphflow.values.classes import (
    CLASS_BY_NAME,
    UnknownClassError,
    admitted_classes,
    classes_in,
    classes_with_fields,
    is_open,
    look_alikes_in,
    name_of,
)
from graphflow.values.declared import as_declared
from graphflow.values.delta import Data, identical
from graphflow.values.direct import Form, NotDirect, form_for, own_form
from graphflow.values.notes import SET
from graphflow.values.parts import (
    COLLECTIONS,
    SCALARS,
    LostFieldError,
    assemble,
    holds,
    key_type,
    limit_depth,
    part_type,
    same,
    secret_classes,
)
from graphflow.values.plain import PlainForm
from graphflow.values.records import form_with_records

_NOT_PLAIN = object()


def codec_for(declared: Any, also: tuple[type, ...] = ()) -> "Codec":
    """The codec of a type. Under `Any`, it stores the classes in `also` as if registered."""
    try:
        return _cached(declared, also)
    except TypeError:  # Annotated metadata need not be hashable.
        return Codec(declared, also)


class Codec:
    """Stores the values of one declared type, or refuses them."""

    def __init__(self, declared: Any, also: tuple[type, ...] = ()) -> None:
        self.declared, self._also = declared, also
        alternatives = members(declared)
        self._scalars = {cls for cls in SCALARS if cls in alternatives}
        self._open = any(map(is_open, alternatives))
        self._admits_anything = declared is Any or declared is object
        if self._open:
            self._scalars |= SCALARS
        if self._scalars & {int, float}:
            self._scalars |= {int, bool}

    def dump(self, value: Any, path: str = "value") -> Data:
        """Return the data of a value, which shares nothing with it."""
        return self.store(value, path)[0]

    def store(self, value: Any, path: str = "value") -> tuple[Data, Any]:
        """Return the data, and the value as it will load: itself, or else as its declared type."""
        try:
            return self.dump_exactly(value, path), value
        except UnstorableValueError:
            if (converted := as_declared(value, self.declared, path)) is value:
                raise
        return self.dump_exactly(converted, path), converted

    def as_loaded(self, value: Any) -> Any:
        """The value as it will load. One that cannot be stored is left as it is."""
        with suppress(UnstorableValueError):
            return self.store(value)[1]
        return value

    def dump_exactly(self, value: Any, path: str = "value", depth: int = 0) -> Data:
        """Return data that loads as an equal value of the same type."""
        if self._admits_anything and (form := own_form(type(value))):
            with suppress(NotDirect):  # Our classes keep their names, so this tag needs no trial.
                return {"$": name_of(type(value)), "value": form.write(value)}
        data = self.dump_plain(value)
        return self._tagged(value, path, depth) if data is _NOT_PLAIN else data

    def load(self, data: Data) -> Any:
        """Return a fresh value. Raise ValueError if the data does not fit the type."""
        if type(data) in self._scalars:
            return data
        if type(data) is dict and "$" in data:
            return _load_tagged(*self._class_of(data), data, self._also)
        if self._direct is not None:
            try:
                return self._direct.read(data)
            except NotDirect:
                pass
        if self._plain is None:
            raise ValueError(f"the stored value is no {describe(self.declared)}")
        return self._plain.load(data)

    def is_unchanged(self, value: Any, data: Data) -> bool:
        """Whether a value that was loaded from this data is still as it was then."""
        with suppress(NotDirect):
            if self._direct is not None and identical(self._direct.write(value), data):
                return True
        return same(value, self.load(data))

    @cached_property
    def _direct(self) -> Form | None:
        if (form := form_for(self.declared)) is not None or self._plain is None:
            return form
        return form_with_records(self.declared, lambda field: codec_for(field).general_form())

    def general_form(self) -> Form:
        """Pydantic's form of a field that has no direct one, with the trial load."""

        def write(value: Any) -> Data:
            if (data := self._dump_with_trial(value)) is _NOT_PLAIN:
                raise NotDirect
            return data

        def read(data: Data) -> Any:
            if self._plain is not None:
                with suppress(ValueError):  # The whole record's error says more.
                    return self._plain.load(data)
            raise NotDirect

        return Form(write, read)

    @cached_property
    def _plain(self) -> PlainForm | None:
        try:
            return PlainForm(self.declared)
        except PydanticUserError:  # Such as an abstract base, whose subclasses may be data.
            return None

    @cached_property
    def _never_plain(self) -> tuple[type, ...]:
        """The classes to search a value for, since pydantic must not be given them.

        It would use up an iterator, and a model's own serializer may reveal a secret. A message
        under `Any` would only fail its trial, which takes long.
        """
        secrets = secret_classes()
        may_hold_any = self._open or any(issubclass(c, secrets) for c in classes_in(self.declared))
        never = [*look_alikes_in(self.declared), *((Iterator, *secrets) if may_hold_any else ())]
        if self._direct is not None and {dict, list, str}.issuperset(classes_in(self.declared)):
            never += filter(own_form, CLASS_BY_NAME.values())
        return tuple(never)

    def dump_plain(self, value: Any) -> Data:
        """Pydantic's form of a value if that loads back unchanged, and otherwise `_NOT_PLAIN`."""
        if type(value) in self._scalars:
            return value
        if self._direct is not None:
            try:
                return self._direct.write(value)
            except NotDirect:
                pass
        data = self._dump_with_trial(value)
        return _NOT_PLAIN if type(data) in self._scalars else data  # It would load as it is.

    def _dump_with_trial(self, value: Any) -> Data:
        if self._plain is None or isinstance(value, Iterator):
            return _NOT_PLAIN
        with suppress(Exception):  # Serializers raise anything. The tagged form says what failed.
            if self._never_plain and holds(value, self._never_plain):
                return _NOT_PLAIN
            data = self._plain.dump(value)
            if not (type(data) is dict and "$" in data) and same(value, self._plain.load(data)):
                return data
        return _NOT_PLAIN

    def _tagged(self, value: Any, path: str, depth: int) -> Data:
        cls = type(value)
        limit_depth(depth, path)
        if hasattr(cls, "__stored__"):
            value.__stored__()  # It may refuse.
        if isinstance(value, secret_classes()):
            raise UnstorableValueError(
                f"{path} is a {cls.__name__}, and secrets are never stored. Pass it as deps."
            )
        admitted = list(admitted_classes(self.declared, self._also))
        readings = [read_as for known, read_as in admitted if known is cls]
        if not readings:
            raise UnstorableValueError(f"{path} {self._why_not_admitted(value)}")
        fitting = (nth for nth, read_as in enumerate(readings) if misfit(value, read_as) is None)
        nth = next(fitting, 0) if len(readings) > 1 else 0
        read_as = readings[nth]
        # The declared class goes unnamed, so that renaming it changes nothing.
        is_declared = members(self.declared) == (read_as,) and class_of(read_as) is cls
        tag: dict[str, Data] = {"$": "" if is_declared else name_of(cls)}
        if any(name_of(k) == tag["$"] and k.__module__ != cls.__module__ for k, _ in admitted):
            tag["module"] = cls.__module__
        if nth:
            tag["nth"] = nth
        plain = _NOT_PLAIN if cls in (*COLLECTIONS, dict) else codec_for(read_as).dump_plain(value)
        if plain is _NOT_PLAIN:
            tag |= _dump_parts(value, read_as, path, depth + 1, self._also)
        else:
            tag["value"] = plain
        if tag["$"] and cls is not dict and (keys := _field_names(tag)) is not None:
            others = {name_of(other) for other in classes_with_fields(self.declared, keys)} - {
                tag["$"]
            }
            if others:
                tag["not"] = sorted(others)
        if not self._comes_back(value, tag):
            raise UnstorableValueError(
                f"{path}, a {cls.__name__}, would not come back from storage as it is. {_hint(cls)}"
            )
        return tag

    def _comes_back(self, value: Any, data: Data) -> bool:
        try:
            return same(value, self.load(data))
        except Exception:
            return False

    def _why_not_admitted(self, value: Any) -> str:
        name = type(value).__name__
        if self._open:
            return (
                f"is a {name}, which cannot be stored under {describe(self.declared)}. "
                f"Declare its type with an annotation, or call register_type({name}, ...)."
            )
        what = "None" if value is None else f"a {name}"
        return f"is {what}, but is declared as {describe(self.declared)}. Change one of the two."

    def _class_of(self, tag: dict[str, Data]) -> tuple[type, Any]:
        """The class that a tag names, and the type to read its data as."""
        if self._admits_anything and (cls := CLASS_BY_NAME.get(tag["$"])) and own_form(cls):
            return cls, cls
        admitted = admitted_classes(self.declared, self._also)
        named = [pair for pair in admitted if tag["$"] in ("", name_of(pair[0]))]
        if named:
            named.sort(key=lambda pair: "module" in tag and pair[0].__module__ != tag["module"])
            readings = [pair for pair in named if pair[0] is named[0][0]]
            return readings[min(tag.get("nth", 0), len(readings) - 1)]
        # The name is unknown, so the class may have been renamed. Accept that if exactly one class
        # has the stored fields and did not exist beside it when the value was stored.
        keys = _field_names(tag)
        found = classes_with_fields(self.declared, keys) if keys is not None else {}
        renamed = [pair for pair in found.items() if name_of(pair[0]) not in tag.get("not", ())]
        if len(renamed) != 1:
            raise UnknownClassError(tag["$"], self.declared)
        return renamed[0]


_cached = lru_cache(maxsize=4096, typed=True)(Codec)


def _hint(cls: type) -> str:
    if cls is defaultdict:
        return "Its default_factory is not stored. Make it a plain dict."
    if issubclass(cls, datetime | time):
        return "Make it a plain datetime or time, whose zone is a ZoneInfo or a fixed offset."
    plain = next((base for base in (str, dict, *COLLECTIONS) if issubclass(cls, base)), None)
    if plain is not None:
        return f"Make it a plain {plain.__name__}."
    if cls is deque:
        return "Its maxlen is not stored, so use a list."
    if fields_of(cls) is None:
        return "It has no JSON form that loads again. Give data, a dataclass or a model."
    return "Secrets, connections and private or excluded fields are not stored: pass them as deps."


def _field_names(tag: dict[str, Data]) -> list[str] | None:
    fields = tag.get("value", tag.get("parts"))
    return [key for key in fields if key != SET] if isinstance(fields, dict) else None


def _dump_parts(
    value: Any, read_as: Any, path: str, depth: int, also: tuple[type, ...]
) -> dict[str, Data]:
    def dump(key: Any, part: Any, step: str) -> Data:
        return codec_for(part_type(read_as, key), also).dump_exactly(part, path + step, depth)

    if type(value) is bytes:
        return {"base64": b64encode(value).decode()}
    if type(value) in COLLECTIONS:
        return {"parts": [dump(index, item, f"[{index}]") for index, item in enumerate(value)]}
    if type(value) is dict:
        if fields_of(read_as) is not None and (reason := misfit(value, read_as)):
            raise UnstorableValueError(f"{path} is no {describe(read_as)}: {reason}.")
        if all(type(key) is str for key in value):
            return {"parts": {key: dump(key, item, f"[{key!r}]") for key, item in value.items()}}
        keys = codec_for(key_type(read_as), also)
        return {
            "pairs": [
                [keys.dump_exactly(key, f"a key of {path}", depth), dump(key, item, f"[{key!r}]")]
                for key, item in value.items()
            ]
        }
    # By getattr, at which an ORM's row loads the fields that have expired.
    fields = {name: getattr(value, name) for name in fields_of(type(value)) or ()}
    if isinstance(value, BaseModel):
        fields |= value.model_extra or {}
        # What a model excludes from its dumps stays out of ours.
        excluded = {name for name, field in type(value).model_fields.items() if field.exclude}
        fields = {name: item for name, item in fields.items() if name not in excluded}
    tag: dict[str, Data] = {
        "parts": {name: dump(name, item, f".{name}") for name, item in fields.items()}
    }
    if isinstance(value, BaseModel) and value.model_fields_set != fields.keys():
        tag["set"] = sorted(value.model_fields_set)
    return tag


def _load_tagged(cls: type, read_as: Any, tag: dict[str, Data], also: tuple[type, ...]) -> Any:
    def load(key: Any, part: Data) -> Any:
        return codec_for(part_type(read_as, key), also).load(part)

    if "value" in tag:
        return codec_for(read_as).load(tag["value"])
    if "base64" in tag:
        if cls is not bytes:
            raise ValueError(f"the stored value is no {describe(read_as)}")
        return b64decode(tag["base64"])
    if "pairs" in tag:
        keys = codec_for(key_type(read_as), also)
        return {keys.load(key): load(key, part) for key, part in tag["pairs"]}
    if cls in COLLECTIONS and isinstance(tag["parts"], list):
        return cls(load(index, part) for index, part in enumerate(tag["parts"]))
    if isinstance(tag["parts"], list) or (cls is not dict and fields_of(read_as) is None):
        raise ValueError(f"the stored value is no {describe(read_as)}")
    values = {key: load(key, part) for key, part in tag["parts"].items()}
    if cls is not dict:
        return assemble(cls, values, tag.get("set", values))
    if (fields := fields_of(read_as)) is not None:
        if extra_items(read_as) is None and (lost := [key for key in values if key not in fields]):
            raise LostFieldError(f"{describe(read_as)}.{lost[0]}")
        if missing := [key for key in fields if fields[key].required and key not in values]:
            raise ValueError(
                f"{describe(read_as)} needs {missing[0]!r}, which the stored value lacks"
            )
    return values
