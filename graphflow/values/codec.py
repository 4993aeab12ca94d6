"""Values to JSON data and back, through their declared types.

Pydantic's own form is used wherever it brings the value back unchanged. Where it does not (a
subclass, an ambiguous union, a registered type under `Any`), the value is tagged with its class:

    {"$": name, "value": data}    pydantic's form for that class
    {"$": name, "parts": ...}     its fields or items, each stored by the same rule
    {"$": name, "pairs": ...}     a dict's keys and values, where the keys are not all text
    {"$": name, "base64": text}   bytes that are not UTF-8

The name is empty for the declared class itself. A tag may have two more keys. "nth" says which
reading was used, where the declared type admits the class in several ways, as `list[A] | list[B]`
does. "not" names the other classes that had the same fields at the time, so that none of them is
later mistaken for this class under a new name.

Only a whole value or a part can be a tag, and a dict with a "$" key is always stored in parts, so
user data is never mistaken for one.
"""

from base64 import b64decode, b64encode
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property, lru_cache
from typing import Any

from pydantic import BaseModel, PydanticUserError, TypeAdapter
from pydantic_core import to_json

from graphflow.errors import UnstorableValueError
from graphflow.typecheck import arguments_as, class_of, describe, fields_of, members, misfit
from graphflow.values.classes import admitted_classes, classes_with_fields, is_open, name_of
from graphflow.values.delta import Data
from graphflow.values.fast import NotDirect, copy_containers, is_native, writer_for
from graphflow.values.parts import (
    COLLECTIONS,
    SCALARS,
    assemble,
    attributes,
    holds_an_iterator,
    part_type,
    same,
)

MAX_DEPTH = 100
_NOT_PLAIN = object()


def codec_for(declared: Any) -> "Codec":
    """The codec of a type."""
    try:
        return _cached(declared)
    except TypeError:  # Annotated metadata need not be hashable.
        return Codec(declared)


class Codec:
    """Stores the values of one declared type, or refuses them."""

    def __init__(self, declared: Any) -> None:
        self.declared = declared
        self._write_directly = writer_for(declared)
        alternatives = members(declared)
        self._scalars = {cls for cls in SCALARS if cls in alternatives}
        self._open = any(map(is_open, alternatives))
        if self._open:
            self._scalars |= SCALARS
        if self._scalars & {int, float}:
            self._scalars |= {int, bool}

    def dump(self, value: Any, path: str = "value", depth: int = 0) -> Data:
        """Return data that loads as an equal value of the same type, and shares nothing with it."""
        data = self.dump_plain(value)
        return self._tagged(value, path, depth) if data is _NOT_PLAIN else data

    def load(self, data: Data) -> Any:
        """Return a fresh value. Raise ValueError if the data does not fit the type."""
        if type(data) in self._scalars:
            return data
        if type(data) is dict and "$" in data:
            return _load_tagged(*self._class_of(data), data)
        if self._adapter is None:
            raise ValueError(f"the stored value is no {describe(self.declared)}")
        if self._is_native:
            with suppress(ValueError):  # A strict model takes no dict.
                return self._adapter.validate_python(
                    copy_containers(data), by_alias=False, by_name=True
                )
        text = to_json(data, inf_nan_mode="constants")
        return self._adapter.validate_json(text, by_alias=False, by_name=True)

    @cached_property
    def _is_native(self) -> bool:
        return is_native(self.declared)

    @cached_property
    def _adapter(self) -> TypeAdapter[Any] | None:
        try:
            return TypeAdapter(self.declared)
        except PydanticUserError:  # Such as an abstract base, whose subclasses may be data.
            return None

    def dump_plain(self, value: Any) -> Data:
        """Pydantic's form of a value if that loads back unchanged, and otherwise `_NOT_PLAIN`."""
        if type(value) in self._scalars:
            return value
        if self._write_directly is not None:
            try:
                return self._write_directly(value)
            except NotDirect:
                pass
        if self._adapter is None:
            return _NOT_PLAIN
        with suppress(Exception):  # Serializers raise anything. The tagged form says what failed.
            # pydantic would use up an iterator, or never return from an endless one.
            if holds_an_iterator(value) if self._open else isinstance(value, Iterator):
                return _NOT_PLAIN
            data = self._adapter.dump_python(
                value, mode="json", by_alias=False, round_trip=True, warnings=False
            )
            if not (type(data) is dict and "$" in data) and same(value, self.load(data)):
                return data
        return _NOT_PLAIN

    def _tagged(self, value: Any, path: str, depth: int) -> Data:
        cls = type(value)
        if depth > MAX_DEPTH:
            raise UnstorableValueError(
                f"{path[:80]}... contains itself, or is nested more than {MAX_DEPTH} deep."
            )
        readings = [read_as for known, read_as in admitted_classes(self.declared) if known is cls]
        if not readings:
            raise UnstorableValueError(f"{path} {self._why_not_admitted(value)}")
        fitting = (nth for nth, read_as in enumerate(readings) if misfit(value, read_as) is None)
        nth = next(fitting, 0) if len(readings) > 1 else 0
        read_as = readings[nth]
        # The declared class goes unnamed, so that renaming it changes nothing.
        is_declared = members(self.declared) == (read_as,) and class_of(read_as) is cls
        tag: dict[str, Data] = {"$": "" if is_declared else name_of(cls)}
        if nth:
            tag["nth"] = nth
        plain = _NOT_PLAIN if cls in (*COLLECTIONS, dict) else codec_for(read_as).dump_plain(value)
        if plain is _NOT_PLAIN:
            tag |= _dump_parts(value, read_as, path, depth + 1)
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
        named = [
            pair for pair in admitted_classes(self.declared) if tag["$"] in ("", name_of(pair[0]))
        ]
        if named:
            readings = [pair for pair in named if pair[0] is named[0][0]]
            return readings[min(tag.get("nth", 0), len(readings) - 1)]
        # The name is unknown, so the class may have been renamed. Accept that if exactly one class
        # has the stored fields and did not exist beside it when the value was stored.
        keys = _field_names(tag)
        found = classes_with_fields(self.declared, keys) if keys is not None else {}
        renamed = [pair for pair in found.items() if name_of(pair[0]) not in tag.get("not", ())]
        if len(renamed) != 1:
            raise ValueError(
                f"{describe(self.declared)} admits no class named {tag['$']!r}; "
                "import it, or give a class that name with register_type()"
            )
        return renamed[0]


_cached = lru_cache(maxsize=4096, typed=True)(Codec)


def _hint(cls: type) -> str:
    plain = next((base for base in (str, dict, *COLLECTIONS) if issubclass(cls, base)), None)
    if plain is not None:
        return f"Make it a plain {plain.__name__}."
    if cls is deque:
        return "Its maxlen is not stored, so use a list."
    return "Secrets, connections and private or excluded fields are not stored: pass them as deps."


def _field_names(tag: dict[str, Data]) -> list[str] | None:
    fields = tag.get("value", tag.get("parts"))
    return list(fields) if isinstance(fields, dict) else None


def _key_type(read_as: Any) -> Any:
    return (arguments_as(read_as, Mapping) or (Any,))[0]


def _dump_parts(value: Any, read_as: Any, path: str, depth: int) -> dict[str, Data]:
    def dump(key: Any, part: Any, step: str) -> Data:
        return codec_for(part_type(read_as, key)).dump(part, path + step, depth)

    if type(value) is bytes:
        return {"base64": b64encode(value).decode()}
    if type(value) in COLLECTIONS:
        return {"parts": [dump(index, item, f"[{index}]") for index, item in enumerate(value)]}
    if type(value) is dict:
        if fields_of(read_as) is not None and (reason := misfit(value, read_as)):
            raise UnstorableValueError(f"{path} is no {describe(read_as)}: {reason}.")
        if all(type(key) is str for key in value):
            return {"parts": {key: dump(key, item, f"[{key!r}]") for key, item in value.items()}}
        keys = codec_for(_key_type(read_as))
        return {
            "pairs": [
                [keys.dump(key, f"a key of {path}", depth), dump(key, item, f"[{key!r}]")]
                for key, item in value.items()
            ]
        }
    fields = attributes(value)
    if isinstance(value, BaseModel):  # What a model excludes from its dumps stays out of ours.
        excluded = {name for name, field in type(value).model_fields.items() if field.exclude}
        fields = {name: item for name, item in fields.items() if name not in excluded}
    return {"parts": {name: dump(name, item, f".{name}") for name, item in fields.items()}}


def _load_tagged(cls: type, read_as: Any, tag: dict[str, Data]) -> Any:
    def load(key: Any, part: Data) -> Any:
        return codec_for(part_type(read_as, key)).load(part)

    if "value" in tag:
        return codec_for(read_as).load(tag["value"])
    if "base64" in tag:
        if cls is not bytes:
            raise ValueError(f"the stored value is no {describe(read_as)}")
        return b64decode(tag["base64"])
    if "pairs" in tag:
        keys = codec_for(_key_type(read_as))
        return {keys.load(key): load(key, part) for key, part in tag["pairs"]}
    if cls in COLLECTIONS and isinstance(tag["parts"], list):
        return cls(load(index, part) for index, part in enumerate(tag["parts"]))
    if isinstance(tag["parts"], list) or (cls is not dict and fields_of(read_as) is None):
        raise ValueError(f"the stored value is no {describe(read_as)}")
    values = {key: load(key, part) for key, part in tag["parts"].items()}
    return values if cls is dict else assemble(cls, values)
