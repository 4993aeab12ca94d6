"""Pydantic's JSON form of one type, read so that no stored field is dropped."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Literal

from pydantic import TypeAdapter, ValidationError
from pydantic_core import to_json

from graphflow.typecheck import type_adapter
from graphflow.values.delta import Data
from graphflow.values.fast import is_native
from graphflow.values.notes import NOTE_IN_JSON, add_notes, apply_notes, without_notes
from graphflow.values.parts import SCALARS, LostFieldError

_SEES_RAW_INPUT = ("function-before", "function-wrap", "function-plain")
_FIELD_SETS = ("model-fields", "dataclass-args")
_UNKNOWN_FIELD = ("extra_forbidden", "unexpected_keyword_argument")


class PlainForm:
    """Writes and reads that form. Making one raises PydanticUserError if the type has none."""

    def __init__(self, declared: Any) -> None:
        self._adapter: TypeAdapter[Any] = type_adapter(declared)
        self._is_native = is_native(declared)
        nodes = list(schema_nodes(self._adapter.core_schema))
        validators = [node for node in nodes if node["type"] in _SEES_RAW_INPUT]
        # pydantic's `extra="forbid"` is the quick way to find a lost field. But it overrules a
        # class that allows extras, and misses a record that a user's own code makes.
        self._can_forbid = not validators and not any(map(_decides_on_extras, nodes))
        # A class's own "before" validator can take over a field under its old name.
        self._may_rename_fields = any(
            node.get("schema", {}).get("type") in _FIELD_SETS for node in validators
        )

    def dump(self, value: Any) -> Data:
        """The form of a value, with its notes. It may not load back as the same value."""
        return add_notes(value, self._serialize(value))

    def load(self, data: Data) -> Any:
        """A fresh value. Raise ValueError if the data does not fit, or has a field too many."""
        if not self._is_native:
            text = to_json(data, inf_nan_mode="constants")
            if NOTE_IN_JSON not in text:
                return self._validate_whole(data, text)
        bare = without_notes(data)  # Also a copy: under `Any`, pydantic returns what it is given.
        has_notes = bare != data
        value = self._validate_whole(bare)
        return apply_notes(value, data) if has_notes else value

    def _validate_whole(self, data: Data, text: bytes | None = None) -> Any:
        if self._can_forbid:
            try:
                return self._validate(data, text, "forbid")
            except ValidationError:
                pass  # It also refuses keys that are no loss, such as a field with `init=False`.
        # A validator may edit its input, and the data is still needed.
        value = self._validate(data if text else without_notes(data), text, None)
        if (kept := self._serialize(value)) != data:
            lost = list(Counter(_key_paths(data)) - Counter(_key_paths(kept)))
            if lost and self._may_rename_fields:
                unknown = self._unknown_fields(data, text)
                lost = [path for path in lost if path[-1] in unknown]
            if lost:
                raise LostFieldError(".".join(lost[0]))
        return value

    def _unknown_fields(self, data: Data, text: bytes | None) -> set[int | str]:
        """The names that no class knows, once its own validators have had their turn."""
        try:
            self._validate(data, text, "forbid")
        except ValidationError as error:
            return {found["loc"][-1] for found in error.errors() if found["type"] in _UNKNOWN_FIELD}
        return set()

    def _validate(self, data: Data, text: bytes | None, extra: Literal["forbid"] | None) -> Any:
        if self._is_native:
            with suppress(ValueError):  # A strict model takes no dict.
                return self._adapter.validate_python(
                    data, extra=extra, by_alias=False, by_name=True
                )
        text = text or to_json(data, inf_nan_mode="constants")
        return self._adapter.validate_json(text, extra=extra, by_alias=False, by_name=True)

    def _serialize(self, value: Any) -> Data:
        return self._adapter.dump_python(
            value, mode="json", by_alias=False, round_trip=True, warnings=False
        )


def schema_nodes(schema: Any) -> Iterator[dict[str, Any]]:
    """Every part of a core schema that validates."""
    if isinstance(schema, dict):
        skipped: tuple[str, ...] = ()
        if isinstance(schema.get("type"), str):
            yield schema
            skipped = ("serialization", "metadata", "default")
        schema = [part for key, part in schema.items() if key not in skipped]
    if isinstance(schema, list | tuple):
        for part in schema:
            yield from schema_nodes(part)


def _decides_on_extras(node: dict[str, Any]) -> bool:
    behavior = node.get("extra_behavior") or node.get("config", {}).get("extra_fields_behavior")
    return behavior == "allow" or bool(node.get("custom_init"))


def _key_paths(data: Data, path: tuple[str, ...] = ()) -> Iterator[tuple[str, ...]]:
    """The path of every key. List indexes are left out, since a set's items come in any order."""
    if type(data) is list:
        for item in data:
            if type(item) not in SCALARS:
                yield from _key_paths(item, path)
    elif type(data) is dict:
        for key, part in data.items():
            yield (*path, key)
            yield from _key_paths(part, (*path, key))
