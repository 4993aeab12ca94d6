"""Any value as JSON data, for clients, logs and traces. Unlike the codec's, it need not load."""

import dataclasses
import math
from collections.abc import Iterable, Iterator, Mapping, Set
from functools import lru_cache, partial
from typing import Annotated, Any, get_args, get_origin

from pydantic import BaseModel, ConfigDict
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import SchemaSerializer, core_schema, to_jsonable_python

from graphflow.typecheck import Field, fields_of, type_adapter
from graphflow.values.answers import without_hidden_answer
from graphflow.values.delta import Data
from graphflow.values.notes import without_notes
from graphflow.values.parts import SCALARS, is_collection, is_record, named_parts, walk

DISPLAYED = {"graphflow.displayed": True}
"""The `metadata` of a dataclass field that has `repr=False` because it is long, not secret."""

_MAX_DEPTH = 64
_MAX_INT_BITS = 14_000  # By default, Python refuses to print an int of more than 4,300 digits.
_OWN_PACKAGES = ("graphflow", "adk")


class Viewer:
    """Says how to show the parts of a value that are not plain data."""

    def convert(self, part: Any) -> Any:
        """What to show in place of an object, or else the object itself."""
        return part

    def stand_in(self, part: Any) -> str:
        """The text for a part that cannot be shown."""
        return f"<{type(part).__name__}>"


class _DataViewer(Viewer):
    def convert(self, part: Any) -> Any:
        return without_hidden_answer(part)


_DEFAULT = Viewer()
AS_DATA = _DataViewer()
"""For values that have been written as data, in which a message is a dict."""


def to_display_json(value: Any, viewer: Viewer = _DEFAULT) -> Any:
    """Return a value as JSON data that is fit to show. Events and callbacks use this form.

    What a type hides stays hidden, at any depth: fields with `repr=False` or `exclude=True` are
    left out, and secrets and fields with a serializer appear as pydantic writes them. NaN and
    infinity become None, and bytes become base64. Anything else that is not data appears as its
    class's name, such as "<Client>". So do an iterator, which is left unread, a value inside
    itself, and whatever is nested more than 64 deep.
    """
    return _display(value, (), viewer)


def may_hide_parts(value: Any) -> bool:
    """Whether the value holds a record whose class hides a field, or has a serializer."""
    return any(is_record(part) and _may_hide(part.__class__) for part in walk(value))


class DisplayJsonSchema(GenerateJsonSchema):
    """Generates schemas that describe `to_display_json`'s output, which lacks hidden fields."""

    def model_schema(self, schema: core_schema.ModelSchema) -> JsonSchemaValue:
        return self._without_hidden(super().model_schema(schema), schema["cls"])

    def dataclass_schema(self, schema: core_schema.DataclassSchema) -> JsonSchemaValue:
        return self._without_hidden(super().dataclass_schema(schema), schema["cls"])

    def _without_hidden(self, json_schema: JsonSchemaValue, cls: Any) -> JsonSchemaValue:
        if self.mode != "serialization":
            return json_schema
        fields = getattr(cls, "__pydantic_fields__", {})
        for name in hidden_fields(cls):
            key = getattr(fields.get(name), "serialization_alias", None) or name
            json_schema.get("properties", {}).pop(key, None)
            if key in json_schema.get("required", ()):
                json_schema["required"].remove(key)
        return json_schema


def untagged(data: Data) -> Data:
    """A stored value without the codec's tags and notes, for a reader who lacks its classes."""
    match data:
        case {"$": _, "value": value} | {"$": _, "base64": value}:
            return without_notes(value)
        case {"$": _, "parts": dict(parts)}:
            return {key: untagged(part) for key, part in parts.items()}
        case {"$": _, "parts": parts}:
            return list(map(untagged, parts))
        case {"$": _, "pairs": pairs}:
            return [list(map(untagged, pair)) for pair in pairs]
    return without_notes(data)


def _display(value: Any, parents: tuple[int, ...], viewer: Viewer = _DEFAULT) -> Data:
    """`parents` holds the ids of the containers around the value."""
    cls = type(value)
    if cls is str or cls is bool or value is None:
        return value
    if cls is float:
        return value if math.isfinite(value) else None
    if cls is int:
        return value if value.bit_length() < _MAX_INT_BITS else viewer.stand_in(value)
    try:
        if len(parents) < _MAX_DEPTH and id(value) not in parents:
            if (converted := viewer.convert(value)) is not value:
                return _display(converted, (*parents, id(value)), viewer)
            if not isinstance(value, Iterator):
                return _display_object(value, (*parents, id(value)), viewer)
    except Exception:  # A user's class may raise anything, which must not cost the other parts.
        return viewer.stand_in(value)
    return viewer.stand_in(value)


def _display_object(value: Any, parents: tuple[int, ...], viewer: Viewer = _DEFAULT) -> Data:
    if is_record(value):
        if serializer := _serializer_of(value.__class__):
            return _display_by_pydantic(value, serializer, parents, viewer)
        hidden = hidden_fields(value.__class__)
        fields = named_parts(value).items()
        return without_hidden_answer(
            {name: _display(part, parents, viewer) for name, part in fields if name not in hidden}
        )
    if isinstance(value, Mapping):
        return {
            _key(key, parents, viewer): _display(part, parents, viewer)
            for key, part in value.items()
        }
    if is_collection(value):
        return [_display(item, parents, viewer) for item in value]
    data = to_jsonable_python(
        value, bytes_mode="base64", inf_nan_mode="null", fallback=viewer.stand_in
    )
    return _display(data, parents, viewer)


def _display_by_pydantic(
    record: Any, serializer: SchemaSerializer, parents: tuple[int, ...], viewer: Viewer
) -> Data:
    """Let pydantic write a record, so that its aliases, computed fields and masks apply."""
    data = serializer.to_python(
        record,
        mode="json",
        by_alias=True,
        exclude=_exclusions(record, type(record), parents) or None,
        warnings=False,
        fallback=partial(_display, parents=parents, viewer=viewer),
    )
    return _display(data, parents[:-1], AS_DATA)  # pydantic lets NaN and huge ints through.


def _exclusions(value: Any, declared: Any, parents: tuple[int, ...]) -> dict[Any, Any]:
    """The parts of a value that pydantic must skip, in the nested form of its `exclude=`.

    Left to itself, it would show `repr=False` fields, use up iterators, and fail on a cycle.
    `declared` is the annotation of the nearest field that holds the value.
    """
    if getattr(type(value), "__pydantic_root_model__", False):  # RootModel is slow to import.
        return _exclusions(value.root, type(value).model_fields["root"].annotation, parents)
    excluded: dict[Any, Any] = {}
    parts: Iterable[tuple[Any, Any, Any]] = ()
    if is_record(value):
        cls = value.__class__
        has_schema = hasattr(cls, "__pydantic_serializer__") or _mentions(declared, cls)
        excluded = dict.fromkeys(hidden_fields(cls), True)
        if not has_schema:  # Under `Any`, pydantic ignores the serializers of a plain dataclass.
            excluded |= dict.fromkeys(_masked_fields(value, parents), True)
        parts = _record_parts(value, (fields_of(cls) or {}) if has_schema else {})
    elif isinstance(value, Mapping):
        parts = ((key, part, declared) for key, part in value.items())
    elif is_collection(value):
        parts = ((index, item, declared) for index, item in enumerate(value))
    for key, part, annotation in parts:
        if type(part) in SCALARS or key in excluded:
            continue
        if _must_not_enter(part, parents):
            excluded[key] = True
        elif inner := _exclusions(part, annotation, (*parents, id(part))):
            # `exclude=` cannot reach into a set, so a set that hides something is left out whole.
            excluded[key] = True if isinstance(part, Set) else inner
    return excluded


def _record_parts(record: Any, fields: Mapping[str, Field]) -> Iterator[tuple[str, Any, Any]]:
    """The name, value and annotation of each field, computed fields included."""
    for name, part in named_parts(record).items():
        yield name, part, fields[name].type if name in fields else Any
    for name, info in getattr(type(record), "model_computed_fields", {}).items():
        yield name, getattr(record, name), info.return_type


def _mentions(annotation: Any, cls: type) -> bool:
    if dataclasses.is_dataclass(origin := get_origin(annotation) or annotation):
        return origin in cls.__mro__
    return any(_mentions(argument, cls) for argument in get_args(annotation))


def _masked_fields(record: Any, parents: tuple[int, ...]) -> list[str]:
    """The fields that a dataclass's own serializers change."""
    if _serializer_of(record.__class__) is None:
        return []
    shown = _display_object(record, parents)
    fields = named_parts(record).items()
    return [name for name, part in fields if shown.get(name) != _display(part, parents)]


def _must_not_enter(value: Any, parents: tuple[int, ...]) -> bool:
    return isinstance(value, Iterator) or id(value) in parents or len(parents) >= _MAX_DEPTH


@lru_cache(maxsize=1024)
def hidden_fields(cls: Any) -> frozenset[str]:
    """The fields of a model or a dataclass that have `repr=False` or `exclude=True`."""
    if issubclass(cls, BaseModel):
        hidden = {name for name, info in cls.model_fields.items() if _hides(info)}
        computed = cls.model_computed_fields.items()
        return frozenset(hidden | {name for name, info in computed if not info.repr})
    hidden = set()
    declared = fields_of(cls) or {}
    for field in dataclasses.fields(cls):
        annotation = declared[field.name].type if field.name in declared else Any
        extras = get_args(annotation)[1:] if get_origin(annotation) is Annotated else ()
        out_of_repr = not field.repr and field.metadata != DISPLAYED
        if out_of_repr or any(map(_hides, (field.default, *extras))):
            hidden.add(field.name)
    return frozenset(hidden)


@lru_cache(maxsize=1024)
def _may_hide(cls: Any) -> bool:
    if hidden_fields(cls):
        return True
    if hasattr(cls, "__pydantic_serializer__"):
        return _has_own_serializer(type_adapter(cls).core_schema, cls)
    return _serializer_of(cls) is not None


def _hides(info: Any) -> bool:
    from pydantic.fields import FieldInfo

    return isinstance(info, FieldInfo) and (bool(info.exclude) or not info.repr)


@lru_cache(maxsize=1024)
def _serializer_of(cls: Any) -> SchemaSerializer | None:
    """Pydantic's serializer for a record, or None for a dataclass that has no use for one."""
    if hasattr(cls, "__pydantic_serializer__"):
        return type_adapter(cls).serializer
    if cls.__module__.partition(".")[0] in _OWN_PACKAGES:
        return None  # Their serializers only shorten the stored form. Clients get every field.
    try:
        # TypeAdapter takes no config for a dataclass itself, but does for a union that holds one.
        adapter = type_adapter(cls | None, ConfigDict(arbitrary_types_allowed=True))
        return adapter.serializer if _has_own_serializer(adapter.core_schema, cls) else None
    except Exception:  # pydantic cannot read the annotations, so none of its features is in use.
        return None


def _has_own_serializer(schema: Any, cls: type) -> bool:
    """Whether a core schema gives `cls`, or one of its fields, a serializer."""
    if isinstance(schema, list):
        return any(_has_own_serializer(part, cls) for part in schema)
    if not isinstance(schema, dict):
        return False
    if "serialization" in schema or schema.get("serialization_exclude_if"):
        return True
    if schema.get("type") in ("dataclass", "model") and schema["cls"] is not cls:
        return False  # A nested record is asked when it is reached.
    return _has_own_serializer(list(schema.values()), cls)


def _key(key: Any, parents: tuple[int, ...], viewer: Viewer) -> str:
    data = _display(key, parents, viewer)
    if isinstance(data, str):  # Unlike a value, a key with a lone surrogate stops pydantic.
        return data if data.isascii() else data.encode(errors="backslashreplace").decode()
    # pydantic's spelling of a number or a tuple as a key, applied to what may be shown of it.
    return ",".join(
        next(iter(to_jsonable_python({part: None}))) if type(part) in SCALARS else str(part)
        for part in (data if isinstance(data, list) else [data])
    )
